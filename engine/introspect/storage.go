package introspect

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/snapshot/retention"
)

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
