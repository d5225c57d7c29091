package engine

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// tiny makes a few hundred rows spill to disk and take many batches.
var tiny = Limits{SpoolBytes: 500, LoadBatchBytes: 400, LoadRoundBytes: 1000, SegmentBytes: 2000}

func inBatches(columns []string, size int, rows []string) array.RecordReader {
	var batches []arrow.RecordBatch
	for some := range slices.Chunk(rows, size) {
		batches = append(batches, textBatch(columns, some...))
	}
	return readerOf(batches...)
}

func TestLoadCountsRowsAndRepeatedKeys(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "id long, v string", api.TableSpec{Buckets: 2}, tiny)
	f.upsert("1 a", "2 old")
	rows := append(numbered(1, 300, "%d a"), "1 a", "7 b", "7 c")
	result := must(f.Load(ctx, inBatches(f.columns(), 10, rows), api.LoadRequest{LoadOptions: api.LoadOptions{Progress: func(applied, _ int64) {
		// The round runs beside the load, so give it the time that a long load would.
		for waits := 5000; applied > 200 && f.Readable() == ids.NoSnapshot && waits > 0; waits-- {
			time.Sleep(time.Millisecond)
		}
	}}}))
	wantEqual(t, "the result", result.LoadResult, api.LoadResult{WriteResult: api.WriteResult{Inserted: 298, Updated: 3, Unchanged: 2}, RepeatedKeys: 2})
	rows[6] = "7 c"
	f.expect(rows[:300]...)
	f.expectLake(rows[:300]...)
	if snapshots := len(must(f.Lake.Snapshots(ctx))); snapshots < 2 {
		t.Errorf("a long load made %d snapshots, so it did not tier as it went", snapshots)
	}
}

func TestLoadWithABadLastRowWritesNothing(t *testing.T) {
	t.Parallel()
	f := newCounter(t, 2, tiny)
	_, err := f.Load(ctx, inBatches(f.columns(), 10, append(numbered(1, 300, "%d 1"), "301 1.5")), api.LoadRequest{})
	wantError(t, err, errs.ErrInvalid, "row 301", `"n"`, "1.5")
	f.expect()
}

func TestOverflowAnywhereInAnInputWritesNothing(t *testing.T) {
	t.Parallel()
	f := newCounter(t, 3, tiny)
	f.upsert("5 2000000000")
	rows := slices.Concat([]string{"5 100000000"}, numbered(6, 300, "%d 1"), []string{"5 100000000"})
	_, err := f.Load(ctx, inBatches(f.columns(), 10, rows), api.LoadRequest{})
	wantError(t, err, errs.ErrInvalid, "key (5)", `"n"`, "overflows an int")
	_, err = f.try(api.Upsert, "id n", rows...)
	wantError(t, err, errs.ErrInvalid, "overflows")
	f.expect("5 2000000000")

	rows[0], rows[len(rows)-1] = "5 -2000000000", "5 2000000001"
	must(f.Load(ctx, inBatches(f.columns(), 10, rows), api.LoadRequest{}))
	f.expect(append(numbered(6, 300, "%d 1"), "5 2000000001")...)
}

func TestInterruptedLoadResumes(t *testing.T) {
	t.Parallel()
	rows := slices.Concat(numbered(1, 100, "%d 1"), numbered(1, 100, "%d 2"))
	for syncs := range int64(12) {
		f := newCounter(t, 2, tiny)
		var seen atomic.Int64
		f.watch(func(op errorfs.Op) error {
			if syncsChangelog(op) && seen.Add(1) > syncs {
				return errInjected
			}
			return nil
		})
		first, err := f.Load(ctx, inBatches(f.columns(), 10, rows), api.LoadRequest{})
		if wantError(t, err, errInjected); first.Rows() > 0 {
			wantError(t, err, nil, "of the 200 rows were applied")
		}
		wantEqual(t, "taken for bad input", errors.Is(err, errs.ErrInvalid), false)
		f.crash()
		second := must(f.Load(ctx, inBatches(f.columns(), 7, rows), api.LoadRequest{}))
		if second.Replayed < first.Rows() {
			t.Errorf("the first try applied %d rows, and the second skipped %d", first.Rows(), second.Replayed)
		}
		f.expect(numbered(1, 100, "%d 3")...)

		// Once it has finished, the same input is a new write.
		f.crash()
		must(f.Load(ctx, inBatches(f.columns(), 10, rows), api.LoadRequest{LoadOptions: api.LoadOptions{NoTier: true}}))
		f.expect(numbered(1, 100, "%d 6")...)
	}
}

func TestLoadTiersToStayUnderMaxUntiered(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "id long, v string", api.TableSpec{Options: map[string]string{"changelog.max-untiered": "500"}}, Limits{LoadBatchBytes: 400})
	must(f.Load(ctx, inBatches(f.columns(), 10, numbered(1, 200, "%d a")), api.LoadRequest{}))
	f.expectLake(numbered(1, 200, "%d a")...)
}

func TestEvolveAddsColumnsOnlyForValidInput(t *testing.T) {
	t.Parallel()
	f := tiered(t, 1)
	wider := []string{"w", "id", "v"}
	_, err := f.Load(ctx, readerOf(textBatch(wider, "x 2 b")), api.LoadRequest{})
	wantError(t, err, errs.ErrInvalid, `"w"`)
	_, err = f.Load(ctx, readerOf(textBatch(wider, "x 2.5 b")), api.LoadRequest{LoadOptions: api.LoadOptions{Evolve: true}})
	wantError(t, err, errs.ErrInvalid, "2.5")
	f.expect("1 a")
	must(f.Load(ctx, readerOf(textBatch(wider, "x 2 b")), api.LoadRequest{LoadOptions: api.LoadOptions{Evolve: true}}))
	f.expectAlways("1 a null", "2 b x")
}

func TestDeleteWhere(t *testing.T) {
	t.Parallel()
	f := tiered(t, 4)
	f.upsert("2 b", "5 a")
	wantEqual(t, "deleted", must(f.DeleteWhere(ctx, "v = 'a' AND id > 1", api.LoadOptions{})).Deleted, 3)
	f.expect("1 a", "2 b")
	f.expectLake("1 a", "2 b")
}

// interrupt stops a load after some of its rows.
func (f *fixture) interrupt(rows []string) {
	f.Helper()
	stopped, stop := context.WithCancel(ctx)
	result, err := f.Load(stopped, inBatches(f.columns(), 10, rows), api.LoadRequest{LoadOptions: api.LoadOptions{NoTier: true, Progress: func(int64, int64) { stop() }}})
	wantError(f, err, context.Canceled)
	wantEqual(f, "some rows were applied, and not all", result.Rows() > 0 && result.Rows() < int64(len(rows)), true)
}

func TestLoadStartsAfreshIfItsRowsMayBeGone(t *testing.T) {
	t.Parallel()
	rows := numbered(1, 300, "%d 1")
	for name, history := range map[string]func(*testing.T) *fixture{
		"deleted": func(t *testing.T) *fixture {
			f := newFixture(t, "id long, n int", api.TableSpec{Buckets: 2}, tiny)
			f.interrupt(rows)
			f.remove("1")
			return f
		},
		"truncated": func(t *testing.T) *fixture {
			f := newCounter(t, 2, tiny)
			f.interrupt(rows)
			must(f.Truncate(ctx))
			return f
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := history(t)
			f.crash()
			must(f.Load(ctx, inBatches(f.columns(), 10, rows), api.LoadRequest{}))
			f.expect(rows...)
		})
	}
}

func TestSumsResumeAcrossOtherWritesAndSchemaChanges(t *testing.T) {
	t.Parallel()
	f, rows := newCounter(t, 2, tiny), numbered(1, 300, "%d 1")
	f.interrupt(rows)
	f.upsert("300 2147483647")
	_, err := f.Load(ctx, inBatches(f.columns(), 10, rows), api.LoadRequest{})
	wantError(t, err, nil, "overflows", "rows were applied")
	f.same("rows past the interruption", f.scan(api.Query{Where: "id = 299"}))

	f.alter(catalog.WidenColumn("n", schema.Type{Kind: schema.Long}))
	f.alter(catalog.RenameColumn("n", "total"))
	must(f.Load(ctx, inBatches(f.columns(), 10, rows), api.LoadRequest{}))
	f.expect(append(rows[:299], "300 2147483648")...)
}

func TestOneShotLoadIsResumableUntilClose(t *testing.T) {
	t.Parallel()
	f := newCounter(t, 1)
	f.config.FinishLoadsAtClose = true
	f.reopen()
	load := func() { must(f.Load(ctx, inBatches(f.columns(), 1, []string{"1 1"}), api.LoadRequest{})) }
	load()
	f.crash()
	load()
	f.expect("1 1")
	f.reopen()
	load()
	load()
	f.expect("1 3")
}

func TestFirstOwnerLearnsThatItsLoadWasTakenOver(t *testing.T) {
	t.Parallel()
	f := newCounter(t, 1)
	load := func(id uint64) string {
		return must(f.Load(ctx, inBatches(f.columns(), 1, []string{"1 1"}), api.LoadRequest{ID: id})).Receipt
	}
	first := load(1)
	f.crash()
	second := load(2)
	for range 2 {
		wantEqual(t, "the second is superseded", must(f.Loads.FinishLoad(second)), false)
		wantEqual(t, "the first is superseded", must(f.Loads.FinishLoad(first)), true)
		f.crash()
	}
	// Even under its old id, the first is now a write of its own.
	wantEqual(t, "its next try is superseded", must(f.Loads.FinishLoad(load(1))), false)
	f.expect("1 2")
}
