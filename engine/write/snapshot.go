package write

import (
	"context"
	"errors"
	"slices"

	"github.com/tarn-db/tarn/engine/table"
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
	progress, err := l.progressOf(ctx, t.SourcePartition)
	if err != nil {
		return err
	}
	marks, err := l.marksOf(ctx, t.SourcePartition, progress)
	if err != nil {
		return err
	}
	begun := slices.ContainsFunc(progress.positions, func(last change.Position) bool { return last != change.Position{} })
	superseded := slices.ContainsFunc(progress.positions, p.Supersedes)
	// shared says that the table has had a write from elsewhere since the source's last.
	shared := !progress.restarted && slices.ContainsFunc(marks, func(mark table.WriterState) bool { return mark.Visible > mark.End })
	// disposable says that the table holds nothing but a part of an unfinished snapshot.
	disposable := !shared && !slices.ContainsFunc(progress.positions, func(last change.Position) bool {
		return last != change.Position{} && (!last.Is(change.Alone) || last.Is(change.Last))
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
		if err := l.restart(p, progress); err != nil {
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
func (l *load) restart(first change.Position, progress *sourceProgress) error {
	start := first.StartOfRun()
	start.Flags |= change.Alone
	for _, last := range progress.positions {
		start = start.After(last)
	}
	progress.moveAll(start)
	progress.restarted = true
	l.runs = map[uint64][]change.Position{}
	return l.startOver()
}
