package write

import (
	"context"
	"math"
	"slices"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/engine/txn"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/tablet"
)

// needsSteps reports whether the load cannot be handed to the tablets in one step, however few its rows.
func (l *load) needsSteps() bool {
	return l.share.Evolved != nil || l.truncates || l.removal != nil || l.changesKeys || l.needsDryRun()
}

// needsDryRun reports whether some rows are judged by the stored ones, in a way that the merge engine does not.
func (l *load) needsDryRun() bool { return l.verifies || l.SkipRefused && l.encoder.canRefuse() }

// writes returns all that a small load writes.
func (l *load) writes() (writes []txn.Write, err error) {
	if l.due > 0 {
		if l.small, err = l.spool.Next(math.MaxInt); err != nil {
			return nil, err
		}
		for bucket, rows := range l.encoder.Split(l.small.Rows) {
			if len(rows) > 0 {
				writes = append(writes, txn.Write{Bucket: bucket, Write: l.encoder.tabletWrite(rows, api.Identity{})})
			}
		}
	}
	return append(writes, l.sourceWrites...), nil
}

// apply stages the load.
func (l *load) apply(ctx context.Context, a *txn.Attempt) error {
	l.attempt, l.applied = a, 0
	defer func() { l.attempt = nil }()
	if err := l.checkArrivals(ctx); err != nil {
		return err
	}
	if l.needsDryRun() {
		if _, err := l.dryRun(ctx); err != nil {
			return err
		}
	}
	if l.truncates {
		err := table.Each(l.table.Buckets(), txn.MostBucketsAtOnce, func(bucket int) error {
			_, err := a.Write(ctx, &l.share.Share, bucket, table.Write{Truncates: true})
			return err
		})
		if err != nil {
			return err
		}
	}
	l.spool.Rewind()
	err := pipe(ctx, func() (row.Batch, error) { return l.spool.Next(l.table.Shared.Limits.LoadBatchBytes) }, func(batch row.Batch) error {
		defer batch.Release()
		err := l.writeInOrder(ctx, batch.Rows)
		if l.Progress != nil {
			l.Progress(l.applied, l.due)
		}
		return err
	})
	if err == nil && l.removal != nil {
		err = l.removal.apply(ctx, a)
	}
	for i := 0; err == nil && i < len(l.sourceWrites); i++ {
		_, err = a.Write(ctx, &l.share.Share, l.sourceWrites[i].Bucket, l.sourceWrites[i].Write)
	}
	return err
}

// writeAll stages rows, each bucket's in order.
func (l *load) writeAll(ctx context.Context, rows [][]byte) error {
	l.applied += int64(len(rows))
	return eachBucket(l.encoder.Split(l.withoutRefused(rows)), func(bucket int, rows [][]byte) error {
		_, err := l.attempt.Write(ctx, &l.share.Share, bucket, l.encoder.tabletWrite(rows, api.Identity{}))
		return err
	})
}

// eachBucket visits the buckets that have rows, several at once.
func eachBucket(buckets [][][]byte, visit func(bucket int, rows [][]byte) error) error {
	var filled []int
	for bucket, rows := range buckets {
		if len(rows) > 0 {
			filled = append(filled, bucket)
		}
	}
	return table.Each(len(filled), txn.MostBucketsAtOnce, func(i int) error { return visit(filled[i], buckets[filled[i]]) })
}

func (l *load) withoutRefused(rows [][]byte) [][]byte {
	if l.refused.IsEmpty() {
		return rows
	}
	return slices.DeleteFunc(slices.Clone(rows), func(r []byte) bool { return l.refused.Contains(uint64(l.encoder.tagOf(r).number)) })
}

// find looks keys up as the load's attempt has left them so far, or as they are now if it has none.
func (l *load) find(ctx context.Context, bucket int, probes [][]byte, tombstones bool) (tablet.Found, error) {
	if l.attempt != nil {
		return l.attempt.Find(ctx, &l.share.Share, bucket, l.encoder.Codec, probes, tombstones)
	}
	return table.Find(ctx, l.table.Anyone().At(bucket), l.encoder.Codec, probes, table.Lookup{Tombstones: tombstones, At: tablet.Now})
}

// makeRoom shortens a backlog that has refused the load.
func (l *load) makeRoom(ctx context.Context) error {
	_, err := l.maintainer.Round(ctx, l.share.term, false)
	return err
}
