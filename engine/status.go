package engine

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/unionread"
)

// Status is a table's state at about one moment.
type Status struct {
	Rows                           int64
	Snapshot                       ids.SnapshotID
	LakeLocation, MetadataLocation string
	// Tiering is running, paused or stopped. Reason is why it has stopped, or why its last round failed.
	Tiering, Reason string
	// Compaction is off, idle, queued, running or failing. CompactionReason is why it fails or waits.
	Compaction, CompactionReason string
	// GCFailure is why the last gc or checkpoint that nobody asked for failed.
	GCFailure     string
	Epoch         uint64
	RowPosEntries int64
	RowPosSSTs    int
	Tablets       []TabletStatus
}

// TabletStatus is how far a tablet's writes have come.
type TabletStatus struct {
	Oldest, Visible, Tiered, Indexed ids.Offset
	UntieredBytes, IndexEntries      int64
	// UntieredFor is the age of the oldest change that is not in the lake.
	UntieredFor time.Duration
}

// Status opens every tablet.
func (t *Table) Status(ctx context.Context) (status Status, err error) {
	ctx, leave, err := t.enterLeading(ctx)
	if err != nil {
		return Status{}, err
	}
	defer leave(&err)
	// Counting also brings each tablet's index up to the readable snapshot.
	if status.Rows, err = t.Count(ctx, unionread.Query{Limit: -1}); err != nil {
		return Status{}, err
	}
	head, err := t.lake.Head(ctx)
	if err != nil {
		return Status{}, err
	}
	status.Snapshot, status.Epoch = t.Readable(), t.rounds.Leases.Epoch()
	status.Tiering, status.Reason = t.tieringState(t.rounds.Adopter.Blocked(ctx, t.term()))
	status.Compaction, status.CompactionReason = t.compactionState(ctx, status.Tiering)
	status.GCFailure = t.readChores().GCFailure
	status.LakeLocation, status.MetadataLocation = t.lake.Location(), head.MetadataLocation
	if status.Tablets, err = t.tabletStatuses(ctx, true); err != nil {
		return Status{}, err
	}
	for _, s := range status.Tablets {
		status.RowPosEntries += s.IndexEntries
	}
	status.RowPosSSTs, err = t.rounds.Storage.SSTs().Count(ctx)
	return status, err
}

// tabletStatuses waits for no reader, unless it is to ask about the indexes.
func (t *Table) tabletStatuses(ctx context.Context, indexes bool) ([]TabletStatus, error) {
	readable, release := t.rounds.Leases.Lease()
	defer release()
	statuses := make([]TabletStatus, len(readable.Bases))
	return statuses, t.term().EachBucket(ctx, func(ctx context.Context, bucket int) (err error) {
		statuses[bucket], err = ask(ctx, t, bucket, tabletStatus{readable.Bases[bucket].Tiered, indexes})
		return err
	})
}

// tabletStatus makes no request of a store, so that an idle table can be asked often.
type tabletStatus struct {
	Tiered ids.Offset
	Index  bool
}

func (q tabletStatus) answer(ctx context.Context, at site) (TabletStatus, error) {
	s := TabletStatus{Oldest: at.target.Oldest(), Visible: at.target.Visible(), Tiered: q.Tiered}
	if q.Index {
		s.Indexed, s.IndexEntries = at.target.Indexed()
	}
	if s.Visible <= s.Tiered {
		return s, nil
	}
	oldest, err := at.target.TimeOf(ctx, s.Tiered)
	if err == nil {
		s.UntieredBytes, err = at.target.BytesFrom(s.Tiered)
	}
	s.UntieredFor = max(at.warehouse.config.Env.Now().Sub(oldest), 0)
	return s, err
}

// Files lists the readable snapshot's data files, by bucket and path.
func (t *Table) Files(ctx context.Context) ([]lake.DataFile, error) {
	readable, release := t.rounds.Leases.Lease()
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
