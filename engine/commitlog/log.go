// Package commitlog is a namespace's log of commits. One record in it decides a transaction, for all its
// tablets (R17). It also remembers transactions' ids (R19) and sources' positions. What it lacks has aborted.
package commitlog

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/fenced"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// Config says where a log lies.
type Config struct {
	Namespace string
	// Open opens the records, whose requests end with life. In a cluster it takes them over, and fails unless this node coordinates the namespace.
	Open func(life context.Context) (*changelog.Log, error)
	Seal Sealer
	// Lock, if set, keeps out other processes, which may use the log between two calls.
	Lock func(ctx context.Context) (io.Closer, error)
	// Store has the log's other files, in Dir.
	Store store.Store
	Dir   string
	Env   env.Env
}

// Log is safe for concurrent use. It does no I/O until it is needed.
type Log struct {
	config Config
	// life ends at Close, which waits for background.
	life       context.Context
	end        context.CancelFunc
	background sync.WaitGroup
	// session is nil until the records exist and have been read.
	session atomic.Pointer[session]
	// due says that enough has been written for a checkpoint, and used that this process has begun a transaction.
	due, used atomic.Bool
	opened    atomic.Bool
	// stored says that the records lie in an object store.
	stored atomic.Bool
	// checkpointing is held during a checkpoint. It guards swept, which is when expired archives were last removed.
	checkpointing chan struct{}
	swept         time.Time

	pinFiles pinCache

	// mu guards these three, and is never held during I/O.
	mu      sync.Mutex
	waiting []*update
	running map[uint64]*Attempt
	// unrecorded are aborts that are only for people to see. They go with the next record.
	unrecorded []Entry

	// turn guards the rest. Whoever has it stores all the updates that wait, with one sync.
	turn chan struct{}
	// records is nil when they must be read again, as after any failure.
	records *changelog.Log
	state   *state
	since   sinceCheckpoint
	// forgotten counts the tables that this process has had the log Forget.
	forgotten uint64
	// last is the newest batch that the state has.
	last    batchMark
	indexes map[string]*index
}

// batchMark tells a batch from any that another log has at its offsets.
type batchMark struct {
	base, end ids.Offset
	micros    int64
	hash      uint64
}

func markOf(b *changelog.Batch) batchMark {
	mark := batchMark{base: b.Base, end: b.End(), micros: b.Time.UnixMicro()}
	for _, encoded := range b.Rows {
		mark.hash = xxh3.HashSeed(encoded, mark.hash)
	}
	return mark
}

func (m batchMark) isIn(ctx context.Context, records *changelog.Log) (found bool) {
	if m.end == 0 {
		return false
	}
	err := records.Scan(ctx, m.base, m.base+1, changelog.WithRows, func(b *changelog.Batch) error {
		found = markOf(b) == m
		return nil
	})
	return found && err == nil
}

// session is one process's hold on a log. In a cluster each takeover starts another.
type session struct{ log, fence uint64 }

// New does no I/O.
func New(config Config) *Log {
	l := &Log{config: config, running: map[uint64]*Attempt{}, indexes: map[string]*index{}, turn: make(chan struct{}, 1), checkpointing: make(chan struct{}, 1)}
	l.life, l.end = context.WithCancel(context.Background())
	return l
}

// Close ends every call. One that was committing may be left in doubt.
func (l *Log) Close() {
	l.mu.Lock()
	l.end()
	l.mu.Unlock()
	l.background.Wait()
	l.turn <- struct{}{}
	defer func() { <-l.turn }()
	l.unload()
}

func (l *Log) unload() {
	if l.records != nil {
		_ = l.records.Close() // What was acknowledged has been synced.
	}
	l.records, l.last = nil, batchMark{}
}

// Opened reports whether this process has tried to open the records since it last released them.
func (l *Log) Opened() bool { return l.opened.Load() }

// Release closes the records until they are next needed, and calls closed before that.
func (l *Log) Release(ctx context.Context, closed func() error) error {
	if err := l.takeTurn(ctx); err != nil {
		return err
	}
	defer func() { <-l.turn }()
	l.unload()
	l.session.Store(nil)
	err := closed()
	l.opened.Store(err != nil)
	return err
}

func (l *Log) takeTurn(ctx context.Context) error {
	select {
	case l.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// withTurn runs do on a state that has every record.
func (l *Log) withTurn(ctx context.Context, do func() error) error {
	if err := l.takeTurn(ctx); err != nil {
		return err
	}
	defer func() { <-l.turn }()
	return l.loaded(ctx, do)
}

// loaded is withTurn for a caller that has the turn.
func (l *Log) loaded(ctx context.Context, do func() error) error {
	return l.locked(ctx, func() error {
		if l.records == nil {
			if err := l.load(ctx); err != nil {
				return err
			}
		}
		return do()
	})
}

// locked runs do while other processes are kept out. Any records that are loaded then are current.
func (l *Log) locked(ctx context.Context, do func() error) error {
	if l.life.Err() != nil {
		return errs.Newf(errs.ErrClosed, "the tables have been closed")
	}
	if l.config.Lock != nil {
		lock, err := l.config.Lock(ctx)
		if err != nil {
			return err
		}
		defer func() { _ = lock.Close() }() // It ends with the process at the latest.
		if l.records != nil && l.records.Outdated() {
			last := l.last
			l.unload()
			l.last = last // The state is sound so far, so processes that take turns read only each other's new records.
		}
	}
	return do()
}

// ErrDamaged marks a commit log that cannot be read.
var ErrDamaged = errs.Corruptf("the commit log is damaged")

func (l *Log) load(ctx context.Context) (err error) {
	defer func() {
		if errors.Is(err, errs.ErrCorrupt) {
			err = errs.Newf(ErrDamaged, "the commit log of namespace %s cannot be read: %w. Restore it from a backup, or run tarn recover on a table", l.config.Namespace, err)
		}
	}()
	l.opened.Store(true)
	records, err := l.config.Open(l.life)
	if err != nil {
		return err
	}
	from := l.last.end
	if !l.last.isIn(ctx, records) {
		from, l.state, l.since, l.last = records.Start(), newState(), sinceCheckpoint{}, batchMark{}
	}
	err = records.Scan(ctx, from, math.MaxUint64, changelog.WithRows, func(b *changelog.Batch) error {
		for _, encoded := range b.Rows {
			var r record
			if err := json.Unmarshal(encoded, &r); err != nil {
				return errs.Corruptf("the record at offset %d does not parse: %s", b.Base, err.Error())
			}
			l.state.apply(r, b.Time)
			l.since.note(r, b, len(encoded))
		}
		l.last = markOf(b)
		return nil
	})
	if err == nil && records.End() > 0 && l.state.ID == 0 {
		err = errs.Corruptf("its last checkpoint is missing")
	}
	if err != nil {
		l.last = batchMark{}
		return errors.Join(err, records.Close())
	}
	l.records = records
	l.stored.Store(records.Stored())
	l.publish()
	return nil
}

// publish comes once the state is durable.
func (l *Log) publish() {
	l.due.Store(l.since.due(l.records.Stored()))
	if l.state.ID == 0 {
		l.session.Store(nil)
	} else {
		l.session.Store(&session{l.state.ID, l.records.Fence()})
	}
}

// read runs do on a state that no other node had added to when it was called.
func (l *Log) read(ctx context.Context, do func() error) error {
	return l.withTurn(ctx, func() error {
		err := l.records.Confirm(ctx)
		if errors.Is(err, fenced.ErrFenced) {
			l.unload()
			err = l.load(ctx)
		}
		if err != nil {
			return err
		}
		return do()
	})
}

// Refresh catches up with what other processes and nodes have recorded.
func (l *Log) Refresh(ctx context.Context) error { return l.read(ctx, func() error { return nil }) }
