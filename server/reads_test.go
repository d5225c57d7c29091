package server_test

import (
	"context"
	"io"
	"maps"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"golang.org/x/sync/errgroup"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/server"
)

func TestSplitsGiveEachRowOnce(t *testing.T) {
	r := newRig(t, server.Config{})
	table := r.create(tarn.TableSpec{Buckets: 3})
	readers := []*tarn.Table{r.open(), r.open(tarn.WithScansViaServer())}
	r.put(table, 0, 100, 1)
	r.tier(table)
	r.put(table, 80, 120, 2)
	r.tier(table)
	r.ok(table.AddColumn(r.ctx, tarn.Column{Name: "w", Type: "long", Default: new("7")}))
	r.put(table, 110, 130, 3)
	r.put(table, 125, 140, 4)
	r.done(table.Delete(r.ctx, pairBatch(10, 20, 0)))

	type planned struct {
		query  tarn.Query
		splits [][]byte
		want   map[int64]int64
	}
	var plans []planned
	for _, c := range []struct {
		query tarn.Query
		rows  int
	}{
		{tarn.Query{Columns: []string{"id", "v"}}, 130},
		{tarn.Query{Columns: []string{"id", "w"}, Where: "v >= 2 AND id < 128"}, 48},
		{tarn.Query{Columns: []string{"id"}, Where: "w = 7", RowID: true}, 130},
		{tarn.Query{Columns: []string{"id", "v"}, LakeOnly: true}, 120},
		{tarn.Query{Columns: []string{"id"}, Where: "id = 15"}, 0},
	} {
		want, err := readPairs(readers[1].Scan(r.ctx, c.query))
		if r.ok(err); len(want) != c.rows {
			t.Fatalf("%+v gives %d rows, want %d", c.query, len(want), c.rows)
		}
		plan, err := table.Plan(r.ctx, c.query)
		r.ok(err)
		defer plan.Close()
		splits, err := plan.Splits(4)
		r.ok(err)
		plans = append(plans, planned{c.query, splits, want})
	}

	r.ok(table.RenameColumn(r.ctx, "v", "renamed"))
	r.ok(table.DropColumn(r.ctx, "w"))
	r.done(table.Truncate(r.ctx))
	r.tier(table)
	r.restart()
	for _, plan := range plans {
		for i, reader := range readers {
			got, rows := map[int64]int64{}, 0
			for _, split := range plan.splits {
				part, err := readPairs(reader.ReadSplit(r.ctx, split))
				r.ok(err)
				maps.Copy(got, part)
				rows += len(part)
			}
			if rows != len(plan.want) || !maps.Equal(got, plan.want) {
				t.Errorf("reader %d, %+v: got %d rows, %v, want %v", i, plan.query, rows, got, plan.want)
			}
		}
	}
	for _, reader := range readers {
		for _, damaged := range [][]byte{nil, plans[0].splits[0][:40]} {
			_, err := reader.ReadSplit(r.ctx, damaged)
			r.wantClass(err, tarn.ErrInvalid)
		}
	}
}

func TestDirectScanGoesOnAfterADrop(t *testing.T) {
	const rows = 30_000
	r := newRig(t, server.Config{})
	table := r.create(tarn.TableSpec{})
	for from := int64(0); from < rows; from += rows / 10 {
		r.put(table, from, from+rows/10, 1)
	}
	r.relay.toClient.Store(rows * 12)
	r.wantRows(table, pairMap(0, rows, 1))
	if r.relay.toClient.Load() != 0 {
		t.Error("the connection did not break")
	}
}

func TestDirectScanWritesNothing(t *testing.T) {
	r := newRig(t, server.Config{})
	table := r.create(tarn.TableSpec{})
	r.put(table, 0, 3, 1)
	r.tier(table)
	state, err := table.Status(r.ctx)
	r.ok(err)
	// The hint lags like this in the middle of every commit.
	hint := filepath.Join(filepath.Dir(store.WithoutScheme(state.MetadataLocation)), "version-hint.text")
	r.ok(os.WriteFile(hint, []byte("1"), 0o600))
	r.wantRows(table, pairMap(0, 3, 1))
	if got, err := os.ReadFile(hint); err != nil || string(got) != "1" {
		t.Errorf("the reader left the hint as %q, %v", got, err)
	}
}

func TestSubscriberGetsEachRecordOnce(t *testing.T) {
	r := newRig(t, server.Config{})
	table, subscriber := r.create(tarn.TableSpec{}), r.open()
	const offsetColumn, from = 2, 3
	var next atomic.Int64
	next.Store(from)
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	subscribed, ctx := errgroup.WithContext(ctx)
	subscribed.Go(func() error {
		return subscriber.Subscribe(ctx, 0, from, func(changes arrow.RecordBatch) error {
			for _, offset := range longsOf(changes, offsetColumn) {
				if want := next.Add(1) - 1; offset != want {
					t.Errorf("got offset %d, want %d", offset, want)
				}
			}
			return nil
		})
	})
	var records int64
	for _, fault := range []func(){
		func() {}, r.relay.drop, r.restart,
		func() { r.ok(table.AddColumn(r.ctx, tarn.Column{Name: "w", Type: "string"})) },
		func() { r.relay.toClient.Store(900) },
		func() { r.tier(table) }, r.restart,
	} {
		fault()
		r.put(table, records, records+100, 1)
		records += 100
		r.await("the records", func() bool { return next.Load() >= records || ctx.Err() != nil })
	}
	cancel()
	r.wantClass(subscribed.Wait(), context.Canceled)
	if next.Load() != records {
		t.Errorf("the subscriber reached offset %d, want %d", next.Load(), records)
	}
	r.wantClass(subscriber.Subscribe(r.ctx, 0, 0, func(arrow.RecordBatch) error { return io.EOF }), io.EOF)
}

func TestSystemTablesCanBeFiltered(t *testing.T) {
	r := newRig(t, server.Config{})
	table, db := r.create(tarn.TableSpec{Buckets: 2}), r.connect()
	r.put(table, 0, 50, 1)
	r.tier(table)
	r.put(table, 0, 1, 2)
	snapshot := r.tier(table)
	r.put(table, 1, 2, 2)
	for _, c := range []struct {
		name, where string
		want        int64
	}{
		{"t$files", "", 3}, {"t$files", "deleted = 1", 1}, {"t$files", "rows > 1000", 0},
		{"t$snapshots", "by_tarn", 2}, {"t$tablets", "", 2}, {"t$tablets", "visible > tiered", 1},
	} {
		if got, err := db.Count(r.ctx, c.name, tarn.Query{Where: c.where}); err != nil || got != c.want {
			t.Errorf("%s where %q: got %d, %v, want %d", c.name, c.where, got, err, c.want)
		}
	}
	got, err := readPairs(db.Scan(r.ctx, "t$snapshots", tarn.Query{Columns: []string{"snapshot_id"}, Where: "readable"}))
	if r.ok(err); !maps.Equal(got, map[int64]int64{snapshot: snapshot}) {
		t.Errorf("the readable snapshots are %v, want %d", got, snapshot)
	}
	_, err = db.Scan(r.ctx, "t$nothing", tarn.Query{})
	r.wantClass(err, tarn.ErrInvalid)
	_, err = db.Scan(r.ctx, "absent$files", tarn.Query{})
	r.wantClass(err, tarn.ErrNotFound)
}
