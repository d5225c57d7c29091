// Package commitlog is a namespace's log of commits. One record in it decides a transaction, for all its
// tablets (R17). It also remembers transactions' ids (R19) and sources' positions. What it lacks has aborted.
package commitlog

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"math"
	"slices"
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
	select {
	case l.turn <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	defer func() { <-l.turn }()
	l.unload()
	l.session.Store(nil)
	err := closed()
	l.opened.Store(err != nil)
	return err
}

// withTurn runs do on a state that has every record.
func (l *Log) withTurn(ctx context.Context, do func() error) error {
	select {
	case l.turn <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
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

// update is a record on its way.
type update struct {
	// decide returns the record to add, if any. It sees those of the updates before it.
	decide func(ctx context.Context) (*record, error)
	err    error
	done   chan struct{}
}

// write returns once the record, and all that decide saw, is durable. ctx ends only the wait for a turn.
func (l *Log) write(ctx context.Context, decide func(context.Context) (*record, error)) error {
	u := &update{decide: decide, done: make(chan struct{})}
	l.mu.Lock()
	l.waiting = append(l.waiting, u)
	l.mu.Unlock()
	select {
	case <-u.done:
	case l.turn <- struct{}{}:
		l.writeWaiting(l.life)
		<-l.turn
	case <-ctx.Done():
		l.mu.Lock()
		if i := slices.Index(l.waiting, u); i >= 0 {
			l.waiting, u.err = slices.Delete(l.waiting, i, i+1), context.Cause(ctx)
			close(u.done)
		}
		l.mu.Unlock()
	}
	<-u.done
	return u.err
}

func (l *Log) writeWaiting(ctx context.Context) {
	l.mu.Lock()
	group := l.waiting
	l.waiting = nil
	l.mu.Unlock()
	if len(group) == 0 {
		return
	}
	store := func() error {
		next := l.newBatch()
		for _, u := range group {
			var r *record
			if r, u.err = u.decide(ctx); r != nil && u.err == nil {
				u.err = next.add(*r)
			}
		}
		return next.store(ctx)
	}
	err := l.loaded(ctx, store)
	if errors.Is(err, fenced.ErrFenced) && !errors.Is(err, ErrInDoubt) {
		// Another node has had the log. This one may be the coordinator again.
		err = l.loaded(ctx, store)
	}
	for _, u := range group {
		// A refusal may rest on a record before it that was never stored.
		u.err = cmp.Or(err, u.err)
		close(u.done)
	}
}

// batch is records that the state has already, and that are stored together.
type batch struct {
	*Log
	changelog.Batch
}

// newBatch starts with the log's id, if it has none yet, and with the unrecorded aborts.
func (l *Log) newBatch() *batch {
	b := &batch{l, changelog.Batch{Base: l.records.End(), Time: l.config.Env.Now()}}
	if l.state.ID == 0 {
		_ = b.add(record{Checkpoint: &state{ID: l.config.Env.Uint64() | 1}}) // It has no time, which alone can fail.
	}
	l.mu.Lock()
	aborts := l.unrecorded
	l.unrecorded = nil
	l.mu.Unlock()
	for _, entry := range aborts {
		_ = b.add(record{Abort: &entry}) // Nothing depends on it.
	}
	return b
}

func (b *batch) add(r record) error {
	encoded, err := json.Marshal(r)
	if err != nil {
		return err
	}
	b.state.apply(r, b.Time)
	b.since.note(r, &b.Batch, len(encoded))
	b.Ops, b.Rows = append(b.Ops, changelog.Insert), append(b.Rows, encoded)
	return nil
}

// ErrInDoubt marks a record that may or may not have been stored. The next call that succeeds knows.
var ErrInDoubt = errors.New("the commit may or may not have been stored")

func (b *batch) store(ctx context.Context) error {
	if len(b.Rows) == 0 {
		return b.confirm(ctx)
	}
	size := 0
	for _, r := range b.Rows {
		size += len(r)
	}
	err := b.records.Room(size)
	if err == nil {
		err = b.records.Append(&b.Batch)
		appended := err == nil
		if appended {
			err = b.records.Sync()
		}
		if err != nil {
			err = b.settle(ctx, err, appended)
		}
	}
	if err != nil {
		b.unload()
		b.session.Store(nil)
		return err
	}
	b.last = markOf(&b.Batch)
	b.publish()
	return nil
}

func (b *batch) confirm(ctx context.Context) error {
	err := b.records.Confirm(ctx)
	if err != nil {
		b.unload()
		b.session.Store(nil)
	}
	return err
}

// settle finds out what became of a batch whose write has failed. It returns nil if the batch is durable after all.
func (b *batch) settle(ctx context.Context, cause error, appended bool) (err error) {
	if b.records.Stored() {
		if appended {
			err = b.records.Abandon() // This finishes the upload.
		}
		if !appended || errors.Is(err, fenced.ErrFenced) {
			return cause
		}
	} else {
		// Opening the log makes durable whatever of it can be read.
		b.unload()
		if err = b.load(ctx); err == nil && appended && b.records.End() < b.Batch.End() {
			err = b.records.Roll() // The disk may have what reads do not show, and that must not come back.
		}
	}
	switch {
	case err != nil:
		return errs.Newf(ErrInDoubt, "%w", cause)
	case b.records.End() < b.Batch.End():
		return cause
	}
	return nil
}
