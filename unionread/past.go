package unionread

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/lake"
)

// Past picks a retained snapshot, by its id or as the one that was current at a time.
type Past struct {
	Snapshot ids.SnapshotID `wire:"snapshot_id"`
	AsOf     *time.Time
}

// PastOf returns the snapshot that a query picks.
func PastOf(query api.Query) Past {
	past := Past{Snapshot: ids.SnapshotID(query.SnapshotID)}
	if !query.AsOf.IsZero() {
		past.AsOf = &query.AsOf
	}
	return past
}

// IsZero reports whether p picks none.
func (p Past) IsZero() bool { return p == Past{} }

// Find returns the snapshot that p picks, or says which is the oldest that it could.
func (p Past) Find(ctx context.Context, table lake.Table) (ids.SnapshotID, error) {
	list, matches := table.Snapshots, func(s lake.Snapshot) bool { return s.ID == p.Snapshot }
	if p.AsOf != nil {
		if p.Snapshot != ids.NoSnapshot {
			return ids.NoSnapshot, errs.Invalidf("a read takes a snapshot or a time, not both")
		}
		list, matches = table.Timeline, func(s lake.Snapshot) bool { return !s.Time.After(*p.AsOf) }
	}
	snapshots, err := list(ctx)
	if err != nil {
		return ids.NoSnapshot, err
	} else if len(snapshots) == 0 {
		return ids.NoSnapshot, errs.Invalidf("the table has no snapshot yet. Its first round makes one")
	}
	for _, s := range slices.Backward(snapshots) {
		if matches(s) {
			return s.ID, nil
		}
	}
	oldest := snapshots[0]
	if p.AsOf != nil {
		return ids.NoSnapshot, errs.Invalidf("the table's history does not go back to %s. It starts at snapshot %d, from %s",
			showTime(*p.AsOf), oldest.ID, showTime(oldest.Time))
	}
	return ids.NoSnapshot, errs.Invalidf("the table has no snapshot %d, or it has expired. Its oldest snapshot is %d, from %s",
		p.Snapshot, oldest.ID, showTime(oldest.Time))
}

func showTime(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }

// listFiles allows a past snapshot to hold whatever other engines write.
func (p *Plan) listFiles(ctx context.Context) (files []lake.DataFile, err error) {
	if !p.past {
		return p.table.Lake.Files(ctx, p.snapshot, p.table.Columns)
	}
	files, _, err = p.table.Lake.Foreign(ctx, p.snapshot, p.table.Columns)
	return files, err
}

func (p *Plan) planPast(ctx context.Context) error {
	files, err := p.listFiles(ctx)
	if err != nil {
		return err
	}
	buckets := p.buckets()
	for _, file := range files {
		if _, wanted := slices.BinarySearch(buckets, file.Bucket); !wanted && file.Bucket >= 0 || !p.mayMatch(file) {
			continue
		}
		// A read that cannot have its RowIds fails before its first row.
		if p.query.RowID {
			if _, err := p.rowIDs(ctx, file.Path); err != nil {
				return err
			}
		}
		p.files = append(p.files, plannedFile{DataFile: file})
	}
	slices.SortFunc(p.files, func(a, b plannedFile) int { return cmp.Or(cmp.Compare(a.Bucket, b.Bucket), p.compareFiles(a, b)) })
	return nil
}

// rowIDs does not take a past snapshot's lack of them for damage: retention keeps its files longer than their SSTs.
func (p *Plan) rowIDs(ctx context.Context, path string) ([]ids.RowID, error) {
	rowIDs, err := p.table.Source.RowIDs(ctx, p.snapshot, path)
	switch {
	case p.past && errors.Is(err, errs.ErrRetry):
		return nil, errs.Invalidf("snapshot %d has no RowIds, since another engine made it. Read it without them", p.snapshot)
	case p.past && errors.Is(err, errs.ErrCorrupt):
		return nil, errs.Invalidf("the RowIds of snapshot %d are no longer kept (%s). Read it without them", p.snapshot, err.Error())
	}
	return rowIDs, err
}
