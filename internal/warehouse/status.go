package warehouse

import (
	"cmp"
	"context"
	"slices"

	"github.com/tarn-db/tarn/internal/ids"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/unionread"
)

// Status is a table's state at about one moment.
type Status struct {
	Rows                           int64
	Snapshot                       ids.SnapshotID
	LakeLocation, MetadataLocation string
	// Stopped is why no round can commit, or nil.
	Stopped       error
	RowPosEntries int64
	RowPosSSTs    int
	Tablets       []TabletStatus
}

// TabletStatus is how far a tablet's writes have come.
type TabletStatus struct {
	Visible, Tiered, Indexed ids.Offset
	UntieredBytes            int64
}

// Status opens every tablet.
func (t *Table) Status(ctx context.Context) (status Status, err error) {
	ctx, leave, err := t.enterLong(ctx)
	if err != nil {
		return Status{}, err
	}
	defer leave()
	// Counting also brings each tablet's index up to the readable snapshot.
	if status.Rows, err = t.Count(ctx, unionread.Query{Limit: -1}); err != nil {
		return Status{}, err
	}
	head, err := t.lake.Head(ctx)
	if err != nil {
		return Status{}, err
	}
	readable := t.rounds.Readable()
	status.Snapshot, status.Stopped = readable.ID, t.rounds.Blocked(head)
	status.LakeLocation, status.MetadataLocation = t.lake.Location(), head.MetadataLocation
	for bucket, base := range readable.Bases {
		target, err := t.tablet(ctx, bucket)
		if err != nil {
			return Status{}, err
		}
		indexed, entries := target.Indexed()
		untiered, err := target.BytesFrom(base.Tiered)
		if err != nil {
			return Status{}, err
		}
		status.RowPosEntries += entries
		status.Tablets = append(status.Tablets, TabletStatus{target.Visible(), base.Tiered, indexed, untiered})
	}
	status.RowPosSSTs, err = t.rounds.Shelf().Count(ctx)
	return status, err
}

// Files lists the readable snapshot's data files, by bucket and path.
func (t *Table) Files(ctx context.Context) ([]lake.DataFile, error) {
	readable, release := t.rounds.Lease()
	defer release()
	if readable.ID == ids.NoSnapshot {
		return nil, nil
	}
	files, err := t.lake.Files(ctx, readable.ID, t.Definition().Schema())
	return slices.SortedFunc(slices.Values(files), func(a, b lake.DataFile) int {
		return cmp.Or(cmp.Compare(a.Bucket, b.Bucket), cmp.Compare(a.Path, b.Path))
	}), err
}

// Snapshots lists the lake table's retained snapshots, oldest first.
func (t *Table) Snapshots(ctx context.Context) ([]lake.Snapshot, error) { return t.lake.Snapshots(ctx) }
