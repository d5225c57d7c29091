package write

import (
	"context"
	"errors"
	"slices"

	"github.com/tarn-db/tarn/engine/txn"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/internal/data/row"
)

// changes is what a load of a change stream keeps track of.
type changes struct {
	// positioned says that the rows have positions, and reached how far each partition of their source has come.
	positioned bool
	reached    map[uint32]*sourceProgress
	// runs has, by Offset, the positions that the table had reached before the load.
	runs map[uint64][]change.Position
	// snapshot is the first position of the snapshot that the input is in.
	snapshot change.Position
	// verifies says that some rows must be checked against the stored ones.
	verifies bool
	// changesKeys says that some rows change their keys, and rekeys that some of those must be checked.
	changesKeys, rekeys bool
	// truncates says that the table is to be emptied before the spool is applied.
	truncates bool
	// origin is the stored row of the last change.Origin, if it had one.
	origin []byte
	// lastDelete is the bucket of the last row, if that is a delete.
	lastDelete *int
	// sourceWrites store what the table has had from the source. They follow the rows.
	sourceWrites  []txn.Write
	releaseSource func()
}

// filter takes over a batch of changes, and returns those that are to be applied.
func (l *load) filter(ctx context.Context, batch row.Batch) (row.Batch, error) {
	defer batch.Release()
	kept := batch.Rows[:0]
	for _, tagged := range batch.Rows {
		r, t := untag(tagged)
		if t.Op == change.Origin {
			kept, l.changesKeys = append(kept, tagged), true
			continue
		}
		switch isNew, err := l.isNew(ctx, r, &t); {
		case err != nil:
			return row.Batch{}, err
		case !isNew:
			l.skipped.Replayed++
		case t.Op != change.Truncate:
			if l.due == 0 && l.truncates {
				kept = slices.DeleteFunc(kept, func(r []byte) bool { return l.encoder.tagOf(r).Op != change.Origin }) // A new snapshot has begun.
			}
			kept = append(kept, tagged)
			l.due++
			l.verifies = l.verifies || t.Verifies()
			l.changesKeys, l.lastDelete = l.changesKeys || t.Op == change.Arrive, nil
			if t.Op == change.Delete {
				l.lastDelete = new(l.encoder.BucketOf(r))
			}
			l.rekeys = l.rekeys || t.Op == change.Arrive && t.Verifies()
		case l.encoder.Options.Deletes == catalog.IgnoreDeletes:
			l.skipped.Ignored++
		default:
			// The rows before a truncation would leave no trace.
			if err := l.startOver(); err != nil {
				return row.Batch{}, err
			}
			kept = kept[:0]
		}
	}
	return row.Pack(kept), nil
}

func (l *load) startOver() error {
	if l.CheckTruncate != nil {
		if err := l.CheckTruncate(); err != nil {
			return err
		}
	}
	l.emptySpool()
	l.truncates, l.lastDelete = true, nil
	return nil
}

// isNew reports whether the table has yet to see an event.
func (l *load) isNew(ctx context.Context, r []byte, t *tag) (isNew bool, err error) {
	positioned := t.Position != change.Position{}
	switch first := l.due == 0 && l.reached == nil; {
	case l.Source == "":
		return true, nil
	case first && positioned:
		l.positioned, l.reached = true, map[uint32]*sourceProgress{}
	case positioned != l.positioned || !positioned && t.Op == change.Truncate:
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
	progress, err := l.progressOf(ctx, t.SourcePartition)
	if err != nil {
		return false, err
	}
	if len(progress.positions) > 1 && !t.Position.Is(change.Reread) {
		if furthest := change.Furthest(progress.positions); t.Position.Follows(furthest) {
			progress.moveAll(furthest)
		}
	}
	return l.advance(progress, r, t)
}

// advance moves a partition's position to an event, unless the table has had that.
func (l *load) advance(progress *sourceProgress, r []byte, t *tag) (isNew bool, _ error) {
	given, from, to := t.Position, 0, len(progress.positions)
	if to > 1 && t.Op != change.Truncate {
		from = l.encoder.BucketOf(r)
		to = from + 1
	}
	for i := from; i < to; i++ {
		switch last := progress.positions[i]; {
		case !given.Follows(last):
			if given.Diverges(last) {
				return false, l.stopAt(t, change.ErrDiverged)
			}
		case given.Is(change.Reread) && l.encoder.accumulates():
			return false, l.stopAt(t, errRereadSum)
		default:
			progress.positions[i], isNew = given.After(last), true
			progress.moved[i] = true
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
		progress, err := l.progressOf(ctx, t.SourcePartition)
		if err != nil {
			return err
		}
		l.runs = map[uint64][]change.Position{}
		for _, last := range progress.positions {
			if last.Head != 0 {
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
