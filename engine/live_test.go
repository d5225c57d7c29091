package engine

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	iceio "github.com/apache/iceberg-go/io"
	icetable "github.com/apache/iceberg-go/table"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/lake"
)

const stagedRoot = "/data/lake/_tarn/default/t/live"

func (f *fixture) stage() lake.Metadata { return must(f.LiveMetadata(ctx)) }

func (f *fixture) openStaged(m lake.Metadata) *icetable.Table {
	open := func(context.Context) (iceio.IO, error) { return diskIO{f}, nil }
	return must(icetable.NewFromLocation(ctx, nil, m.Location, open, nil))
}

// stagedRows reads a staged snapshot with iceberg-go's own scanner.
func (f *fixture) stagedRows(m lake.Metadata) (lines []string) {
	expect.Equal(f, "the stored metadata", string(f.readFile(m.Location)), string(m.JSON))
	_, batches, err := f.openStaged(m).Scan().ToArrowRecords(ctx)
	check(err)
	for batch, err := range batches {
		lines = append(lines, linesOf(must(batch, err))...)
	}
	return lines
}

func (f *fixture) expectLive(rows ...string) lake.Metadata {
	f.Helper()
	m := f.stage()
	f.same("the staged snapshot", f.stagedRows(m), rows...)
	return m
}

func (f *fixture) outlive(terms float64) {
	f.elapsed.Add(int64(terms * float64(table.DefaultLiveTerm)))
}

func numberedPairs(from, to int, v string) (rows []string) {
	for id := from; id < to; id++ {
		rows = append(rows, fmt.Sprint(id, " ", v))
	}
	return rows
}

func TestLiveHasEveryWriteAndCommitsNothing(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	f.expectLive()
	f.upsert("1 a", "2 a", "3 a")
	f.expectLive("1 a", "2 a", "3 a")
	round := f.tier()
	lakeFiles := f.paths("/data/lake/default", "")
	expect.Equal(t, "the snapshot of a tiered table", f.openStaged(f.expectLive("1 a", "2 a", "3 a")).CurrentSnapshot().SnapshotID, round.SnapshotID)
	f.upsert("2 b", "4 b", "5 b")
	f.expectLive("1 a", "2 b", "3 a", "4 b", "5 b")
	f.remove("3", "4")
	f.expectLive("1 a", "2 b", "5 b")
	f.alter(addColumn("n long"))
	f.expectLive("1 a null", "2 b null", "5 b null")
	must(f.truncate())
	staged := f.openStaged(f.expectLive())
	f.same("the lake table's files", f.paths("/data/lake/default", ""), lakeFiles...)
	if !strings.HasPrefix(staged.Location(), "file://"+stagedRoot) || staged.Properties()["gc.enabled"] != "false" {
		t.Fatalf("an engine could take the lake table's files for orphans of %s", staged.Location())
	}
}

func TestAViewsLocationHoldsOnlyItsMetadata(t *testing.T) {
	t.Parallel()
	f := tiered(t, 2)
	for _, r := range []string{"1 b", "3 b", "3 c"} {
		f.upsert(r)
		view := f.stage()
		folder := store.WithoutScheme(f.openStaged(view).Location())
		f.same("what a cleanup of orphans would find", f.paths(folder, ""), store.WithoutScheme(view.Location))
	}
}

// Every view that was handed out stays right for its term, whatever happens after it.
func TestLiveAgreesWithTheUnionRead(t *testing.T) {
	t.Parallel()
	for seed, spec := range []api.TableSpec{{}, {Buckets: 3}, {Buckets: 2, PartitionBy: []string{"v"}}} {
		f, random := newPairs(t, spec), rand.New(rand.NewPCG(uint64(seed), 7))
		type view struct {
			lake.Metadata
			rows    []string
			expires time.Time
		}
		var views []view
		for step := range 30 {
			var rows, keys []string
			for range 1 + random.IntN(6) {
				rows, keys = append(rows, fmt.Sprint(random.IntN(40), " v", random.IntN(3))), append(keys, fmt.Sprint(random.IntN(40)))
			}
			must(f.try(api.Partial, "id v", rows...))
			switch n := random.IntN(30); {
			case n < 10:
				f.remove(keys...)
			case n == 10:
				f.tier()
			case n == 11:
				f.alter(addColumn(fmt.Sprintf("c%d int", step)))
			}
			want := f.scan(api.Query{})
			views = append(views, view{f.expectLive(want...), want, f.config.Env.Now().Add(table.DefaultLiveTerm)})
			f.outlive(0.15)
			f.collectStaged(random.IntN(30) == 0)
			views = slices.DeleteFunc(views, func(v view) bool { return f.config.Env.Now().After(v.expires) })
			f.same("the oldest view", f.stagedRows(views[0].Metadata), views[0].rows...)
		}
		f.outlive(1)
		expect.Equal(t, "staged bytes after the last lease", f.collectStaged(false), 0)
	}
}

func TestLiveCostsOnlyTheChanges(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	f.upsert(numberedPairs(0, 100, "a")...)
	f.tier()
	f.upsert(numberedPairs(50, 150, "b")...)
	first := f.stage()
	var operations atomic.Int64
	f.watch(func(op errorfs.Op) error {
		if strings.HasPrefix(op.Path, "/data/lake") || strings.HasPrefix(op.Path, "/data/changelog") {
			operations.Add(1)
		}
		return nil
	})
	expect.Equal(t, "the view of an unchanged table", f.stage().Location, first.Location)
	expect.Equal(t, "its file operations", operations.Load(), 0)

	f.upsert("60 c", "200 c")
	summary := f.openStaged(f.stage()).CurrentSnapshot().Summary.Properties
	expect.Equal(t, "rows written again", summary["added-records"], "2")
	expect.Equal(t, "deletion vectors written", summary["added-dvs"], "1")
}

func TestLiveFilesDoNotGrowWithLoads(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	const loads = 120
	written := 0
	for id := range loads {
		f.upsert(fmt.Sprint(id, " a"))
		summary := f.openStaged(f.stage()).CurrentSnapshot().Summary.Properties
		if written += summary.GetInt("added-records", 0); summary.GetInt("total-data-files", 0) > 10 {
			t.Fatalf("load %d has %s files", id, summary["total-data-files"])
		}
		f.outlive(0.6)
		f.collectStaged(false)
	}
	f.expectLive(numberedPairs(0, loads, "a")...)
	if kept := len(f.paths(stagedRoot, "")); written > 5*loads || kept > 40 {
		t.Fatalf("%d loads wrote %d rows, and left %d files", loads, written, kept)
	}
}

func TestConcurrentLoadsShareAStaging(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	f.upsert("0 a")
	reached, proceed := make(chan struct{}), make(chan struct{})
	hold := sync.OnceFunc(func() {
		close(reached)
		<-proceed
	})
	f.watch(func(op errorfs.Op) error {
		if strings.HasPrefix(op.Path, stagedRoot) {
			hold()
		}
		return nil
	})
	var loading sync.WaitGroup
	// The first caller gives up, and its work is not lost.
	abandoned, giveUp := context.WithCancel(ctx)
	loading.Go(func() { must(f.LiveMetadata(abandoned)) })
	<-reached
	giveUp()
	f.upsert("1 a")
	views := make([]lake.Metadata, 16)
	for i := range views {
		loading.Go(func() { views[i] = f.stage() })
	}
	close(proceed)
	loading.Wait()
	for _, view := range views {
		expect.Equal(t, "a load's metadata", view.Location, views[0].Location)
	}
	f.same("rows", f.stagedRows(views[0]), "0 a", "1 a")
	expect.Equal(t, "data files", len(f.paths(stagedRoot, ".parquet")), 2)
}

func TestLiveSurvivesAnyFailedWrite(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	f.upsert("1 a", "2 a", "3 a")
	f.tier()
	for failAt, done := int64(1), false; !done; failAt += 3 {
		rows := []string{"1 a", fmt.Sprint("2 b", failAt), "3 a"}
		f.upsert(rows[1])
		before := f.expectLive(rows...)
		f.upsert("3 c")
		var left atomic.Int64
		left.Store(failAt)
		f.watch(func(op errorfs.Op) error {
			if strings.HasPrefix(op.Path, stagedRoot) && left.Add(-1) == 0 {
				return errInjected
			}
			return nil
		})
		_, _ = f.LiveMetadata(ctx)
		f.watch(nil)
		done = left.Load() > 0
		f.expectLive(rows[0], rows[1], "3 c")
		f.collectStaged(false)
		f.same("the view before the failure", f.stagedRows(before), rows...)
		f.upsert("3 a")
	}
	f.outlive(1.1)
	expect.Equal(t, "staged bytes after the last lease", f.collectStaged(false), 0)
}

func (f *fixture) pinned(id ids.SnapshotID) bool {
	return slices.Contains(must(f.Lake.Head(ctx)).Pins, id)
}

func TestStagedSnapshotsOutliveACrashForOneTerm(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	f.upsert("1 a", "2 a")
	under := ids.SnapshotID(f.tier().SnapshotID)
	f.upsert("2 b")
	view := f.stage()
	f.config.KeepPinsUntil = f.config.Env.Now().Add(time.Minute)
	f.crash()
	for round, want := range []bool{true, true, false} {
		f.outlive(0.4)
		expect.Equal(t, "staged files remain", f.collectStaged(false) > 0, want)
		f.upsert(fmt.Sprint("1 c", round))
		f.tier()
		if expect.Equal(t, "the snapshot under them is pinned", f.pinned(under), want); want {
			f.same("the view", f.stagedRows(view), "1 a", "2 b")
		}
	}

	f.stage()
	f.config.KeepPinsUntil = time.Time{}
	f.elapsed.Store(0) // Files have the real clock's times.
	f.crash()
	expect.Equal(t, "in a folder with no server", kept(must(f.GC(ctx, api.GCOptions{})), "staged"), "leased")
	expect.Equal(t, "after a gc with an age", kept(f.collectAll(), "staged"), "")
	expect.Equal(t, "folders", len(must(f.disk.List(stagedRoot))), 0)
}

func TestAnErasedRowLeavesTheStagedFiles(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	f.upsert("1 a", "2 secret")
	f.stage()
	holder := f.paths(stagedRoot, ".parquet")[0]
	f.remove("2")
	f.expectLive("1 a")
	if f.collectStaged(true) == 0 {
		t.Fatal("a leased file was removed")
	}
	for range 2 {
		f.outlive(0.6)
		f.expectLive("1 a")
		f.collectStaged(false)
	}
	if files := f.paths(stagedRoot, ".parquet"); len(files) != 1 || path.Dir(files[0]) == path.Dir(holder) {
		t.Fatalf("the staged data files are %q, and the row was in %s", files, holder)
	}
}

// The reader plans first and reads last, as a slow one does.
func TestSlowReaderOfAStagedSnapshot(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "id long, v string, n int", api.TableSpec{Buckets: 2})
	for round := range 3 {
		f.upsert(numberedPairs(10*round, 10*round+15, fmt.Sprint("r", round, " 1"))...)
		f.tier()
	}
	f.upsert(numberedPairs(5, 12, "staged 2")...)
	f.stage()
	f.remove("6", "20")
	want, view := f.scan(api.Query{}), f.stage()
	tasks := must(f.openStaged(view).Scan().PlanFiles(ctx))
	collect := func() { must(f.GC(ctx, api.GCOptions{OlderThan: new(time.Duration)})) }

	for _, meanwhile := range []func(){
		func() { f.upsert(numberedPairs(0, 30, "later 3")...); f.stage(); f.tier() },
		func() { f.remove("1", "31"); f.tier() },
		func() { must(f.Compact(ctx, api.CompactOptions{Full: true})) },
		func() { f.alter(catalog.DropColumn("v")); f.alter(addColumn("w double")); f.stage(); f.tier() },
	} {
		meanwhile()
		f.outlive(0.2)
		collect()
		f.same("the slow reader's rows", f.stagedRows(view), want...)
	}
	f.expectLive(f.scan(api.Query{})...)

	f.outlive(0.3)
	collect()
	for _, task := range tasks {
		if _, err := f.disk.Stat(store.WithoutScheme(task.File.FilePath())); err == nil {
			t.Errorf("%s outlives the lease, so only chance kept it before", task.File.FilePath())
		}
	}
}

// collectStaged returns the bytes that stay.
func (f *fixture) collectStaged(afresh bool) (bytes int64) {
	stager := f.Leadership.Term().Stager
	check(stager.Collect(ctx, afresh))
	for _, kept := range must(stager.Usage(ctx)) {
		bytes += kept.Bytes
	}
	return bytes
}
