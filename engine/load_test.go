package engine

import (
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/testing/expect"
)

// tiny makes a few hundred rows spill to disk and take many batches.
var tiny = Limits{SpoolBytes: 500, LoadBatchBytes: 400, SegmentBytes: 2000}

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
	result := must(f.Load(ctx, inBatches(f.columns(), 10, rows), api.LoadRequest{}))
	expect.Equal(t, "the counts", result.WriteResult, api.WriteResult{Inserted: 298, Updated: 3, Unchanged: 2})
	expect.Equal(t, "repeated keys", result.RepeatedKeys, 2)
	rows[6] = "7 c"
	f.expect(rows[:300]...)
	f.expectLake(rows[:300]...)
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
	expect.Equal(t, "deleted", must(f.deleteWhere("v = 'a' AND id > 1", api.LoadOptions{})).Deleted, 3)
	f.expect("1 a", "2 b")
	f.expectLake("1 a", "2 b")
}
