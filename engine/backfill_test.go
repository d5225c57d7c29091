package engine

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/snapshot"
)

// naiveRows reads the lake table as an engine that knows nothing of defaults.
func (f *fixture) naiveRows() (lines []string) {
	fields := slices.Clone(f.lakeSchema().Fields)
	for i := range fields {
		fields[i].Default, fields[i].Required = nil, false
	}
	for _, file := range f.headFiles() {
		for _, batch := range f.batchesOf(file, f.maskOf(file), fields) {
			lines = append(lines, linesOf(batch)...)
		}
	}
	return lines
}

func changesNoRow(s lake.Snapshot) bool {
	return s.Operation == "replace" || strings.EqualFold(s.Operation, "compact")
}

// operationsSince lists what the snapshots after the first n call themselves.
func (f *fixture) operationsSince(n int) string {
	var operations []string
	for _, s := range must(f.Lake.Snapshots(ctx))[n:] {
		if changesNoRow(s) {
			s.Operation = "replace"
		}
		operations = append(operations, strings.ToLower(s.Operation))
	}
	return strings.Join(operations, " ")
}

func TestADefaultIsWrittenIntoTheFiles(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	f.inFiles("1 a", "2 a")
	f.alter(addColumn("w long not null default 7"))
	f.upsert("3 a 8")
	f.same("a filter before the round", f.scan(api.Query{Where: "w = 7"}), "1 a 7", "2 a 7")
	f.same("the lake before the round", f.naiveRows(), "1 a", "2 a")
	withRowIDs := f.scan(api.Query{RowID: true})
	round := f.tier()
	expect.Equal(t, "rows written, files written and files dropped", fmt.Sprint(round.AddedRows, round.AddedFiles, round.RemovedFiles), "3 2 2")
	f.same("the lake", f.naiveRows(), "1 a 7", "2 a 7", "3 a 8")
	f.same("rows with their RowIds", f.scan(api.Query{RowID: true}), withRowIDs...)
	expect.Equal(t, "the commits", f.operationsSince(2), "replace append")
	expect.Equal(t, "a second round", f.tier().Committed, false)
	f.upsert("1 b 9")
	f.expectAlways("1 b 9", "2 a 7", "3 a 8")
}

func TestNoFailureShowsADefaultBeforeItIsInTheFiles(t *testing.T) {
	t.Parallel()
	for failAt := 1; ; failAt++ {
		f := newPairs(t, api.TableSpec{})
		f.inFiles("1 a")
		f.alter(addColumn("w long default 7"))
		creates := 0
		f.watch(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpCreate && strings.HasPrefix(op.Path, "/data/lake/default") {
				if creates++; creates >= failAt {
					return errInjected
				}
			}
			return nil
		})
		_, err := f.Tier(ctx)
		if f.watch(nil); failAt%2 == 0 {
			f.crash()
		}
		if got := fmt.Sprint(f.naiveRows()); got != "[1 a]" && got != "[1 a 7]" {
			t.Fatalf("after a failure at file %d another engine reads %s", failAt, got)
		}
		f.tier()
		f.same("the lake", f.naiveRows(), "1 a 7")
		f.upsert("2 b 8")
		must(f.Compact(ctx, api.CompactOptions{Full: true}))
		expect.Equal(t, "findings", len(must(f.engine.Verify(ctx, "t", api.VerifyOptions{}))), 0)
		if err == nil {
			return
		}
	}
}

func TestLiveShowsADefaultOnceItIsInTheFiles(t *testing.T) {
	t.Parallel()
	f := tiered(t, 1)
	f.alter(addColumn("w long default 7"))
	f.alter(addColumn("x long"))
	f.upsert("2 b 8 9")
	f.expectLive("1 a null", "2 b 9")
	f.alter(catalog.RenameColumn("x", "y"))
	f.expectLive("1 a null", "2 b 9")
	f.tier()
	f.expectLive("1 a 7 null", "2 b 8 9")
}

func TestBackfillIsAnOption(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{Options: map[string]string{"defaults.backfill": "false"}})
	f.inFiles("1 a")
	f.alter(addColumn("w long default 7"))
	f.expectLive("1 a 7")
	expect.Equal(t, "files removed", f.tier().RemovedFiles, 0)
	f.expectLake("1 a 7")
	f.same("the files", f.naiveRows(), "1 a null")

	// This is also how a table is found whose default was added by a release that wrote none.
	f.alter(catalog.SetOptions(map[string]string{"defaults.backfill": "true"}))
	check(f.TierIfDue(ctx))
	f.same("the files", f.naiveRows(), "1 a 7")
}

func TestOnlyIcebergVersion3CanSkipTheBackfill(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{Format: "paimon"})
	wantError(t, f.Redefine(ctx, catalog.SetOptions(map[string]string{"defaults.backfill": "false"})), errs.ErrInvalid, "version 3")
}

func TestBackfillFillsWhatItAdopts(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	f.inFiles("1 a", "2 a", "3 a")
	f.outsideRewrite(withKey("2"))
	f.alter(addColumn("w long default 7"))
	f.upsert("3 b 8")
	f.tier()
	f.same("the lake", f.naiveRows(), "1 a 7", "3 b 8")

	f.outsideRewrite(nil)
	adopted := f.headFiles()[0].Path
	f.tier()
	expect.Equal(t, "a later rewrite, which has the column", f.headFiles()[0].Path, adopted)
	f.expectAlways("1 a 7", "3 b 8")
}

// outsideRewriteAsOf rewrites the file that has a key, as an engine that still goes by an earlier schema.
func (f *fixture) outsideRewriteAsOf(schemaID int, key string) {
	columns := f.Definition().Schemas[schemaID]
	for _, file := range f.headFiles() {
		if mask := f.maskOf(file); !mask.Equals(f.maskWith(file, withKey(key))) {
			rows := slices.Values(f.batchesOf(file, mask, columns.Fields))
			written := must(lake.WriteFile(ctx, f.Shared.Store, f.Lake, lake.NewFile{Columns: columns}, rows))
			f.commitOutside(lake.Commit{Replace: true, Removed: []string{file.Path}, Added: []lake.DataFile{written}})
		}
	}
}

func TestBackfillFillsARewriteThatLeftTheColumnOut(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	f.inFiles("1 a")
	f.alter(addColumn("w long default 7"))
	f.inFiles("2 a 8")
	f.outsideRewriteAsOf(0, "1")
	f.same("the rewritten lake", f.naiveRows(), "1 a null", "2 a 8")
	f.upsert("3 a 9")
	f.tier()
	f.same("the lake", f.naiveRows(), "1 a 7", "2 a 8", "3 a 9")
	if f.isPaimon() {
		f.expectStream(0, nil, "1 a 7", "2 a 8", "3 a 9")
	}
	f.expectAlways("1 a 7", "2 a 8", "3 a 9")
}

func TestBackfillVoidsAnOlderCompaction(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{Options: map[string]string{"compaction.enabled": "false"}})
	f.inFiles("1 a", "2 a")
	must(f.compactWhile(func() { f.alter(addColumn("w long default 7")) }))
	f.same("the lake", f.naiveRows(), "1 a 7", "2 a 7")
	f.expectAlways("1 a 7", "2 a 7")
}

func TestBackfillTakesALostFilesRowsFromTheKV(t *testing.T) {
	t.Parallel()
	f := tiered(t, 2)
	check(f.Shared.Store.Delete(ctx, must(f.Shared.Store.Key(f.headFiles()[0].Path))))
	f.alter(addColumn("w long default 7"))
	f.tier()
	f.same("the lake", f.naiveRows(), "1 a 7", "2 a 7")
}

func TestCompactionIsACommitOfItsOwn(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	f.inFiles("1 a", "2 a")
	var seen [][]string
	must(f.compactWhile(func() {
		f.upsert("3 a")
		f.afterStep = func(step snapshot.Step) error {
			if step == snapshot.Commit {
				seen = append(seen, f.naiveRows())
			}
			return nil
		}
	}))
	want := "replace append"
	if f.isPaimon() {
		want += " replace" // A full compaction leaves no changelog in the current snapshot.
	}
	expect.Equal(t, "the commits", f.operationsSince(2), want)
	f.same("the rows of the first", seen[0], "1 a", "2 a")
	f.same("the rows of the second", seen[1], "1 a", "2 a", "3 a")
}

func TestDeletesCommittedThroughTheCatalogAreReadAtOnce(t *testing.T) {
	t.Parallel()
	f := tiered(t, 3)
	check(f.Pause(ctx, true))
	f.outsideDelete(withKey("2"))
	outside := must(f.Lake.Head(ctx)).Current.ID
	must(f.CommitToLake(ctx, []byte(`{"requirements":[],"updates":[{"action":"set-properties","updates":{"a":"b"}}]}`)))
	f.expect("1 a", "3 a")
	f.expectLive("1 a", "3 a")
	expect.Equal(t, "the head of a paused table", must(f.Lake.Head(ctx)).Current.ID, outside)
	f.expectAlways("1 a", "3 a")
}

func TestARewriteDoesNotHideTheDeleteBeforeIt(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	f.upsert("1 a", "2 a")
	f.tier()
	f.inFiles("3 a")
	f.outsideDelete(withKey("2"))
	f.outsideRewriteAsOf(0, "3")
	must(f.CommitToLake(ctx, []byte(`{"requirements":[],"updates":[{"action":"set-properties","updates":{"a":"b"}}]}`)))
	f.expect("1 a", "3 a")
}
