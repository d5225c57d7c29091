package engine

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/testing/expect"
)

func TestFirstKeepsAndLogsNothing(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{Merge: "first"})
	expect.Equal(t, "counts", f.upsert("1 a", "1 b"), api.WriteResult{Inserted: 1, Unchanged: 1})
	expect.Equal(t, "counts", f.remove("1"), api.WriteResult{Ignored: 1})
	f.same("the changelog", f.changes(), "+I 0 0 0 1 a")
	_, err := f.try(api.Partial, "id", "1")
	wantError(t, err, errs.ErrInvalid, "first")
}

func TestDeleteBehavior(t *testing.T) {
	t.Parallel()
	f := tiered(t, 1)
	set := func(behavior string) { f.alter(catalog.SetOptions(map[string]string{"delete.behavior": behavior})) }
	set("error")
	f.crash()
	_, err := f.try(api.Delete, "id", "1")
	wantError(t, err, errs.ErrInvalid, "delete.behavior")
	set("ignore")
	expect.Equal(t, "counts", f.remove("1"), api.WriteResult{Ignored: 1})
	f.expect("1 a")
	set("allow")
	f.remove("1")
	f.expect()
}

func TestTombstoneHoldsOffOlderRowsUntilItExpires(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "id long, version int", api.TableSpec{Merge: "versioned:version", Options: map[string]string{"tombstone.retention": "1h"}})
	f.upsert("1 5", "2 5", "3 5")
	counts := must(f.try(api.Delete, "id version", "1 5", "2 4", "3 null", "4 9"))
	expect.Equal(t, "counts", counts, api.WriteResult{Deleted: 2, Unchanged: 2})
	f.alter(catalog.WidenColumn("version", schema.Type{Kind: schema.Long}))
	for _, interruption := range []func(){f.crash, func() { f.tier() }, f.loseState} {
		interruption()
		f.upsert("1 4", "4 8")
		f.expect("2 5")
	}
	f.upsert("3 1", "4 9")
	f.expect("2 5", "3 1", "4 9")
	f.elapsed.Store(int64(time.Hour))
	f.upsert("1 4")
	f.expect("1 4", "2 5", "3 1", "4 9")
	_, err := f.try(api.Upsert, "id version", "1 null")
	wantError(t, err, errs.ErrInvalid, `"version"`)
}

func TestPartialKeepsAbsentColumnsAndTakesNulls(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "id long, a string, b int, c string not null", api.TableSpec{Buckets: 2})
	f.upsert("1 x 1 c", "2 y 2 c")
	_, err := f.try(api.Upsert, "id a", "1 z")
	wantError(t, err, errs.ErrInvalid, `"b", "c"`, "partial")
	must(f.try(api.Partial, "id a b", "1 null _", "2 _ 9"))
	f.expect("1 null 1 c", "2 y 9 c")
	_, err = f.try(api.Partial, "id a", "1 z", "2 z", "3 z", "4 z")
	wantError(t, err, errs.ErrInvalid, "the key is new", `"c"`)
	_, err = f.try(api.Partial, "id c", "1 null")
	wantError(t, err, errs.ErrInvalid, `"c"`)
	must(f.try(api.Partial, "id c", "3 new"))
	f.expectAlways("1 null 1 c", "2 y 9 c", "3 null null new")
}

func TestSchemaChangeIsDurableAndRewritesNothing(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "id int, price decimal(5,2), x float, v string", api.TableSpec{Buckets: 2})
	f.upsert("-1 -1.50 0.5 a", "2 2.00 1.5 b")
	f.tier()
	f.upsert("3 3.00 2.5 c")
	files := f.paths("/data/lake", ".parquet")
	for column, wider := range map[string]string{"id": "long", "price": "decimal(30,2)", "x": "double"} {
		f.alter(catalog.WidenColumn(column, must(schema.ParseType(wider))))
	}
	f.alter(catalog.DropColumn("v"))
	f.alter(addColumn("v string"))
	f.alter(addColumn("n long not null default -7"))
	f.alter(catalog.RenameColumn("id", "key"))
	f.crash()
	f.same("data files", f.paths("/data/lake", ".parquet"), files...)
	expect.Equal(t, "the same row in the new types", f.upsert("-1 -1.5 0.5 null -7"), api.WriteResult{Unchanged: 1})
	f.upsert("9000000000 12345678901234567890.00 0.1 d 1")
	f.same("a filter on old files", f.scan(api.Query{Where: "key < 0 AND price < 0 AND n = -7 AND v IS NULL", Columns: []string{"key"}}), "-1")
	f.expectAlways("-1 -1.50 0.5 null -7", "2 2.00 1.5 null -7", "3 3.00 2.5 null -7", "9000000000 12345678901234567890.00 0.1 d 1")
}

func TestSchemaChangeAloneReachesTheLake(t *testing.T) {
	t.Parallel()
	f := tiered(t, 1)
	f.alter(addColumn("w string"))
	expect.Equal(t, "files added", f.tier().AddedFiles, 0)
	f.expectLake("1 a null")
}

func TestSchemaChangesAmongWritesReadsAndRounds(t *testing.T) {
	t.Parallel()
	const writes = 100
	f := newCounter(t, 2)
	var all sync.WaitGroup
	repeat := func(times int, do func(int)) {
		all.Go(func() {
			for i := range times {
				do(i)
			}
		})
	}
	repeat(writes, func(int) { must(f.try(api.Partial, "id n", "1 1", "2 1", "3 1")) })
	repeat(20, func(i int) {
		f.alter(addColumn(fmt.Sprintf("extra string default 'd%d'", i)))
		f.alter(catalog.DropColumn("extra"))
	})
	repeat(10, func(int) { f.tier() })
	repeat(50, func(int) {
		f.scan(api.Query{})
		f.changes()
		must(f.Get(ctx, []any{1}))
	})
	all.Wait()
	f.expectAlways(numbered(1, 3, "%d "+fmt.Sprint(writes))...)
}

func TestTruncateEmptiesTheTableAndItsTombstones(t *testing.T) {
	t.Parallel()
	spec := api.TableSpec{Merge: "versioned:version", Buckets: 2}
	f := newFixture(t, "id long, version int", spec)
	f.upsert(numbered(1, 10, "%d 5")...)
	f.tier()
	must(f.try(api.Delete, "id version", "1 6"))
	f.alter(catalog.SetOptions(map[string]string{"delete.behavior": "error"}))
	expect.Equal(t, "deleted", must(f.truncate()).Deleted, 9)
	f.expectAlways()
	f.upsert("1 1")
	f.loseState()
	f.expectAlways("1 1")
}

func TestDroppedTableLeavesNothingForItsSuccessor(t *testing.T) {
	t.Parallel()
	for _, interrupted := range []bool{false, true} {
		f := tiered(t, 3)
		f.watch(func(op errorfs.Op) error {
			if interrupted && op.Kind == errorfs.OpRemoveAll && strings.HasPrefix(op.Path, "/data/lake/default") {
				return errInjected
			}
			return nil
		})
		w := f.engine
		expect.Equal(t, "the drop failed", w.Drop(ctx, "t") != nil, interrupted)
		f.watch(nil)
		expect.Equal(t, "files are left", len(f.paths("/data", "")) > 0, interrupted)
		expect.Equal(t, "tables", len(must(w.List(ctx))), 0)
		_, err := w.Table(ctx, "t")
		wantError(t, err, errs.ErrNotFound)
		expect.Equal(t, "a second drop found work", w.Drop(ctx, "t") == nil, interrupted)
		f.same("files left", f.paths("/data", ""))
		f.Table = must(w.Create(ctx, "t", must(catalog.FromSpec(api.TableSpec{Schema: schema.ArrowSchema(must(schema.ParseColumns("k string"))), Key: []string{"k"}}))))
		f.upsert("only")
		f.expectAlways("only")
	}
}
