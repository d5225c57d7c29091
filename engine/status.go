package engine

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/snapshot"
)

// tabletState is a tablet's status, and its share of the table's.
type tabletState struct {
	api.TabletStatus
	IndexEntries int64
}

// Status opens every tablet.
func (t *Table) Status(ctx context.Context) (status api.Status, err error) {
	ctx, leave, err := t.enterLeading(ctx)
	if err != nil {
		return api.Status{}, err
	}
	defer leave(&err)
	// Counting also brings each tablet's index up to the readable snapshot.
	if status.Rows, err = t.Count(ctx, api.Query{}); err != nil {
		return api.Status{}, err
	}
	head, err := t.lake.Head(ctx)
	if err != nil {
		return api.Status{}, err
	}
	status.SnapshotID, status.Epoch = int64(t.Readable()), t.rounds.Leases.Epoch()
	status.Tiering, status.TieringReason = t.tieringState(t.rounds.Adopter.Blocked(ctx, t.term()))
	status.Compaction, status.CompactionReason = t.compactionState(ctx, status.Tiering)
	status.GCFailure = t.readChores().GCFailure
	status.LakeLocation, status.MetadataLocation = t.lake.Location(), head.MetadataLocation
	tablets, err := t.tabletStatuses(ctx, true)
	if err != nil {
		return api.Status{}, err
	}
	for _, s := range tablets {
		status.Tablets = append(status.Tablets, s.TabletStatus)
		status.RowPosEntries += s.IndexEntries
	}
	status.RowPosSSTs, err = t.rounds.Storage.SSTs().Count(ctx)
	return status, err
}

// tabletStatuses waits for no reader, unless it is to ask about the indexes.
func (t *Table) tabletStatuses(ctx context.Context, indexes bool) ([]tabletState, error) {
	readable, release := t.rounds.Leases.Lease()
	defer release()
	statuses := make([]tabletState, len(readable.Bases))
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

func (q tabletStatus) answer(ctx context.Context, at site) (tabletState, error) {
	var s tabletState
	s.Bucket, s.Oldest, s.Visible, s.Tiered = at.bucket, uint64(at.target.Oldest()), uint64(at.target.Visible()), uint64(q.Tiered)
	s.Acknowledged = s.Visible // A write is acknowledged only once it is visible.
	if q.Index {
		indexed, entries := at.target.Indexed()
		s.Indexed, s.IndexEntries = uint64(indexed), entries
	}
	if s.Visible <= s.Tiered {
		return s, nil
	}
	oldest, err := at.target.TimeOf(ctx, q.Tiered)
	if err == nil {
		s.UntieredBytes, err = at.target.BytesFrom(q.Tiered)
	}
	s.UntieredSeconds = max(at.engine.config.Env.Now().Sub(oldest), 0).Seconds()
	return s, err
}

// Files lists the readable snapshot's data files, by bucket and path.
func (t *Table) Files(ctx context.Context) (listed []api.File, _ error) {
	readable, release := t.rounds.Leases.Lease()
	defer release()
	if readable.ID == ids.NoSnapshot {
		return nil, nil
	}
	files, err := t.lake.Files(ctx, readable.ID, t.Definition().Schema())
	for _, f := range files {
		listed = append(listed, api.File{Path: f.Path, Bucket: f.Bucket, Rows: f.Rows, Deleted: f.Deletes.Rows, Bytes: f.Bytes})
	}
	return slices.SortedFunc(slices.Values(listed), func(a, b api.File) int {
		return cmp.Or(cmp.Compare(a.Bucket, b.Bucket), cmp.Compare(a.Path, b.Path))
	}), err
}

// Snapshots lists the lake table's retained snapshots, oldest first.
func (t *Table) Snapshots(ctx context.Context) (listed []api.Snapshot, _ error) {
	snapshots, err := t.lake.Snapshots(ctx)
	for _, s := range snapshots {
		one := api.Snapshot{
			ID: int64(s.ID), ParentID: int64(s.Parent), Time: s.Time.UTC(), Operation: s.Operation,
			ByTarn: s.Properties[snapshot.ManifestProperty] != "", Readable: s.ID == t.Readable(),
		}
		if len(s.Properties) > 0 {
			one.Summary = maps.Clone(s.Properties)
		}
		listed = append(listed, one)
	}
	return listed, err
}
