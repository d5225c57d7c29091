package write

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/change"
)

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
	// positions has the last that the table has had or will have. After an earlier release, whose last input may have
	// reached only some buckets, it has one for each bucket until an event follows them all.
	positions []change.Position
	// moved has the places in positions that the load has changed.
	moved map[int]bool
	// marks is nil until it is needed. It has each bucket's.
	marks []table.WriterState
	// restarted says that the load empties the table.
	restarted bool
}

// moveAll gives the whole table one position.
func (p *sourceProgress) moveAll(to change.Position) {
	p.positions, p.moved = []change.Position{to}, map[int]bool{0: true}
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
	progress, stored := &sourceProgress{sequence: last.Sequence, moved: map[int]bool{}}, []table.WriterState{last}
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

func (l *load) planPosition(ctx context.Context, partition uint32, progress *sourceProgress) error {
	if len(progress.positions) > 1 {
		for _, bucket := range slices.Sorted(maps.Keys(progress.moved)) {
			last := progress.marks[bucket].Sequence
			l.planWriter(bucket, l.markWriter(partition), last, last+1, progress.positions[bucket].Append(nil))
		}
		return nil
	}
	position := progress.positions[0]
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
