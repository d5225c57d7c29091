package engine

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/tablet"
)

// masks describes bucket 0's reply, calling the planned files 0, 1 and so on.
func (f *fixture) masks(snapshot ids.SnapshotID, planned ...string) string {
	masks := must(f.GetLakeDvSnapshot(ctx, snapshot, 0, planned, tablet.Now))
	described := fmt.Sprintf("[%d,%d) log %v", masks.Start, masks.End, masks.Log.RowIDs())
	for i, path := range planned {
		if positions := masks.Lake[path]; positions != nil {
			described += fmt.Sprintf(" file %d %v", i, positions.ToArray())
			delete(masks.Lake, path)
		}
	}
	expect.Equal(f, "masks of files that were not planned", len(masks.Lake), 0)
	return described
}

func (f *fixture) fileStartingAt(id int64) string {
	for _, file := range f.dataFiles() {
		if file.Stats[1].Min == schema.Value(id) {
			return file.Path
		}
	}
	panic("no such file")
}

// filesOpened counts the files with this suffix that do opens.
func (f *fixture) filesOpened(suffix string, do func()) int {
	var mu sync.Mutex
	opened := map[string]bool{}
	f.watch(func(op errorfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		if strings.HasSuffix(op.Path, suffix) {
			opened[op.Path] = true
		}
		return nil
	})
	defer f.watch(nil)
	do()
	return len(opened)
}

func TestR5MasksAreForPlannedFilesOnly(t *testing.T) {
	t.Parallel()
	f := tiered(t, 3)
	f.upsert("13 a", "12 a", "11 a")
	f.tier()
	f.upsert("2 b", "2 c")
	f.remove("13")
	low, high := f.fileStartingAt(1), f.fileStartingAt(11)
	expect.Equal(t, "both files", f.masks(f.Readable(), low, high), "[6,11) log [7] file 0 [1] file 1 [2]")
	expect.Equal(t, "one file", f.masks(f.Readable(), high), "[6,11) log [7] file 0 [2]")
	expect.Equal(t, "no file", f.masks(f.Readable()), "[6,11) log [7]")
	_, err := f.GetLakeDvSnapshot(ctx, f.Readable(), 0, []string{"other"}, tablet.Now)
	wantError(t, err, errs.ErrInvalid, "other")
}

func TestR6CountReadsNoDataFile(t *testing.T) {
	t.Parallel()
	f := tiered(t, 5)
	f.remove("1")
	f.tier()
	f.upsert("2 b", "6 b", "6 c")
	expect.Equal(t, "data files read", f.filesOpened(".parquet", func() {
		expect.Equal(t, "the count", must(f.Count(ctx, api.Query{})), 5)
	}), 0)
}

// spoil damages one column of one row group of the table's only file.
func (f *fixture) spoil(group, column int) (path string) {
	path = must(f.Files(ctx))[0].Path
	chunk := must(must(file.NewParquetReader(bytes.NewReader(f.readFile(path)))).MetaData().RowGroup(group).ColumnChunk(column))
	f.flipBit(path, int(chunk.DataPageOffset())+5)
	return path
}

func TestR6KeyColumnIsReadOnlyWhenAskedFor(t *testing.T) {
	t.Parallel()
	f := tiered(t, 3)
	f.upsert("2 b")
	path := f.spoil(0, 0)
	f.same("the other column", f.scan(api.Query{Columns: []string{"v"}}), "a", "a", "b")
	_, err := f.tryScan(api.Query{})
	wantError(t, err, errs.ErrCorrupt, path)
}

func TestR7ScanOutlivesSwitches(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "id long, v string", api.TableSpec{}, Limits{SortBytes: 1})
	f.upsert(numbered(1, 30, "%d a")...)
	f.tier()
	leased, rows := f.Readable(), must(f.Scan(ctx, api.Query{}))
	for _, value := range []string{"%d b", "%d c"} {
		f.upsert(numbered(1, 30, value)...)
		f.tier()
	}
	pinned := f.icebergTable().SnapshotByName(fmt.Sprint("tarn-pin-", leased))
	expect.Equal(t, "the leased snapshot has a tag (R12)", pinned != nil, true)
	f.same("the scan", must(drain(rows, nil)), numbered(1, 30, "%d a")...)
}

func TestR7OldSnapshotIsServedAtTheCurrentOffset(t *testing.T) {
	t.Parallel()
	f := tiered(t, 3)
	old, path := f.Readable(), f.fileStartingAt(1)
	f.upsert("1 b", "2 b", "3 b")
	f.tier()
	f.remove("3")
	const want = "[3,10) log [8] file 0 [0 1 2]"
	expect.Equal(t, "after a switch", f.masks(old, path), want)
	f.crash()
	expect.Equal(t, "after a restart", f.masks(old, path), want)
	_, err := f.GetLakeDvSnapshot(ctx, 12345, 0, nil, tablet.Now)
	wantError(t, err, errs.ErrRetry)
}

func TestFilterSkipsBucketsAndFiles(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{Buckets: 4})
	for _, hundred := range []int{0, 100} {
		f.upsert(numbered(hundred+1, hundred+100, "%d a")...)
		f.tier()
	}
	f.upsert("150 b")
	f.reopen()
	scan := func() { f.same("one key", f.scan(api.Query{Where: "id = 150"}), "150 b") }
	expect.Equal(t, "changelogs opened", f.filesOpened("0000000000.log", scan), 1)
	expect.Equal(t, "data files opened", f.filesOpened(".parquet", scan), 1)
}

func TestFilterSkipsRowGroups(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{Options: map[string]string{"parquet.row-group-rows": "10"}})
	f.upsert(numbered(1, 30, "%d a")...)
	f.tier()
	f.remove("22")
	f.spoil(0, 0)
	f.same("the last group", f.scan(api.Query{Where: "id BETWEEN 21 AND 23", RowID: true}), "21 a 20", "23 a 22")
}

func TestFilterDoesNotBringBackAReplacedRow(t *testing.T) {
	t.Parallel()
	f := tiered(t, 2)
	f.upsert("1 b")
	f.same("the old value", f.scan(api.Query{Where: "v = 'a'", Columns: []string{"id"}}), "2")
}

func TestLimit(t *testing.T) {
	t.Parallel()
	f := tiered(t, 5)
	f.upsert("6 a", "7 a")
	for limit := range int64(9) {
		expect.Equal(t, "rows", int64(len(must(drain(f.Scan(ctx, api.Query{Limit: cmp.Or(limit, api.NoRows)}))))), min(limit, 7))
		expect.Equal(t, "the count", must(f.Count(ctx, api.Query{Limit: cmp.Or(limit, api.NoRows)})), min(limit, 7))
	}
}

func TestR10RowIDIsVirtual(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	f.upsert("9 a", "1 a", "5 a")
	f.tier()
	f.upsert("1 b")
	withIDs := api.Query{RowID: true}
	f.same("with RowIds", f.scan(withIDs), "9 a 0", "5 a 2", "1 b 4")
	f.expectAlways("9 a", "5 a", "1 b")
	f.same("after a round", f.scan(withIDs), "9 a 0", "5 a 2", "1 b 4")
	for _, dataFile := range f.dataFiles() {
		expect.Equal(t, "columns in Parquet", must(file.NewParquetReader(bytes.NewReader(f.readFile(dataFile.Path)))).MetaData().Schema.NumColumns(), 2)
	}
}

func TestR10UserColumnNamedRowIDAndSchemaChanges(t *testing.T) {
	t.Parallel()
	f := tiered(t, 2)
	f.alter(catalog.RenameColumn("v", "__rowid"))
	f.alter(addColumn("w int default 7"))
	f.expectAlways("1 a 7", "2 a 7")
	rows := must(f.Scan(ctx, api.Query{RowID: true, Where: "__rowid = 'a'"}))
	expect.Equal(t, "the virtual column", rows.Schema().Field(3).Name, "___rowid")
	f.same("with RowIds", must(drain(rows, nil)), "1 a 7 0", "2 a 7 1")
}

func TestMissingDataFileIsNotADelete(t *testing.T) {
	t.Parallel()
	f := tiered(t, 2)
	path := f.fileStartingAt(1)
	check(f.Shared.Store.Delete(ctx, must(f.Shared.Store.Key(path))))
	_, err := f.tryScan(api.Query{})
	wantError(t, err, errs.ErrCorrupt, path)
}

func TestPrefixIsALastValueCache(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "sensor int, metric string, value double", api.TableSpec{Key: []string{"sensor", "metric"}, Buckets: 3})
	f.upsert("-1 t 1", "1 t 1", "1 rh 2", "2 t 3", "1 t 4", "1 gone 5")
	f.remove("1 gone")
	f.crash()
	expect.Equal(t, "in key order", strings.Join(must(drain(f.GetPrefix(ctx, []any{1}))), ", "), "1 rh 2, 1 t 4")
	f.same("the whole key", must(drain(f.GetPrefix(ctx, []any{-1, "t"}))), "-1 t 1")
	f.same("an absent prefix", must(drain(f.GetPrefix(ctx, []any{0}))))
	_, err := f.GetPrefix(ctx, []any{1, "t", 3})
	wantError(t, err, errs.ErrInvalid, "got 3")
}
