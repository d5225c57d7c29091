package write

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/engine/txn"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/internal/data/row"
)

// What a table has had from a source is stored in the transaction of the rows, as a writer's last batch in bucket 0.
// So it reaches the lake with them, and goes back with them if a changelog is lost.

// reservedWriterPrefix starts the writer ids that a table makes up, and no caller may use.
const reservedWriterPrefix = "#"

// sourceWriter names one of a source's inputs that has no positions, by its fingerprint, or a partition's marks.
func sourceWriter(source, part string) string {
	return reservedWriterPrefix + "source-" + source + "/" + part
}

// positionWriter has the position of one partition of a source.
func positionWriter(source string, partition uint32) string {
	return fmt.Sprintf("%sposition-%s/%d", reservedWriterPrefix, source, partition)
}

// markWriter says where a partition's last write to a bucket ended. It is written only where the next input may ask.
// Earlier releases kept each bucket's own position there.
func (l *load) markWriter(partition uint32) string {
	return sourceWriter(l.Source, strconv.FormatUint(uint64(partition), 10))
}

// sourceProgress is how far the table has come in one partition of a source.
type sourceProgress struct {
	// sequence is that of the stored position.
	sequence uint64
	// positions has the last that the table has had or will have. After an earlier release it has one for each bucket.
	positions []change.Position
	moved     bool
	// marks is nil until it is needed. It has each bucket's.
	marks []table.WriterState
	// restarted says that the load empties the table.
	restarted bool
}

// mostPartitions bounds the writers that one input can leave in a table for good.
const mostPartitions = 1 << 16

func (l *load) progressOf(ctx context.Context, partition uint32) (*sourceProgress, error) {
	if progress := l.reached[partition]; progress != nil {
		return progress, nil
	} else if len(l.reached) == mostPartitions {
		return nil, errs.Invalidf("the input comes from more than %d buckets or partitions", mostPartitions)
	}
	last, err := l.table.Anyone().At(0).LastWrite(ctx, positionWriter(l.Source, partition))
	progress, stored := &sourceProgress{sequence: last.Sequence}, []table.WriterState{last}
	if err == nil && last.Sequence == 0 {
		stored, err = l.marksOf(ctx, partition, progress)
	}
	if !slices.ContainsFunc(stored, func(s table.WriterState) bool { return len(s.Position) > 0 }) {
		stored = []table.WriterState{last}
	}
	progress.positions = make([]change.Position, len(stored))
	for i := 0; i < len(stored) && err == nil; i++ {
		progress.positions[i], err = change.ParsePosition(stored[i].Position)
	}
	l.reached[partition] = progress
	return progress, err
}

func (l *load) marksOf(ctx context.Context, partition uint32, progress *sourceProgress) (_ []table.WriterState, err error) {
	if progress.marks == nil {
		progress.marks, err = l.lastWrites(ctx, l.markWriter(partition))
	}
	return progress.marks, err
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
		if progress := l.reached[partition]; progress.moved {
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

func (l *load) planPosition(ctx context.Context, partition uint32, progress *sourceProgress) error {
	position := change.Furthest(progress.positions)
	l.planWriter(0, positionWriter(l.Source, partition), progress.sequence, progress.sequence+1, position.Append(nil))
	// The next input asks whether others have written since an unfinished snapshot, and for the row of a delete that began a change of key.
	var marked []int
	if position.Is(change.Alone) && !position.Is(change.Last) {
		marked = l.table.AllBuckets()
	} else if l.lastDelete != nil && partition == 0 {
		marked = []int{*l.lastDelete}
	}
	for _, bucket := range marked {
		last, err := l.table.Anyone().At(bucket).LastWrite(ctx, l.markWriter(partition))
		if err != nil {
			return err
		}
		l.planWriter(bucket, l.markWriter(partition), last.Sequence, last.Sequence+1, nil)
	}
	return nil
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

// SourcePosition returns how far the table has come in one partition of a change stream, as change.Position stores it, or nil.
func (w *Writer) SourcePosition(ctx context.Context, source string, partition uint32) ([]byte, error) {
	if err := w.table.Gate.Enter(); err != nil {
		return nil, err
	}
	defer w.table.Gate.Leave()
	l := &load{Writer: w}
	l.Source, l.reached = source, map[uint32]*sourceProgress{}
	progress, err := l.progressOf(ctx, partition)
	if err != nil {
		return nil, err
	} else if position := change.Furthest(progress.positions); position != (change.Position{}) {
		return position.Append(nil), nil
	}
	return nil, nil
}
