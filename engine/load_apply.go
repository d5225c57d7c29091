package engine

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/tablet"
)

// apply writes the spool to the tablets, with rounds beside it as the changelog grows.
func (l *load) apply(ctx context.Context) error {
	if l.whole && l.due > 0 {
		if err := l.makeRoom(ctx); err != nil {
			return err
		}
		l.table.tiering.Lock()
		defer l.table.tiering.Unlock()
	}
	limits := l.table.engine.config.Limits
	var rounds errgroup.Group
	rounds.SetLimit(1)
	untiered := 0
	err := pipe(ctx, func() (row.Batch, error) { return l.spool.Next(limits.LoadBatchBytes) }, func(batch row.Batch) error {
		defer batch.Release()
		err := l.writeInOrder(ctx, batch.Rows)
		if l.Progress != nil {
			l.Progress(l.result.Rows(), l.due)
		}
		untiered += len(batch.Data)
		if l.mayTier() && untiered >= limits.LoadRoundBytes && rounds.TryGo(func() error {
			_, err := l.table.round(ctx, false)
			return err
		}) {
			untiered = 0
		}
		return err
	})
	_ = rounds.Wait() // The last round meets whatever stopped these, and reports it.
	return err
}

func (l *load) mayTier() bool { return !l.NoTier && !l.whole }

// makeRoom checks the backlog once, for a load during which no round can shorten it.
func (l *load) makeRoom(ctx context.Context) error {
	for bucket := range l.table.tablets {
		check := func() error {
			_, untiered, err := l.table.bucket(bucket).Since(ctx, l.table.rounds.Leases.Readable().Bases[bucket].Tiered)
			if err != nil {
				return err
			}
			return l.table.checkBacklog(ctx, bucket, untiered)
		}
		err := check()
		if err != nil && !l.NoTier {
			_, _ = l.table.round(ctx, false) // The check says why, if this does not help.
			err = check()
		}
		if err != nil {
			return err
		}
	}
	l.encoder.ignoresBacklog = true
	return nil
}

// writeAll applies rows, each bucket's in order.
func (l *load) writeAll(ctx context.Context, rows [][]byte) error {
	counts, err := eachBucket(l.encoder.Split(rows), func(bucket int, rows [][]byte) (api.WriteResult, error) {
		return l.writeBucket(ctx, bucket, rows)
	})
	l.result.Add(counts)
	return err
}

// writeBucket applies a bucket's next rows, but for those that an earlier try applied.
func (l *load) writeBucket(ctx context.Context, bucket int, rows [][]byte) (total api.WriteResult, _ error) {
	sent := &l.sent[bucket]
	skipped := min(max(l.earlier[bucket], *sent)-*sent, uint64(len(rows)))
	rows, total.Replayed, *sent = rows[skipped:], int64(skipped), *sent+skipped
	for most, tiered := len(rows), false; len(rows) > 0; {
		var err error
		n := min(most, len(rows))
		id, follows := api.Identity{Writer: l.writer, Sequence: *sent + uint64(n)}, *sent
		var lane *laneProgress
		if l.encoder.placed {
			n, lane = l.nextOfLane(bucket, rows[:n])
			id, follows = api.Identity{Writer: lane.writer, Sequence: lane.sequence + 1}, lane.sequence
		}
		var counts api.WriteResult
		if taken := l.withoutRefused(rows[:n]); len(taken) > 0 {
			// An earlier try may be on its way still, cut into other batches.
			order := l.encoder.order(taken, id)
			order.Follows, order.Strict = follows, true
			counts, err = l.table.writeBucket(ctx, bucket, order)
		}
		switch {
		case errors.Is(err, tablet.ErrTooLarge) && n > 1:
			most = n / 2
		case errors.Is(err, errBacklog) && l.mayTier() && !tiered:
			if _, roundErr := l.table.round(ctx, false); roundErr != nil {
				return total, err
			}
			tiered = true
		case err != nil:
			return total, err
		default:
			if total.Add(counts); lane != nil {
				lane.sequence++
			}
			rows, *sent, tiered = rows[n:], *sent+uint64(n), false
		}
	}
	return total, nil
}

// withoutRefused comes after the rows are counted, so that the count does not depend on what was stored.
func (l *load) withoutRefused(rows [][]byte) [][]byte {
	if l.refused.IsEmpty() {
		return rows
	}
	return slices.DeleteFunc(slices.Clone(rows), func(r []byte) bool { return l.refused.Contains(uint64(l.encoder.tagOf(r).number)) })
}
