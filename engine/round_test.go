package engine

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/snapshot"
)

var steps = []snapshot.Step{snapshot.Cut, snapshot.Write, snapshot.Commit, snapshot.Prepare, snapshot.Publish, snapshot.Switch}

// during runs a round, and do right after one of its steps.
func (f *fixture) during(step snapshot.Step, do func() error) error {
	defer func() { f.afterStep = nil }()
	f.afterStep = func(done snapshot.Step) error {
		if done != step {
			return nil
		}
		f.afterStep = nil
		return do()
	}
	_, err := f.Tier(ctx)
	return err
}

func (f *fixture) crashAfter(step snapshot.Step) {
	wantError(f, f.during(step, func() error { return errInjected }), errInjected)
	f.crash()
}

func TestR8SnapshotIsTheTableAtItsCut(t *testing.T) {
	t.Parallel()
	for _, step := range steps {
		f := tiered(t, 3)
		f.upsert("1 b", "4 b")
		check(f.during(step, func() error {
			f.upsert("1 c", "2 c")
			f.remove("4")
			f.expect("1 c", "2 c", "3 a")
			return nil
		}))
		f.expectLake("1 b", "2 a", "3 a", "4 b")
		expect.Equal(t, "the offsets", must(f.Lake.Snapshots(ctx))[1].Properties[snapshot.OffsetsProperty], "6")
		f.expectAlways("1 c", "2 c", "3 a")
	}
}

func TestR9CrashAfterEachStep(t *testing.T) {
	t.Parallel()
	for _, step := range steps {
		f := tiered(t, 3)
		f.upsert("1 b", "4 b")
		f.crashAfter(step)
		f.expectAlways("1 b", "2 a", "3 a", "4 b")
		expect.Equal(t, fmt.Sprint("snapshots after a crash at ", step), len(must(f.Lake.Snapshots(ctx))), 2)
	}
}

func TestR11FileWithNoLiveRowLeavesLakeAndIndex(t *testing.T) {
	t.Parallel()
	f := tiered(t, 3)
	f.remove("1")
	f.tier()
	f.upsert("2 b", "3 b")
	expect.Equal(t, "files dropped", f.tier().RemovedFiles, 1)
	for _, restart := range []func(){func() {}, f.crash, f.loseState} {
		restart()
		status := must(f.Status(ctx))
		expect.Equal(t, "RowIds in the index", status.RowPosEntries, 2)
		expect.Equal(t, "offsets", status.Tablets[0], api.TabletStatus{Acknowledged: 8, Visible: 8, Tiered: 8, Indexed: 8})
		expect.Equal(t, "index entries", status.RowPosEntries, 2)
	}
	expect.Equal(t, "deletion vectors", must(f.Lake.Snapshots(ctx))[2].Properties["total-delete-files"], "0")
}

// rollBack makes the first snapshot current, as another engine might.
func (f *fixture) rollBack() {
	snapshots := must(f.Lake.Snapshots(ctx))
	if f.isPaimon() {
		f.rollBackPaimon(snapshots)
		return
	}
	first := snapshots[0].ID
	f.editMetadata(func(metadata, refs map[string]any) {
		metadata["current-snapshot-id"], refs["main"].(map[string]any)["snapshot-id"] = first, first
		delete(metadata, "snapshot-log")
	})
}

func TestAnotherEnginesCommitStopsTiering(t *testing.T) {
	t.Parallel()
	f := tiered(t, 2)
	f.upsert("1 b")
	f.tier()
	f.upsert("2 b")
	err := f.during(snapshot.Write, func() error {
		f.rollBack()
		return nil
	})
	wantError(t, err, errs.ErrStopped, "another engine")
	f.reopen()
	result := must(f.Load(ctx, readerOf(textBatch(f.columns(), "3 b")), api.LoadRequest{}))
	wantError(t, result.TieringStopped, errs.ErrStopped)
	expect.Equal(t, "tiering", must(f.Status(ctx)).Tiering, "stopped")
	f.expect("1 b", "2 b", "3 b")
	f.same("the lake, left alone", f.lakeRows(), "1 a", "2 a")
}

func TestR15OwnFilesAreSealedAndOutsideTheLakeTable(t *testing.T) {
	t.Parallel()
	f := tiered(t, 3)
	f.remove("1")
	for _, path := range f.paths("/data/lake/default/t", "") {
		if !regexp.MustCompile(`\.(parquet|avro|puffin|metadata\.json)$|version-hint\.text$`).MatchString(path) {
			t.Errorf("%s is not a file of Iceberg's", path)
		}
	}
	own := f.paths("/data/lake/_tarn", "")
	expect.Equal(t, "own files", len(own), 4)
	for _, path := range own {
		expect.Equal(t, path+" has a version", regexp.MustCompile(`^tarn \w+ v1 `).Match(f.readFile(path)), true)
		f.reopen(func() { check(f.disk.RemoveAll("/data/state")) })
		last := len(f.readFile(path)) - 2
		f.flipBit(path, last)
		err := f.restartOn(f.disk)
		if err == nil {
			_, err = f.tryScan(api.Query{})
		}
		wantError(t, err, errs.ErrCorrupt, path)
		f.flipBit(path, last)
	}
}

func TestPartitionValuesAreSafeInPaths(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{PartitionBy: []string{"v", "truncate(3, v)"}})
	rows := []string{"1 a/b", "2 ..", "3 null", "4 " + strings.Repeat("é", 3000), "5 ../../x", "6 100%2F", `7 a\b:c?#`}
	f.upsert(rows...)
	f.expectAlways(rows...)
	expect.Equal(t, "files inside the table's folder", len(f.paths("/data/lake/default/t/data", ".parquet")), len(rows))
	for where, want := range map[string]string{"v = '..'": "2", "v IS NULL": "3", "v LIKE 'éé%'": "4"} {
		expect.Equal(t, "files opened where "+where, f.filesOpened(".parquet", func() {
			f.same(where, f.scan(api.Query{Where: where, Columns: []string{"id"}}), want)
		}), 1)
	}
}

func TestThousandsOfPartitionsKeepFewFilesOpen(t *testing.T) {
	t.Parallel()
	const partitions = 2000
	f := newFixture(t, "id long, v string", api.TableSpec{PartitionBy: []string{"id"}})
	f.upsert(numbered(1, partitions, "%d a")...)
	open, most := 0, 0
	f.watch(func(op errorfs.Op) error {
		if strings.HasPrefix(op.Path, "/data/lake") && op.Kind == errorfs.OpCreate {
			open++
			most = max(most, open)
		} else if strings.HasPrefix(op.Path, "/data/lake") && (op.Kind == errorfs.OpRename || op.Kind == errorfs.OpLink) {
			open--
		}
		return nil
	})
	expect.Equal(t, "files", f.tier().AddedFiles, partitions)
	f.watch(nil)
	expect.Equal(t, "files being written at once", most, 1)
	f.same("the rows", f.scan(api.Query{}), numbered(1, partitions, "%d a")...)
}
