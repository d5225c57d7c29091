// Package introspect says what state a table is in, and where its rows and bytes lie. It changes nothing.
package introspect

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"

	"github.com/tarn-db/tarn/engine/maintain"
	"github.com/tarn-db/tarn/engine/read"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/snapshot"
	"github.com/tarn-db/tarn/snapshot/retention"
)

// Inspector is safe for concurrent use.
type Inspector struct {
	table      *table.Table
	reader     *read.Reader
	maintainer *maintain.Maintainer
}

// New does no I/O.
func New(t *table.Table, reader *read.Reader, maintainer *maintain.Maintainer) *Inspector {
	return &Inspector{t, reader, maintainer}
}

// Status opens every tablet.
func (in *Inspector) Status(ctx context.Context) (status api.Status, err error) {
	ctx, term, leave, err := in.table.Lead(ctx)
	if err != nil {
		return api.Status{}, err
	}
	defer leave(&err)
	// Counting also brings each tablet's index up to the readable snapshot.
	if status.Rows, err = in.reader.Count(ctx, api.Query{}); err != nil {
		return api.Status{}, err
	}
	head, err := in.table.Lake.Head(ctx)
	if err != nil {
		return api.Status{}, err
	}
	status.SnapshotID, status.Epoch = int64(in.table.Readable()), in.table.Snapshot.Leases.Epoch()
	status.Tiering, status.TieringReason = in.maintainer.TieringState(in.table.Snapshot.Adopter.Blocked(ctx, term))
	status.Compaction, status.CompactionReason = in.maintainer.CompactionState(ctx, status.Tiering)
	status.GCFailure = in.maintainer.GCFailure()
	status.LakeLocation, status.MetadataLocation = in.table.Lake.Location(), head.MetadataLocation
	tablets, err := term.TabletStates(ctx, true)
	if err != nil {
		return api.Status{}, err
	}
	for _, s := range tablets {
		status.Tablets = append(status.Tablets, s.TabletStatus)
		status.RowPosEntries += s.IndexEntries
	}
	status.RowPosSSTs, err = in.table.Snapshot.Storage.SSTs().Count(ctx)
	return status, err
}

// Files lists the readable snapshot's data files, by bucket and path.
func (in *Inspector) Files(ctx context.Context) (listed []api.File, _ error) {
	readable, release := in.table.Snapshot.Leases.Lease()
	defer release()
	if readable.ID == ids.NoSnapshot {
		return nil, nil
	}
	files, err := in.table.Lake.Files(ctx, readable.ID, in.table.Definition().Schema())
	for _, f := range files {
		listed = append(listed, api.File{Path: f.Path, Bucket: f.Bucket, Rows: f.Rows, Deleted: f.Deletes.Rows, Bytes: f.Bytes})
	}
	return slices.SortedFunc(slices.Values(listed), func(a, b api.File) int {
		return cmp.Or(cmp.Compare(a.Bucket, b.Bucket), cmp.Compare(a.Path, b.Path))
	}), err
}

// Snapshots lists the lake table's retained snapshots, oldest first.
func (in *Inspector) Snapshots(ctx context.Context) (listed []api.Snapshot, _ error) {
	snapshots, err := in.table.Lake.Snapshots(ctx)
	for _, s := range snapshots {
		one := api.Snapshot{
			ID: int64(s.ID), ParentID: int64(s.Parent), Time: s.Time.UTC(), Operation: s.Operation,
			ByTarn: s.Properties[snapshot.ManifestProperty] != "", Readable: s.ID == in.table.Readable(),
		}
		if len(s.Properties) > 0 {
			one.Summary = maps.Clone(s.Properties)
		}
		listed = append(listed, one)
	}
	return listed, err
}

// Storage says where a table's bytes are: live, masked, Tarn's own, kept by a rule of retention, or collectable.
func (in *Inspector) Storage(ctx context.Context) (usage []api.Usage, err error) {
	ctx, term, leave, err := in.table.Lead(ctx)
	if err != nil {
		return nil, err
	}
	defer leave(&err)
	plan, err := in.maintainer.Survey(ctx, term, in.maintainer.Policy(nil, true))
	if err != nil {
		return nil, err
	}
	files, err := in.Files(ctx)
	if err != nil {
		return nil, err
	}
	var data, masked, state, checkpoints, metadata int64
	for _, f := range files {
		data += f.Bytes
		masked += int64(math.Round(float64(f.Bytes) * float64(f.Deleted) / float64(max(f.Rows, 1))))
	}
	byRule := map[retention.Rule]int64{}
	for _, v := range plan.All() {
		if v.Keep != retention.Readable && v.Keep != retention.Current {
			byRule[v.Keep] += v.Bytes
		} else if v.Kind == "stream" {
			byRule[retention.SnapshotRetention] += v.Bytes
		} else if v.Kind != "data" {
			metadata += v.Bytes
		} else if v.Keep == retention.Current {
			byRule[retention.Pending] += v.Bytes
		}
	}
	for bucket := range in.table.Buckets() {
		held, err := term.At(bucket).ListFiles(ctx, false)
		if err != nil {
			return nil, err
		}
		stored, err := in.table.Shared.Store.List(ctx, in.table.Checkpoints(bucket).Dir)
		if err != nil {
			return nil, err
		}
		for _, e := range stored {
			checkpoints += e.Bytes
		}
		state += held.TreeBytes + held.RowBytes
	}
	add := func(reason retention.Rule, bytes int64) {
		usage = append(usage, api.Usage{Reason: string(reason), Bytes: bytes, Meaning: reason.Meaning(), FreedBy: reason.FreedBy()})
	}
	add("live", data-masked)
	add("masked", masked)
	add("metadata", metadata)
	add("state", state)
	add("checkpoint", checkpoints)
	for _, rule := range []retention.Rule{retention.SnapshotRetention, retention.ChangelogRetention, retention.Grace, retention.ForeignGrace, ""} {
		byRule[rule] += 0
	}
	for _, rule := range slices.SortedFunc(maps.Keys(byRule), retention.Compare) {
		add(cmp.Or(rule, "collectable"), byRule[rule])
	}
	return usage, nil
}
