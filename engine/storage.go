package engine

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"

	"github.com/tarn-db/tarn/snapshot/retention"
)

// Usage is the bytes that one reason accounts for.
type Usage struct {
	Reason string
	Bytes  int64
}

// Storage says where a table's bytes are: live, masked, Tarn's own, kept by a rule of retention, or collectable.
func (t *Table) Storage(ctx context.Context) (_ []Usage, err error) {
	ctx, leave, err := t.enterLeading(ctx)
	if err != nil {
		return nil, err
	}
	defer leave(&err)
	plan, err := t.survey(ctx, t.policy(nil, true))
	if err != nil {
		return nil, err
	}
	files, err := t.Files(ctx)
	if err != nil {
		return nil, err
	}
	var data, masked, state, checkpoints, metadata int64
	for _, f := range files {
		data, masked = data+f.Bytes, masked+int64(math.Round(float64(f.Bytes)*float64(f.Deletes.Rows)/float64(max(f.Rows, 1))))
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
	for bucket := range t.tablets {
		held, err := ask(ctx, t, bucket, takeStock{})
		if err != nil {
			return nil, err
		}
		stored, err := t.warehouse.store.List(ctx, t.checkpoints(bucket).Dir)
		if err != nil {
			return nil, err
		}
		for _, e := range stored {
			checkpoints += e.Bytes
		}
		state += held.TreeBytes + held.RowBytes
	}
	usage := []Usage{{"live", data - masked}, {"masked", masked}, {"metadata", metadata}, {"state", state}, {"checkpoint", checkpoints}}
	for _, rule := range []retention.Rule{retention.SnapshotRetention, retention.ChangelogRetention, retention.Grace, retention.ForeignGrace, ""} {
		byRule[rule] += 0
	}
	for _, rule := range slices.SortedFunc(maps.Keys(byRule), retention.Compare) {
		usage = append(usage, Usage{cmp.Or(string(rule), "collectable"), byRule[rule]})
	}
	return usage, nil
}
