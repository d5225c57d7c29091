package server_test

import (
	"maps"
	"testing"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/testing/servertest"
	"github.com/tarn-db/tarn/server"
)

func TestSystemTablesCanBeFiltered(t *testing.T) {
	t.Parallel()
	r := newRig(t, server.Config{})
	table, db := r.Create(tarn.TableSpec{Buckets: 2}), r.Connect()
	r.Put(table, 0, 50, 1)
	r.Tier(table)
	r.Put(table, 0, 1, 2)
	snapshot := r.Tier(table)
	r.Put(table, 1, 2, 2)
	for _, c := range []struct {
		name, where string
		want        int64
	}{
		{"t$files", "", 3}, {"t$files", "deleted = 1", 1}, {"t$files", "rows > 1000", 0},
		{"t$snapshots", "by_tarn", 2}, {"t$tablets", "", 2}, {"t$tablets", "visible > tiered", 1},
	} {
		if got, err := db.Count(r.Ctx, c.name, tarn.Query{Where: c.where}); err != nil || got != c.want {
			t.Errorf("%s where %q: got %d, %v, want %d", c.name, c.where, got, err, c.want)
		}
	}
	got, err := servertest.ReadPairs(db.Scan(r.Ctx, "t$snapshots", tarn.Query{Columns: []string{"snapshot_id"}, Where: "readable"}))
	if r.OK(err); !maps.Equal(got, map[int64]int64{snapshot: snapshot}) {
		t.Errorf("the readable snapshots are %v, want %d", got, snapshot)
	}
	_, err = db.Scan(r.Ctx, "t$nothing", tarn.Query{})
	r.WantClass(err, tarn.ErrInvalid)
	_, err = db.Scan(r.Ctx, "absent$files", tarn.Query{})
	r.WantClass(err, tarn.ErrNotFound)
}
