package commitlog

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/base/parallel"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// A checkpoint has the tablets seal their parts, writes what is left of the state as one record, and
// removes the records before it. So the log stays short, and a row stays in it only until then.

// sinceCheckpoint measures the records that follow the last checkpoint.
type sinceCheckpoint struct {
	// offset and time are those of the checkpoint's batch, and stateBytes its size.
	offset                     ids.Offset
	time                       time.Time
	stateBytes, records, bytes int
}

func (s *sinceCheckpoint) note(r record, b *changelog.Batch, size int) {
	if r.Checkpoint != nil {
		*s = sinceCheckpoint{offset: b.Base, time: b.Time, stateBytes: size}
		return
	}
	s.records++
	s.bytes += size
}

// due bounds what an open must read. In an object store each record may be a request.
func (s sinceCheckpoint) due(stored bool) bool {
	const mostRecords, mostStoredRecords, mostBytes = 2048, 256, 8 << 20
	return s.records >= mostRecords || stored && s.records >= mostStoredRecords || s.bytes >= max(mostBytes, s.stateBytes)
}

// Sealer has a tablet Seal its changelog. It fails with errs.ErrNotFound if the table has been dropped.
type Sealer func(ctx context.Context, t Tablet) error

// CheckpointSoon starts a checkpoint if one is due, and none is running.
func (l *Log) CheckpointSoon() {
	if !l.due.Load() {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.life.Err() != nil {
		return
	}
	select {
	case l.checkpointing <- struct{}{}:
		l.background.Go(func() {
			defer func() { <-l.checkpointing }()
			_ = l.checkpoint(l.life, "", nil) // The next commit tries again.
		})
	default:
	}
}

// Checkpoint leaves in the log no row that a table, named by its UUID and reached by seal, had there before the
// call. Of other tables it leaves those whose tablets are busy or out of reach. The UUID may be empty.
func (l *Log) Checkpoint(ctx context.Context, uuid string, seal Sealer) error {
	select {
	case l.checkpointing <- struct{}{}:
		defer func() { <-l.checkpointing }()
		return l.checkpoint(ctx, uuid, seal)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// CheckpointedAfter reports whether the last checkpoint is later than a time.
func (l *Log) CheckpointedAfter(ctx context.Context, t time.Time) (later bool, err error) {
	err = l.withTurn(ctx, func() error {
		later = l.since.time.After(t)
		return nil
	})
	return later, err
}

// Tidy is the last checkpoint of a process that has written to a folder. Its tables are then whole without the log.
// A node leaves that to the next coordinator.
func (l *Log) Tidy() {
	if l.used.Load() && !l.stored.Load() {
		_ = l.Checkpoint(l.life, "", nil) // What it fails to move is safe where it is.
	}
}

// sealing is a tablet that has parts in the log, of which last is the newest.
type sealing struct {
	Tablet
	last uint64
	err  error
}

func (l *Log) checkpoint(ctx context.Context, required string, seal Sealer) error {
	var tablets []*sealing
	err := l.read(ctx, func() error {
		for _, key := range slices.Sorted(maps.Keys(l.state.Tablets)) {
			if t := l.state.Tablets[key]; len(t.Parts) > 0 {
				tablets = append(tablets, &sealing{Tablet: t.Tablet, last: t.Parts[len(t.Parts)-1].Branch})
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := l.sealAll(ctx, tablets, required, seal); err != nil {
		return err
	}
	var written *changelog.Log
	err = l.withTurn(ctx, func() (err error) {
		err = l.rewrite(context.WithoutCancel(ctx), tablets)
		written = l.records
		return err
	})
	if err != nil {
		return err
	}
	return errors.Join(written.Sweep(ctx), l.sweepArchives(ctx), l.sweepPins(ctx))
}

// sealAll fails only for the required table. Each other tablet gets a timeout of its own, or else those at the end
// of a long list would never be sealed. One that is busy stands for its table, which a long transaction holds whole.
func (l *Log) sealAll(ctx context.Context, tablets []*sealing, required string, seal Sealer) error {
	const timeout = time.Second
	var busy sync.Map
	return parallel.Calls(len(tablets), true, func(i int) error {
		t := tablets[i]
		if t.UUID == required {
			t.err = seal(ctx, t.Tablet)
			return errs.Ignore(t.err, errs.ErrNotFound)
		} else if _, skip := busy.Load(t.UUID); skip {
			t.err = context.DeadlineExceeded
			return nil
		}
		soon, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		if t.err = l.config.Seal(soon, t.Tablet); t.err != nil && soon.Err() != nil {
			busy.Store(t.UUID, true)
		}
		return nil
	})
}

// dropSealed reports whether any of the tablets had parts to drop.
func (l *Log) dropSealed(tablets []*sealing) (changed bool) {
	for _, sealed := range tablets {
		t := l.state.Tablets[sealed.key()]
		switch {
		case t == nil:
		case errors.Is(sealed.err, errs.ErrNotFound):
			l.state.forget(t.UUID, l.config.Env.Now())
			changed = true
		case sealed.err == nil:
			t.Parts = slices.Delete(t.Parts, 0, slices.IndexFunc(t.Parts, func(p tablet.Part) bool { return p.Branch == sealed.last })+1)
			changed = true
			if len(t.Parts) == 0 && t.Fence == 0 {
				delete(l.state.Tablets, t.key())
			}
		}
	}
	return changed
}

// rewrite does nothing if the log is one checkpoint already, to which there is nothing to add.
func (l *Log) rewrite(ctx context.Context, tablets []*sealing) (err error) {
	l.mu.Lock()
	aborts := len(l.unrecorded)
	l.mu.Unlock()
	expired := l.state.Pins.prune(l.config.Env.Now())
	if !l.dropSealed(tablets) && !expired && aborts == 0 && l.since.records == 0 && l.records.Start() >= l.since.offset {
		return nil
	}
	defer func() {
		if err != nil {
			l.unload()
		}
	}()
	// The batch's own records are in the state, so they need no place beside it.
	next := l.newBatch()
	next.Ops, next.Rows = nil, nil
	if err := l.archive(ctx); err != nil {
		return err
	} else if err := l.records.Roll(); err != nil {
		return err
	} else if err := next.add(record{Checkpoint: l.state}); err != nil {
		return err
	} else if err := next.store(ctx); err != nil {
		return err
	}
	segments := l.records.Segments(false)
	earlier := slices.IndexFunc(segments, func(s changelog.Segment) bool { return s.End > next.Base })
	if earlier > 0 {
		err = l.records.Trim(segments[earlier-1].Number)
	}
	return err
}

// Forget drops what the log has of a table that has been dropped. The next checkpoint removes its rows.
func (l *Log) Forget(ctx context.Context, uuid string) error {
	exists := false
	err := l.read(ctx, func() error {
		exists = l.state.ID != 0
		return nil
	})
	if err != nil || !exists {
		return err
	}
	return l.write(ctx, func(context.Context) (*record, error) {
		l.forgotten++
		return &record{Forget: uuid}, nil
	})
}
