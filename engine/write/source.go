package write

import (
	"context"
	"maps"
	"slices"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/engine/txn"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/row"
)

// What a table has had from a source is stored in the transaction of the rows, as a writer's last batch in bucket 0. So it reaches the lake with them.

// reservedWriterPrefix starts the writer ids that a table makes up, and no caller may use.
const reservedWriterPrefix = "#"

// sourceWriter names one of a source's inputs that has no positions, by its fingerprint, or a partition's marks.
func sourceWriter(source, part string) string {
	return reservedWriterPrefix + "source-" + source + "/" + part
}

// lastWrites returns each bucket's.
func (w *Writer) lastWrites(ctx context.Context, writer string) ([]table.WriterState, error) {
	states := make([]table.WriterState, w.table.Buckets())
	return states, w.table.EachBucket(ctx, func(ctx context.Context, bucket int) (err error) {
		states[bucket], err = w.table.Anyone().At(bucket).LastWrite(ctx, writer)
		return err
	})
}

// rowsGiven returns how many rows the table has had of the source's input with this fingerprint.
func (l *load) rowsGiven(ctx context.Context, fingerprint string) (rows int64, _ error) {
	states, err := l.lastWrites(ctx, sourceWriter(l.Source, fingerprint))
	for _, state := range states {
		rows += int64(state.Sequence)
	}
	return rows, err
}

// planSourceWrites comes once the whole input has been read.
func (l *load) planSourceWrites(ctx context.Context) error {
	if l.Source == "" {
		return nil
	} else if !l.positioned {
		return l.planFingerprint(ctx)
	}
	for _, partition := range slices.Sorted(maps.Keys(l.reached)) {
		if progress := l.reached[partition]; len(progress.moved) > 0 {
			if err := l.planPosition(ctx, partition, progress); err != nil {
				return err
			}
		}
	}
	return nil
}

// planWriter makes the transaction fail if another has stored something under the writer since it was read.
func (l *load) planWriter(bucket int, writer string, last, next uint64, position []byte) {
	w := table.Write{Identity: api.Identity{Writer: writer, Sequence: next}, Follows: &last, Position: position}
	l.sourceWrites = append(l.sourceWrites, txn.Write{Bucket: bucket, Write: w})
}

// planFingerprint knows an input that has no positions by its values, and leaves it out if the source has given it before.
func (l *load) planFingerprint(ctx context.Context) error {
	digest := newFingerprint(l.encoder, true)
	err := l.spool.Each(l.table.Shared.Limits.LoadBatchBytes, func(rows [][]byte) error {
		digest.add(row.Batch{Rows: rows})
		return ctx.Err()
	})
	if err != nil || l.due == 0 {
		return err
	}
	switch given, err := l.rowsGiven(ctx, digest.String()); {
	case err != nil:
		return err
	case given == 0:
		l.planWriter(0, sourceWriter(l.Source, digest.String()), 0, uint64(l.due), nil)
		return l.checkWidened(ctx, digest.String())
	case given < l.due:
		return errs.Invalidf("an earlier release applied %d of this input's %d rows, and this one cannot tell which. "+
			"If applying those twice does no harm, give the input another --source name", given, l.due)
	}
	l.skipped.Replayed += l.due
	l.emptySpool()
	return nil
}

// holdSource makes the loads of one source take turns, since each goes by the position that the last left.
func (l *load) holdSource(ctx context.Context) error {
	if l.Source == "" {
		return nil
	} else if len(l.Source) > api.MaxSourceBytes {
		return errs.Invalidf("a source's name takes at most %d bytes", api.MaxSourceBytes)
	}
	released := make(chan struct{})
	for {
		holder, held := l.sources.LoadOrStore(l.Source, released)
		if !held {
			break
		}
		select {
		case <-holder.(chan struct{}):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	l.releaseSource = func() {
		l.sources.Delete(l.Source)
		close(released)
	}
	return nil
}
