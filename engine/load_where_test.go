package engine

import (
	"io"
	"slices"
	"testing"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/testing/expect"
)

func (f *fixture) updateWhere(where, column, value string) api.LoadResult {
	return must(f.Load(ctx, readerOf(textBatch([]string{column}, value)), api.LoadRequest{Update: true, Where: where}))
}

func TestARowWrittenAfterItMatchedIsLeftAlone(t *testing.T) {
	t.Parallel()
	for _, deletes := range []bool{false, true} {
		f := newFixture(t, "id long, v string", api.TableSpec{}, tiny)
		f.upsert(numbered(1, 50, "%d old")...)
		f.tier()
		f.upsert(numbered(51, 100, "%d old")...)
		request := api.TableWrite{Table: "t", LoadRequest: api.LoadRequest{Update: true, Where: "v = 'old'"}, Rows: readerOf(textBatch([]string{"v"}, "new"))}
		counts, want := api.WriteResult{Updated: 97, Unchanged: 3}, slices.Concat(numbered(1, 48, "%d new"), numbered(50, 98, "%d new"))
		if deletes {
			request.Update, request.Delete, request.Rows = false, true, nil
			counts, want = api.WriteResult{Deleted: 97, Unchanged: 3}, nil
		}
		sent := false
		result := must(f.engine.Transact(ctx, api.TransactionRequest{}, func() (api.TableWrite, error) {
			if !sent {
				sent = true
				return request, nil
			}
			// The rows have matched, and no tablet has been taken yet.
			f.upsert("49 theirs", "99 theirs")
			f.remove("100")
			return api.TableWrite{}, io.EOF
		}))
		expect.Equal(t, "the counts", result.WriteResult, counts)
		f.expectAlways(append(want, "49 theirs", "99 theirs")...)
	}
}

func TestAFilterIsRefusedWhereItWouldBeIgnored(t *testing.T) {
	t.Parallel()
	f := tiered(t, 2)
	_, err := f.Table.Load(ctx, nil, api.LoadRequest{Truncate: true, Where: "id = 1"})
	wantError(t, err, errs.ErrInvalid, "only an update or a delete takes a filter")
	_, err = f.Load(ctx, readerOf(textBatch(f.columns(), "2 b")), api.LoadRequest{Where: "id = 1"})
	wantError(t, err, errs.ErrInvalid, "only an update or a delete takes a filter")
	f.expect("1 a", "2 a")
}

func TestUpdateAndDeleteMissingPassEveryMergeEngineBy(t *testing.T) {
	t.Parallel()
	for _, spec := range []api.TableSpec{{Merge: "first"}, {Merge: "versioned:n"}, {Merge: "aggregate", Aggregates: map[string]string{"n": "sum"}}} {
		spec.Options = map[string]string{"delete.behavior": "allow"}
		f := newFixture(t, "id long, n int not null, v string not null", spec)
		f.upsert("1 5 a", "2 5 b", "3 5 c")
		f.updateWhere("id = 1", "n", "2")
		f.updateWhere("id = 2", "v", "z")
		f.expect("1 2 a", "2 5 z", "3 5 c")
		result := must(f.Load(ctx, readerOf(textBatch(f.columns(), "1 1 a", "2 5 z")), api.LoadRequest{LoadOptions: api.LoadOptions{DeleteMissing: true}}))
		expect.Equal(t, spec.Merge, result.WriteResult, api.WriteResult{Updated: 1, Unchanged: 1, Deleted: 1})
		f.expectAlways("1 1 a", "2 5 z")
	}
}

func TestDeleteMissingAndADryRunOfItInLittleMemory(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "id long, v string", api.TableSpec{Buckets: 3}, tiny)
	f.upsert(numbered(1, 200, "%d a")...)
	f.tier()
	f.upsert(numbered(201, 300, "%d a")...)
	export := slices.Concat(numbered(51, 250, "%d a"), []string{"251 b", "400 a"})
	load := func(rows []string, options api.LoadRequest) (api.LoadResult, error) {
		options.DeleteMissing = true
		return f.Load(ctx, inBatches(f.columns(), 10, rows), options)
	}
	_, err := load(export[:149], api.LoadRequest{})
	wantError(t, err, errs.ErrInvalid, "lacks 151 of the table's 300 keys")
	want := api.WriteResult{Inserted: 1, Updated: 1, Deleted: 99, Unchanged: 200}
	expect.Equal(t, "the dry run", must(load(export, api.LoadRequest{LoadOptions: api.LoadOptions{DryRun: true}})).WriteResult, want)
	expect.Equal(t, "records", len(f.changes()), 300)
	expect.Equal(t, "the counts", must(load(export, api.LoadRequest{})).WriteResult, want)
	expect.Equal(t, "records", len(f.changes()), 300+1+2+99)
	f.expectAlways(export...)
}

func TestRefusedRowsAreNamedAndCanBeSkipped(t *testing.T) {
	t.Parallel()
	f := newCounter(t, 3, tiny)
	f.upsert("5 2147483600")
	rows := slices.Concat(numbered(6, 100, "%d 1"), []string{"5 40", "5 40", "5 7", "5 1"})
	var refused []int64
	options := api.LoadRequest{LoadOptions: api.LoadOptions{Refused: func(row int64, _ error) { refused = append(refused, row) }}}
	_, err := f.Load(ctx, inBatches(f.columns(), 10, rows), options)
	wantError(t, err, errs.ErrInvalid, "row 97, key (5)")
	options.SkipRefused = true
	expect.Equal(t, "the counts", must(f.Load(ctx, inBatches(f.columns(), 10, rows), options)).WriteResult, api.WriteResult{Inserted: 95, Updated: 2})
	expect.Equal(t, "the refused rows", slices.Equal(refused, []int64{96, 96, 98}), true)
	f.expect(append(numbered(6, 100, "%d 1"), "5 2147483647")...)
}
