package engine

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/snapshot"
)

// compactWhile compacts fully, and runs meanwhile once the files are written.
func (f *fixture) compactWhile(meanwhile func()) (api.CompactResult, error) {
	f.afterStep = func(step snapshot.Step) error {
		if step == snapshot.Rewrite {
			f.afterStep = nil
			meanwhile()
		}
		return nil
	}
	return f.Compact(ctx, api.CompactOptions{Full: true})
}

// shape gives each file's rows and deleted rows, in order.
func (f *fixture) shape() string {
	var files []string
	for _, file := range f.dataFiles() {
		files = append(files, fmt.Sprintf("%d-%d", file.Rows, file.Deletes.Rows))
	}
	slices.Sort(files)
	return strings.Join(files, " ")
}

func (f *fixture) inFiles(rows ...string) {
	for _, r := range rows {
		f.upsert(r)
		f.tier()
	}
}

func TestRacingWritersReadTheSameAfterACompaction(t *testing.T) {
	t.Parallel()
	f := tiered(t, 2)
	var writers sync.WaitGroup
	for _, value := range []string{"1 x", "1 y"} {
		writers.Go(func() { f.inFiles(value) })
	}
	writers.Wait()
	before := f.scan(api.Query{})
	must(f.Compact(ctx, api.CompactOptions{Full: true}))
	expect.Equal(t, "files", f.shape(), "2-0")
	f.expectAlways(before...)
}

func TestR11FullCompactionLeavesNoDeletionVector(t *testing.T) {
	t.Parallel()
	f := tiered(t, 3)
	f.remove("2")
	f.tier()
	withRowIDs := f.scan(api.Query{RowID: true})
	expect.Equal(t, "inputs", must(f.Compact(ctx, api.CompactOptions{Full: true})).InputFiles, 1)
	head := must(f.Lake.Head(ctx))
	expect.Equal(t, "delete files", head.Current.Properties["total-delete-files"], "0")
	expect.Equal(t, "operation", head.Current.Operation, "replace")
	expect.Equal(t, "index entries", must(f.Status(ctx)).RowPosEntries, 2)
	f.same("rows with their RowIds", f.scan(api.Query{RowID: true}), withRowIDs...)
	expect.Equal(t, "a second compaction", must(f.Compact(ctx, api.CompactOptions{Full: true})), api.CompactResult{SnapshotID: int64(head.Current.ID)})
	f.upsert("3 b")
	f.expectAlways("1 a", "3 b")
}

func TestCompactionGivesWayToAnOutsideRewrite(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	f.inFiles("1 a", "2 a", "3 a")
	result := must(f.compactWhile(func() {
		f.outsideRewrite(nil)
		f.upsert("2 b")
	}))
	expect.Equal(t, "the second try's inputs", result.InputFiles, 2)
	expect.Equal(t, "files", f.shape(), "3-0")
	f.expectAlways("1 a", "2 b", "3 a")
}

func TestCompactionSortsSplitsAndCarriesLineage(t *testing.T) {
	t.Parallel()
	spec := api.TableSpec{Options: map[string]string{"compaction.target-file-size": "1500"}}
	f := newFixture(t, "id long, v string, w int", spec, Limits{SortBytes: 2000})
	var rows []string
	for start := range 3 {
		for id := start; id < 60; id += 3 {
			rows = append(rows, fmt.Sprint(id, " a"))
		}
		must(f.try(api.Partial, "id v", rows[20*start:]...))
		f.tier()
	}
	fields := slices.Concat(f.Definition().Schema().Fields[:1], f.Lake.LineageFields())
	var want, got []string
	for _, file := range f.headFiles() {
		for position, line := range linesOf(f.batchesOf(file, nil, fields[:1])[0]) {
			want = append(want, fmt.Sprint(line, " ", file.Lineage.FirstRow+int64(position), " ", file.Lineage.Sequence))
		}
	}
	f.alter(catalog.DropColumn("w"))
	must(f.Compact(ctx, api.CompactOptions{Full: true}))
	files, next := f.dataFiles(), 0
	slices.SortFunc(files, func(a, b lake.DataFile) int { return schema.Compare(a.Stats[1].Min, b.Stats[1].Min) })
	for _, file := range files {
		for _, line := range linesOf(f.batchesOf(file, nil, fields)[0]) {
			expect.Equal(t, "the next key", strings.Fields(line)[0], fmt.Sprint(next))
			got, next = append(got, line), next+1
		}
	}
	expect.Equal(t, "several files", len(files) > 1, true)
	f.same("keys with their lineage", got, want...)
	f.expectAlways(rows...)
}

func TestCompactionRunsByItselfUnlessItIsOff(t *testing.T) {
	t.Parallel()
	for enabled, mostFiles := range map[string]int{"true": 7, "false": 20} {
		f := newPairs(t, api.TableSpec{Options: map[string]string{"compaction.enabled": enabled}})
		most := 0
		for _, r := range numbered(1, 20, "%d a") {
			must(f.Load(ctx, readerOf(textBatch(f.columns(), r)), api.LoadRequest{}))
			most = max(most, len(must(f.Files(ctx))))
		}
		expect.Equal(t, "the most files", most, mostFiles)
		expect.Equal(t, "the state", must(f.Status(ctx)).Compaction, map[string]string{"true": "idle", "false": "off"}[enabled])
		f.expectLake(numbered(1, 20, "%d a")...)
	}
}

func TestFailingCompactionFailsNoWriteAndShowsInStatus(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	f.inFiles(numbered(1, 8, "%d a")...)
	expect.Equal(t, "the state", must(f.Status(ctx)).Compaction, "queued")
	lost := must(f.Files(ctx))[0].Path
	check(f.Shared.Store.Delete(ctx, must(f.Shared.Store.Key(lost))))
	must(f.Load(ctx, readerOf(textBatch(f.columns(), "9 a")), api.LoadRequest{}))
	f.reopen()
	status := must(f.Status(ctx))
	expect.Equal(t, "the state", status.Compaction, "failing")
	expect.Equal(t, "its reason names the file", strings.Contains(status.CompactionReason, lost), true)
}

func TestCompactionMergesOverlappingFilesOfEveryWidth(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "k string, b boolean, i int, d decimal(20,2), x fixed[3], s string", api.TableSpec{Key: []string{"k"}})
	// The first file has two pages, the second lies within it, and the last two follow one another.
	for version, keys := range [][3]int{{0, 17000, 1}, {500, 9000, 7}, {16990, 17100, 1}, {17100, 17200, 3}} {
		var rows []string
		for n := keys[0]; n < keys[1]; n += keys[2] {
			r := fmt.Sprintf("key%06d %t %d %d.25 %06x %s", n, n%3 == 0, version, n, n, strings.Repeat("s", 1+n%40))
			if n%11 == version {
				r = fmt.Sprintf("key%06d null null null null null", n)
			}
			rows = append(rows, r)
		}
		f.upsert(rows...)
		f.tier()
	}
	before := f.scan(api.Query{RowID: true})
	slices.Sort(before)
	must(f.Compact(ctx, api.CompactOptions{Full: true}))
	expect.Equal(t, "files", f.shape(), "17134-0")
	expect.Equal(t, "the rows and their RowIds, in key order", slices.Equal(f.scan(api.Query{RowID: true}), before), true)
}

func TestCompressionIsAnOption(t *testing.T) {
	t.Parallel()
	bytes := map[string]int64{}
	for _, codec := range []string{"snappy", "ZSTD"} {
		f := newPairs(t, api.TableSpec{Options: map[string]string{"parquet.compression": codec}})
		f.upsert(numbered(1, 2000, "%d a")...)
		f.tier()
		f.remove("1")
		bytes[codec+" by a round"] = must(f.Files(ctx))[0].Bytes
		must(f.Compact(ctx, api.CompactOptions{Full: true}))
		bytes[codec+" by a compaction"] = must(f.Files(ctx))[0].Bytes
		f.expectLake(numbered(2, 2000, "%d a")...)
	}
	if 2*bytes["ZSTD by a round"] > bytes["snappy by a round"] || 2*bytes["ZSTD by a compaction"] > bytes["snappy by a compaction"] {
		t.Errorf("the files' sizes are %v", bytes)
	}
}
