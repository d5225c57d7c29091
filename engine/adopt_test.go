package engine

import (
	"math"
	"testing"
	"time"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/lake"
)

func TestOutsideRewriteKeepsRowIDs(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "id long, v string", api.TableSpec{Buckets: 2, PartitionBy: []string{"v"}}, Limits{SortBytes: 300})
	f.inFiles("1 a", "2 a", "3 b", "4 a", "5 a", "6 b")
	f.outsideRewrite(nil)
	f.upsert("2 c")
	f.remove("3")
	before, changes := f.scan(api.Query{RowID: true}), f.changes()
	expect.Equal(t, "some files are adopted", f.tier().AdoptedFiles > 0, true)
	f.same("rows with their RowIds", f.scan(api.Query{RowID: true}), before...)
	f.same("the changelog", f.changes(), changes...)
	f.remove("4")
	f.expectAlways("1 a", "2 c", "5 a", "6 b")
	f.loseState()
	f.expect("1 a", "2 c", "5 a", "6 b")
}

func TestOutsideDeleteBecomesARecordUnlessTarnHasWrittenSince(t *testing.T) {
	t.Parallel()
	for name, remove := range map[string]func(*fixture, func(string) bool){
		"by deletion vector": (*fixture).outsideDelete,
		"by rewriting":       (*fixture).outsideRewrite,
		"and the old file is gone": func(f *fixture, gone func(string) bool) {
			old := f.headFiles()[0].Path
			f.outsideRewrite(gone)
			check(f.Shared.Store.Delete(ctx, must(f.Shared.Store.Key(old))))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := tiered(t, 6)
			f.upsert("1 b", "5 b")
			remove(f, withKey("1", "2", "3", "4"))
			f.upsert("2 b")
			expect.Equal(t, "an equal row is written again", f.upsert("3 a").Updated, 1)
			f.tier()
			expect.Equal(t, "the last record", f.changes()[14], "-D 0 14 3 4 a")
			f.expectAlways("1 b", "2 b", "3 a", "5 b", "6 a")
			expect.Equal(t, "an equal row after that", f.upsert("3 a").Unchanged, 1)
		})
	}
}

func TestOutsideDeletePassesTheMergeEngine(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{Merge: "first"})
	f.inFiles("1 a", "2 a")
	f.commitOutside(lake.Commit{Removed: []string{f.fileStartingAt(1)}})
	must(f.Load(ctx, readerOf(textBatch(f.columns(), "1 b", "2 b")), api.LoadRequest{}))
	f.expectAlways("1 b", "2 a")
}

func TestAdoptedFileMayAlreadyHaveMaskedRows(t *testing.T) {
	t.Parallel()
	f := tiered(t, 3)
	f.outsideRewrite(nil)
	f.outsideDelete(withKey("2"))
	f.tier()
	expect.Equal(t, "index entries", must(f.Status(ctx)).RowPosEntries, 2)
	f.upsert("3 b")
	f.expectAlways("1 a", "3 b")
}

func TestRowMovedOutOfAFileThatStays(t *testing.T) {
	t.Parallel()
	f := tiered(t, 3)
	f.outsideDelete(withKey("2"))
	f.outsideInsert("2 a")
	f.tier()
	f.same("RowIds", f.scan(api.Query{RowID: true}), "1 a 0", "2 a 1", "3 a 2")
	must(f.compactWhile(func() { f.remove("2") }))
	f.expectAlways("1 a", "3 a")
}

func TestAdoptionComparesUnderTodaysSchemaAndNaNEqualsNaN(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "id int, x double", api.TableSpec{})
	f.inFiles("1 NaN")
	file := f.headFiles()[0]
	batches := f.batchesOf(file, nil, f.lakeSchema().Fields)
	arrow.GetValues[float64](batches[0].Column(1).Data(), 1)[0] = math.Float64frombits(0xfff8000000000123)
	f.commitOutside(lake.Commit{Removed: []string{file.Path}, Added: []lake.DataFile{f.writeOutside(file, batches)}})
	f.alter(addColumn("w long default 7"))
	expect.Equal(t, "adopted files", f.tier().AdoptedFiles, 1)
	f.expect("1 NaN 7")
	expect.Equal(t, "findings", len(must(f.engine.Verify(ctx, "t", api.VerifyOptions{}))), 0)
}

func TestR9OutsideCommitThatChangesNoFileNeedsNoRound(t *testing.T) {
	t.Parallel()
	f := tiered(t, 2)
	f.commitOutside(lake.Commit{})
	expect.Equal(t, "committed", f.tier().Committed, false)
	expect.Equal(t, "an equal row", f.upsert("1 a").Unchanged, 1)
	f.upsert("2 b")
	f.expectAlways("1 a", "2 b")
}

func TestWhatCannotBeAdoptedStopsTieringUntilRecovered(t *testing.T) {
	t.Parallel()
	// The lake has 1 to 4, with 5 deleted. Tarn has since written 1.
	for name, c := range map[string]struct {
		change  func(*fixture)
		reason  string
		adopted []string
	}{
		"insert": {func(f *fixture) { f.outsideInsert("7 x") }, "1 new row", []string{"1 b", "2 a", "3 a", "4 c", "7 x"}},
		"double": {func(f *fixture) { f.outsideInsert("2 x") }, "1 new row", []string{"1 b", "2 x", "3 a", "4 c"}},
		"update, with a delete": {func(f *fixture) {
			f.outsideDelete(withKey("1", "2", "3", "4"))
			f.outsideInsert("1 x", "2 x", "4 x")
		}, "3 changed rows", []string{"1 x", "2 x", "4 c"}},
		"lost bit": {func(f *fixture) {
			f.commitOutside(lake.Commit{Deletes: map[string]*roaring.Bitmap{f.headFiles()[0].Path: roaring.New()}})
		}, "brought back 1 deleted row", []string{"1 b", "2 a", "3 a", "4 c", "5 a"}},
		"rollback": {(*fixture).rollBack, "rolled the table back", []string{"1 b", "2 a", "3 a", "4 c", "5 a"}},
		"removed tag": {func(f *fixture) {
			f.editMetadata(func(_, refs map[string]any) { delete(refs, "tarn") })
		}, "tag", []string{"1 b", "2 a", "3 a", "4 c"}},
	} {
		if name == "removed tag" && formatOf(t) == "paimon" {
			continue // There Tarn knows its snapshots by their commit user.
		}
		for _, adopt := range []bool{true, false} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				f := tiered(t, 5)
				f.remove("5")
				f.tier()
				f.upsert("1 b")
				f.elapsed.Add(int64(time.Second))
				c.change(f)
				f.elapsed.Add(int64(time.Second))
				f.upsert("4 c")
				if f.elapsed.Add(int64(time.Second)); name == "update, with a delete" {
					f.outsideRewrite(nil)
				}
				_, err := f.Tier(ctx)
				wantError(t, err, errs.ErrStopped, c.reason, "--adopt", "--revert")
				_, err = f.engine.Recover(ctx, "t", api.RecoverOptions{})
				wantError(t, err, errs.ErrStopped, c.reason)
				expect.Equal(t, "steps", len(must(f.engine.Recover(ctx, "t", api.RecoverOptions{DryRun: true, Adopt: adopt, Revert: !adopt})).Steps), 1)
				f.reopen()
				expect.Equal(t, "tiering", must(f.Status(ctx)).Tiering, "stopped")
				want := []string{"1 b", "2 a", "3 a", "4 c"}
				f.expect(want...)
				expect.Equal(t, "done", must(f.engine.Recover(ctx, "t", api.RecoverOptions{Adopt: adopt, Revert: !adopt})).Done, true)
				if adopt {
					want = c.adopted
				}
				f.expectLake(want...)
				f.collectAll()
				f.loseState()
				f.same("rows", f.scan(api.Query{}), want...)
				expect.Equal(t, "tiering", must(f.Status(ctx)).Tiering, "running")
			})
		}
	}
}

func TestRowInTheWrongBucketStopsTiering(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{Buckets: 2})
	f.upsert(numbered(1, 8, "%d a")...)
	f.tier()
	var commit lake.Commit
	var batches []arrow.RecordBatch
	for _, file := range f.headFiles() {
		commit.Removed, batches = append(commit.Removed, file.Path), append(batches, f.batchesOf(file, nil, f.lakeSchema().Fields)...)
	}
	commit.Added = []lake.DataFile{f.writeOutside(lake.DataFile{}, batches)}
	f.commitOutside(commit)
	_, err := f.Tier(ctx)
	wantError(t, err, errs.ErrStopped, "another bucket")
}
