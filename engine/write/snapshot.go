package write

import (
	"context"
	"errors"
	"slices"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/change"
)

// A source's snapshot says nothing of the rows that were deleted before it. So when a
// source takes a second one, the table must be emptied, or those rows stay for good.

var errNewSnapshot = errors.New("the source has begun a new snapshot, which says nothing of the rows that it deleted since its last event. " +
	"Pass --resnapshot replace to empty the table first, or --resnapshot merge to keep the table's other rows")

// enterSnapshot decides, at the first row of a snapshot in the input, what becomes of the table's rows.
func (l *load) enterSnapshot(ctx context.Context, t *tag) error {
	p := t.Position
	if !p.Is(change.Snapshot) {
		return nil
	} else if l.snapshot.Is(change.Snapshot) && p.SameRun(l.snapshot) && !p.Is(change.First) {
		t.Position.Flags |= l.snapshot.Flags & change.Alone
		return nil
	}
	all, err := l.progressOfAll(ctx, t.SourcePartition)
	if err != nil {
		return err
	}
	anyBucket := func(test func(*sourceProgress) bool) bool { return slices.ContainsFunc(all, test) }
	begun := anyBucket(func(progress *sourceProgress) bool { return progress.position != change.Position{} })
	superseded := anyBucket(func(progress *sourceProgress) bool { return p.Supersedes(progress.position) })
	// disposable says that the table holds nothing but a part of an unfinished snapshot.
	disposable := !anyBucket(func(progress *sourceProgress) bool {
		last := progress.position
		return progress.shared || last != change.Position{} && (!last.Is(change.Alone) || last.Is(change.Last))
	})
	empty := false
	if !disposable && (superseded || !begun) && l.due == 0 {
		rows, err := l.reader.Count(ctx, api.Query{Limit: 1})
		if err != nil {
			return err
		}
		empty = rows == 0
	}
	switch deletes := l.encoder.Options.Deletes; {
	case !superseded:
	case deletes == catalog.IgnoreDeletes && !l.encoder.accumulates():
		disposable = false // The table is meant to keep deleted rows.
	case !empty && deletes == catalog.RefuseDeletes:
		return l.stopAt(t, errors.New("the source has begun a new snapshot, and the table refuses deletes. Run 'tarn truncate' first, or pass --resnapshot merge"))
	case !empty && !disposable && !p.Is(change.Replaces):
		return l.stopAt(t, errNewSnapshot)
	default:
		if err := l.restart(t.Mark, all); err != nil {
			return err
		}
		empty = true
	}
	if disposable || empty {
		t.Position.Flags |= change.Alone
	}
	l.snapshot = t.Position
	return nil
}

// restart has the table emptied before the snapshot that begins at this row.
func (l *load) restart(first change.Mark, all []*sourceProgress) error {
	start := first.Position.StartOfRun()
	start.Flags |= change.Alone
	for _, progress := range all {
		start = start.After(progress.position)
	}
	for _, progress := range all {
		progress.position, progress.shared = start, false
	}
	l.runs = map[uint64][]change.Position{}
	return l.startOver(change.Mark{Op: change.Truncate, SourcePartition: first.SourcePartition, Position: start})
}
