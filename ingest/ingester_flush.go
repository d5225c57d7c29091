package ingest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/base/errs"
)

// Flush makes every row that was added before it durable.
func (g *Ingester) Flush(ctx context.Context) error { return g.flush(ctx, true) }

// Close refuses further rows, and flushes. If that fails, it may be called again.
func (g *Ingester) Close(ctx context.Context) error {
	g.mu.Lock()
	g.closed = true
	g.announce()
	g.mu.Unlock()
	g.stop()
	<-g.stopped
	return g.Flush(ctx)
}

// announce wakes the calls that wait for room. The caller holds mu.
func (g *Ingester) announce() {
	close(g.room)
	g.room = make(chan struct{})
}

func (g *Ingester) flushInBackground(ctx context.Context) {
	defer close(g.stopped)
	ticker := time.NewTicker(g.options.Interval)
	defer ticker.Stop()
	// waited says that the last tick found too few rows. The next one flushes them anyway.
	for waited := false; ; {
		ticked := false
		select {
		case <-ctx.Done():
			return
		case <-g.wake:
		case <-ticker.C:
			ticked = true
		}
		g.mu.Lock()
		rows := g.buffered.rows
		due := g.full() || ticked && (rows >= g.options.MinRows || waited && rows > 0)
		g.mu.Unlock()
		if ticked {
			waited = rows > 0
		}
		if due {
			waited = g.flush(ctx, false) != nil // The next call reports it.
		}
	}
}

func (g *Ingester) flush(ctx context.Context, awaited bool) error {
	select {
	case g.turn <- struct{}{}:
		defer func() { <-g.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	err := g.writeReady(ctx)
	if err == nil && g.untiered && !g.options.NoTier {
		if err = g.table.tier(ctx); err != nil {
			err = fmt.Errorf("the rows are durable, but are not in the lake yet: %w", err)
		}
		g.untiered = err != nil && !errors.Is(err, errs.ErrStopped)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	defer g.announce()
	g.unreported = nil
	if g.fatal == nil && isFatal(err) {
		g.fatal = fmt.Errorf("the ingester has stopped, with %d rows that may not be stored: %w", g.buffered.rows, err)
	}
	if g.fatal != nil {
		return g.fatal
	} else if !awaited {
		g.unreported = err
	}
	return err
}

// writeReady writes the rows that are in the buffer when it starts, making room as it goes.
func (g *Ingester) writeReady(ctx context.Context) error {
	g.mu.Lock()
	g.finishBatch()
	left, err := len(g.ready), g.fatal
	g.mu.Unlock()
	for ; left > 0 && err == nil; left-- {
		g.mu.Lock()
		batch := g.ready[0]
		g.mu.Unlock()
		if err = g.write(ctx, batch); err != nil {
			break
		}
		g.flushed, g.untiered = g.flushed+1, true
		batch.Release()
		g.mu.Lock()
		g.ready = slices.Delete(g.ready, 0, 1)
		g.buffered = amount{g.buffered.rows - batch.rows, g.buffered.bytes - batch.bytes}
		g.announce()
		g.mu.Unlock()
	}
	return err
}

// write tiers and tries once more if the changelog is full, since in a folder nothing else would.
func (g *Ingester) write(ctx context.Context, batch readyBatch) error {
	sequence := tarn.WithSequence(g.writer, g.flushed+1)
	_, err := g.table.Upsert(ctx, batch.RecordBatch, sequence)
	if errors.Is(err, tarn.ErrRetry) && !g.options.NoTier && g.table.tier(ctx) == nil {
		_, err = g.table.Upsert(ctx, batch.RecordBatch, sequence)
	}
	return err
}

func isFatal(err error) bool {
	classes := []error{tarn.ErrInvalid, tarn.ErrNotFound, tarn.ErrCorrupt, tarn.ErrDenied, tarn.ErrClosed}
	return slices.ContainsFunc(classes, func(class error) bool { return errors.Is(err, class) })
}
