package engine

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/testing/expect"
)

func syncsChangelog(op errorfs.Op) bool {
	return (op.Kind == errorfs.OpFileSyncData || op.Kind == errorfs.OpFileSync) && strings.HasSuffix(op.Path, ".log")
}

// afterKill returns what the disk holds for the next process if this one is
// killed now: everything, and the changelog's unsynced end still unsynced.
func (f *fixture) afterKill() *vfs.MemFS {
	disk := f.afterPowerLoss()
	for _, path := range f.paths("/data/changelog", ".log") {
		file := must(disk.OpenReadWrite(path, vfs.WriteCategoryUnspecified))
		must(file.WriteAt(f.readFile(path), 0))
		check(file.Close())
	}
	return disk
}

func newCounter(t *testing.T, buckets int, limits ...Limits) *fixture {
	spec := api.TableSpec{Buckets: buckets, Merge: "aggregate", Aggregates: map[string]string{"n": "sum"}}
	return newFixture(t, "id long, n int", spec, limits...)
}

func TestR1AcknowledgedWriteSurvivesAPowerLoss(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{Buckets: 3})
	for i := 1; i <= 4; i++ {
		f.upsert(fmt.Sprint(i, " a"))
		f.crash()
		f.expect(numbered(1, i, "%d a")...)
	}
}

func TestR2NoViewEndsInsideABatch(t *testing.T) {
	t.Parallel()
	const keys = 50
	f := tiered(t, keys)
	var others sync.WaitGroup
	var finished atomic.Bool
	others.Go(func() {
		defer finished.Store(true)
		for generation := range 150 {
			f.upsert(numbered(1, keys, "%d "+fmt.Sprint(generation))...)
		}
	})
	others.Go(func() {
		for !finished.Load() {
			f.tier()
		}
	})
	defer others.Wait()
	for !finished.Load() {
		rows := f.scan(api.Query{})
		f.same("a scan among writes and rounds", rows, numbered(1, keys, "%d "+strings.Fields(rows[0])[1])...)
	}
}

func TestR3RetryIsAppliedOnce(t *testing.T) {
	t.Parallel()
	f := newCounter(t, 2)
	write := func(writer string, sequence uint64) api.WriteResult {
		return must(f.Write(ctx, textBatch(f.columns(), numbered(1, 4, "%d 1")...), api.Upsert, api.Identity{Writer: writer, Sequence: sequence}))
	}
	expect.Equal(t, "the first try", write("w", 1), api.WriteResult{Inserted: 4})
	for _, interruption := range []func(){func() {}, f.crash, func() { f.tier(); f.reopen() }, f.loseState} {
		interruption()
		expect.Equal(t, "a retry", write("w", 1), api.WriteResult{Replayed: 4})
	}
	expect.Equal(t, "the next batch", write("w", 2), api.WriteResult{Updated: 4})
	expect.Equal(t, "another writer", write("x", 1), api.WriteResult{Updated: 4})
	f.expect(numbered(1, 4, "%d 3")...)
}

func TestR4ChangelogHasBothImages(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	expect.Equal(t, "counts", f.upsert("7 a", "3 b", "7 c"), api.WriteResult{Inserted: 2, Updated: 1})
	expect.Equal(t, "counts", f.remove("7", "7", "8"), api.WriteResult{Deleted: 1, Unchanged: 2})
	want := "+I 0 0 0 7 a, +I 0 1 1 3 b, -U 0 2 0 7 a, +U 0 3 3 7 c, -D 0 4 3 7 c"
	expect.Equal(t, "the changelog", strings.Join(f.changes(), ", "), want)
	records, end, err := f.Changes(ctx, 0, 3)
	f.same("the changelog from inside a batch", must(drain(records, err)), "+U 0 3 3 7 c", "-D 0 4 3 7 c")
	expect.Equal(t, "its end", end, 5)
}

func TestEqualRowLogsNothing(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "id long, x double, v string", api.TableSpec{})
	f.upsert("1 NaN null")
	f.tier()
	f.watch(func(op errorfs.Op) error {
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite && !strings.Contains(op.Path, "/state/") {
			t.Errorf("%v", op)
		}
		return nil
	})
	expect.Equal(t, "counts", f.upsert("1 NaN null"), api.WriteResult{Unchanged: 1})
	expect.Equal(t, "a commit", f.tier().Committed, false)
	f.watch(nil)
}

func TestCompositeKeysDoNotRunTogether(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "a string, b string, v int", api.TableSpec{Key: []string{"a", "b"}, Buckets: 3, BucketKey: "b"})
	f.upsert("ab c 1", "a bc 2", "a b 3", "a\x00 b 4", "a \x00b 5")
	f.expectAlways("ab c 1", "a bc 2", "a b 3", "a\x00 b 4", "a \x00b 5")
	f.same("a prefix", must(drain(f.GetPrefix(ctx, []any{"a"}))), "a bc 2", "a b 3", "a \x00b 5")
}

func TestLongKeyIsRefused(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "id string, v int", api.TableSpec{})
	_, err := f.try(api.Upsert, "id v", "a 1", strings.Repeat("k", conform.MaxKeyBytes+1)+" 1")
	wantError(t, err, errs.ErrInvalid, "row 2", "limit")
	f.expect()
}

func TestWritesFailPastMaxUntiered(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{Options: map[string]string{"changelog.max-untiered": "1K"}})
	f.upsert(numbered(1, 200, "%d a")...)
	_, err := f.try(api.Upsert, "id v", "1 b")
	wantError(t, err, errs.ErrRetry, "changelog.max-untiered")
	f.tier()
	f.upsert("1 b")
}

func TestLostChangelogIsAnError(t *testing.T) {
	t.Parallel()
	f := tiered(t, 3)
	f.reopen(func() {
		check(f.disk.RemoveAll("/data/changelog"))
		check(f.disk.RemoveAll("/data/state"))
	})
	_, err := f.try(api.Upsert, "id v", "1 b")
	wantError(t, err, errs.ErrCorrupt, "lacks offsets 0 to 2")
}

func TestCallsFailAfterClose(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "id long, v string", api.TableSpec{}, Limits{SortBytes: 1})
	f.upsert(numbered(1, 50, "%d a")...)
	f.tier()
	unread := must(f.Scan(ctx, api.Query{}))
	check(f.engine.Close())
	_, err := drain(unread, nil)
	wantError(t, err, errs.ErrClosed)
	_, err = f.try(api.Upsert, "id v", "1 b")
	wantError(t, err, errs.ErrClosed)
}

// Batches this large are looked up in parallel, and ascending ones go into the KV as files.
func TestLargeBatches(t *testing.T) {
	t.Parallel()
	const n = 40_000
	f := newPairs(t, api.TableSpec{})
	f.upsert("1 first")
	f.upsert(numbered(2, n, "%d a")...)
	f.upsert("2 b")
	f.upsert(numbered(n+1, 2*n, "%d a")...)
	f.crash()
	expect.Equal(t, "counts", f.upsert(numbered(1, 2*n+1, "%d a")...), api.WriteResult{Inserted: 1, Updated: 2, Unchanged: 2*n - 2})
	f.tier()
	f.same("the rows", f.scan(api.Query{}), numbered(1, 2*n+1, "%d a")...)
}
