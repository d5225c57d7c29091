package write

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/tarn-db/tarn/engine/table"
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
		defer l.maintainer.HoldRounds()()
	}
	limits := l.table.Shared.Limits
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
			_, err := l.maintainer.Round(ctx, l.term, false)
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
	for bucket := range l.table.Buckets() {
		check := func() error {
			_, untiered, err := l.term.At(bucket).Since(ctx, l.table.TieredOffset(bucket))
			if err != nil {
				return err
			}
			return l.table.CheckBacklog(ctx, bucket, untiered)
		}
		err := check()
		if err != nil && !l.NoTier {
			_, _ = l.maintainer.Round(ctx, l.term, false) // The check says why, if this does not help.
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
	rows = rows[skipped:]
	total.Replayed = int64(skipped)
	*sent += skipped
	for most, tiered := len(rows), false; len(rows) > 0; {
		var err error
		n := min(most, len(rows))
		id, follows := api.Identity{Writer: l.writer, Sequence: *sent + uint64(n)}, *sent
		var progress *sourceProgress
		if l.encoder.positioned {
			n, progress = l.nextOfPartition(bucket, rows[:n])
			id, follows = api.Identity{Writer: progress.writer, Sequence: progress.sequence + 1}, progress.sequence
		}
		var counts api.WriteResult
		if taken := l.withoutRefused(rows[:n]); len(taken) > 0 {
			// An earlier try may be on its way still, cut into other batches.
			w := l.encoder.tabletWrite(taken, id)
			w.Follows = &follows
			counts, err = l.term.Write(ctx, bucket, w)
		}
		switch {
		case errors.Is(err, tablet.ErrTooLarge) && n > 1:
			most = n / 2
		case errors.Is(err, table.ErrBacklog) && l.mayTier() && !tiered:
			if _, roundErr := l.maintainer.Round(ctx, l.term, false); roundErr != nil {
				return total, err
			}
			tiered = true
		case err != nil:
			return total, err
		default:
			total.Add(counts)
			if progress != nil {
				progress.sequence++
			}
			rows, tiered = rows[n:], false
			*sent += uint64(n)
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
