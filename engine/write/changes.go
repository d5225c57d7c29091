package write

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/tarn-db/tarn/engine/resume"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/internal/data/row"
)

// A source's position is stored with each batch, in the bucket that takes it.
// Buckets are written apart, so each has its own, and drops what it has had.

// changes is what a load of a change stream keeps track of.
type changes struct {
	reached map[progressKey]*sourceProgress
	// runs has, by Offset, the positions that the buckets had reached before the load.
	runs map[uint64][]change.Position
	// snapshot is the first position of the snapshot that the input is in.
	snapshot change.Position
	// verifies says that some rows must be checked against the stored ones.
	verifies bool
	// rekeys says that some of those change their keys.
	rekeys bool
	// truncation is set if the table is to be emptied before the spool is applied.
	truncation *change.Mark
	// origin is the stored row of the last change.Origin, if it had one.
	origin []byte
}

type progressKey struct {
	bucket    int
	partition uint32
}

// sourceProgress is how far a bucket has come in one partition of a source.
type sourceProgress struct {
	writer string
	// sequence is that of the last batch so far, and position the last that the bucket has had or will have.
	sequence uint64
	position change.Position
	// shared says that the bucket has had a write from elsewhere since the partition's last.
	shared bool
}

// mostPositions bounds the writers that one input can leave in a table for good.
const mostPositions = 1 << 16

// sourceWriter names a partition of a source, or one of its inputs that has no positions.
func sourceWriter(source, part string) string {
	return resume.ReservedWriterPrefix + "source-" + source + "/" + part
}

func (l *load) partitionWriter(partition uint32) string {
	return sourceWriter(l.Source, strconv.FormatUint(uint64(partition), 10))
}

// filter takes over a batch of changes, and returns those that are to be applied.
func (l *load) filter(ctx context.Context, batch row.Batch) (row.Batch, error) {
	defer batch.Release()
	kept := batch.Rows[:0]
	for _, tagged := range batch.Rows {
		r, t := untag(tagged)
		if t.Op == change.Origin {
			kept = append(kept, tagged)
			continue
		}
		switch isNew, err := l.isNew(ctx, r, &t); {
		case err != nil:
			return row.Batch{}, err
		case !isNew:
			l.result.Replayed++
		case t.Op != change.Truncate:
			if l.due == 0 && l.truncation != nil {
				kept = slices.DeleteFunc(kept, func(r []byte) bool { return l.encoder.tagOf(r).Op != change.Origin }) // A new snapshot has begun.
			}
			kept = append(kept, t.appendTo(r))
			l.due++
			l.verifies = l.verifies || t.Verifies()
			l.rekeys = l.rekeys || t.Op == change.Arrive && t.Verifies()
		case l.encoder.Options.Deletes == catalog.IgnoreDeletes:
			l.result.Ignored++
		default:
			// The rows before a truncation would leave no trace.
			if err := l.startOver(t.Mark); err != nil {
				return row.Batch{}, err
			}
			kept = kept[:0]
		}
	}
	return row.Pack(kept), nil
}

func (l *load) startOver(truncation change.Mark) error {
	if l.CheckTruncate != nil {
		if err := l.CheckTruncate(); err != nil {
			return err
		}
	}
	err := l.spool.Close()
	l.spool, l.due, l.truncation = l.newSpool(), 0, &truncation
	return err
}

// isNew reports whether the table has yet to see an event. It leaves in t the position to store.
func (l *load) isNew(ctx context.Context, r []byte, t *tag) (isNew bool, err error) {
	positioned := t.Position != change.Position{}
	switch first := l.due == 0 && l.reached == nil; {
	case l.Source == "":
		return true, nil
	case first && positioned:
		l.encoder.positioned, l.reached = true, map[progressKey]*sourceProgress{}
	case positioned != l.encoder.positioned || !positioned && t.Op == change.Truncate:
		return false, errs.Invalidf("row %d: either every row of a source has a position, or none has and none truncates", t.number+1)
	case !positioned:
		return true, nil
	}
	if t.Check == change.Repeat {
		return false, nil
	} else if err := l.enterSnapshot(ctx, t); err != nil {
		return false, err
	} else if err := l.checkRun(ctx, t); err != nil {
		return false, err
	}
	// A truncation is recorded in every bucket before any later row is written.
	from, to := 0, l.encoder.Buckets
	if t.Op != change.Truncate {
		from = l.encoder.BucketOf(r)
		to = from + 1
	}
	given := t.Position
	for bucket := from; bucket < to; bucket++ {
		progress, err := l.progressOf(ctx, progressKey{bucket, t.SourcePartition})
		switch {
		case err != nil:
			return false, err
		case !given.Follows(progress.position):
			if given.Diverges(progress.position) {
				return false, l.stopAt(t, change.ErrDiverged)
			}
		case given.Is(change.Reread) && l.encoder.accumulates():
			return false, l.stopAt(t, errRereadSum)
		default:
			t.Position, isNew = t.Position.After(progress.position), true
			progress.position = t.Position
		}
	}
	return isNew, nil
}

var (
	errRereadSum = errors.New("the row is from an incremental or a blocking snapshot, and the table aggregates, so it could be counted twice. " +
		"Take that snapshot's rows out of the input")
	errOtherHead = errors.New("the table has had rows of this position that began with another row, so some could be counted twice. " +
		"Start the input at the first row of that position, or give each row a position of its own")
)

// stopAt refuses the input at a row that cannot be skipped.
func (l *load) stopAt(t *tag, cause error) error {
	if l.Refused != nil && !l.SkipRefused {
		l.Refused(t.number, errs.Invalidf("%w", cause))
	}
	return errs.Invalidf("row %d: %w", t.number+1, cause)
}

// checkRun keeps a table that aggregates from taking again, under another Head, rows that share a position.
func (l *load) checkRun(ctx context.Context, t *tag) error {
	p := t.Position
	if p.Head == 0 || p.Is(change.Reread) || !l.encoder.accumulates() {
		return nil
	}
	if l.runs == nil {
		all, err := l.progressOfAll(ctx, t.SourcePartition)
		if err != nil {
			return err
		}
		l.runs = map[uint64][]change.Position{}
		for _, progress := range all {
			if last := progress.position; last.Head != 0 {
				l.runs[last.Offset] = append(l.runs[last.Offset], last)
			}
		}
	}
	for _, last := range l.runs[p.Offset] {
		// The rows of a snapshot that a later one has replaced are passed over.
		if p.SameRun(last) && p.Head != last.Head && (!p.Is(change.Snapshot) || p.ReadAt >= last.ReadAt) {
			return l.stopAt(t, errOtherHead)
		}
	}
	return nil
}

func (l *load) progressOfAll(ctx context.Context, partition uint32) (all []*sourceProgress, err error) {
	all = make([]*sourceProgress, l.encoder.Buckets)
	for bucket := 0; bucket < len(all) && err == nil; bucket++ {
		all[bucket], err = l.progressOf(ctx, progressKey{bucket, partition})
	}
	return all, err
}

func (l *load) progressOf(ctx context.Context, at progressKey) (*sourceProgress, error) {
	if progress := l.reached[at]; progress != nil {
		return progress, nil
	} else if len(l.reached) == mostPositions {
		return nil, errs.Invalidf("the input comes from too many buckets: those times the table's may be at most %d", mostPositions)
	}
	progress := &sourceProgress{writer: l.partitionWriter(at.partition)}
	last, err := l.term.At(at.bucket).LastWrite(ctx, progress.writer)
	progress.sequence = last.Sequence
	if err == nil {
		progress.position, err = change.ParsePosition(last.Position)
		progress.shared, l.reached[at] = last.Visible > last.End, progress
	}
	return progress, err
}

// nextOfPartition returns how many of the first rows are of one source partition, and its progress.
func (l *load) nextOfPartition(bucket int, rows [][]byte) (n int, _ *sourceProgress) {
	partition := l.encoder.tagOf(rows[0]).SourcePartition
	n = slices.IndexFunc(rows, func(r []byte) bool { return l.encoder.tagOf(r).SourcePartition != partition })
	if n < 0 {
		n = len(rows)
	}
	return n, l.reached[progressKey{bucket, partition}]
}

// truncate empties the table if the input says so. After a crash before every bucket has its position, it runs again.
func (l *load) truncate(ctx context.Context) (err error) {
	if l.truncation == nil {
		return nil
	}
	l.result.Deleted, err = l.term.Truncate(ctx)
	l.due += l.result.Deleted
	if err != nil || !l.encoder.positioned {
		return err
	}
	for bucket := range l.table.Buckets() {
		progress := l.reached[progressKey{bucket, l.truncation.SourcePartition}]
		w := table.Write{
			Identity: api.Identity{Writer: progress.writer, Sequence: progress.sequence + 1}, Follows: new(progress.sequence),
			Position: l.truncation.Position.Append(nil), IgnoresBacklog: true,
		}
		if _, err := l.term.Write(ctx, bucket, w); err != nil {
			return err
		}
		progress.sequence++
	}
	return nil
}
