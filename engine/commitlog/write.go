package commitlog

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/fenced"
	"github.com/tarn-db/tarn/tablet/changelog"
)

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
