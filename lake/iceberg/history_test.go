package iceberg

import (
	"errors"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"
	ice "github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/lake"
)

type snapshotIDs = []ids.SnapshotID

func (f *fixture) history() lake.History { return must(f.History(ctx)) }

func (f *fixture) expire(gone ...ids.SnapshotID) {
	check(f.Expire(ctx, lake.Unguarded, lake.Expiry{Base: f.now(), Snapshots: gone}))
}

func (f *fixture) addSnapshots(n int) (added snapshotIDs) {
	for range n {
		added = append(added, f.add(f.phantoms(1)...).ID)
	}
	return added
}

// rewrite sets fields of the metadata that iceberg-go's builder would not.
func (f *fixture) rewrite(fields map[string]any) {
	base := f.stored()
	check(f.catalog.swap(ctx, lake.Unguarded, base, must(base.with(fields))))
}

func idsOf(snapshots []lake.Snapshot, err error) (all snapshotIDs) {
	for _, s := range must(snapshots, err) {
		all = append(all, s.ID)
	}
	return all
}

// sweep deletes every object that the history does not ask for, and counts them by kind.
func (f *fixture) sweep() map[string]int {
	h, swept := f.history(), map[string]int{}
	needed := h.Needed
	for _, s := range h.Snapshots {
		check(s.Unreadable)
		needed = append(needed, s.Keys...)
	}
	for _, dir := range h.Dirs {
		check(f.store.Walk(ctx, dir, func(key string, _ store.Entry) error {
			if slices.Contains(needed, key) {
				return nil
			}
			swept[f.KindOf(key)]++
			return f.store.Delete(ctx, key)
		}))
	}
	return swept
}

func TestHistoryNamesWhatSnapshotsNeedAndNoMore(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(1), "id long")
	a, b := f.write(record{int64(1)}, record{int64(2)}), f.write(record{int64(3)}, record{int64(4)})
	first := f.commit(lake.Commit{Added: []lake.DataFile{a}, Deletes: masks{a.Path: roaring.BitmapOf(0)}})
	f.commit(lake.Commit{Added: []lake.DataFile{b}, Removed: []string{a.Path}, Deletes: masks{b.Path: roaring.BitmapOf(1)}})
	equal(t, "swept", f.sweep(), "map[metadata:2]")
	equal(t, "first rows", f.reopen().scan(table.WithSnapshotID(int64(first.ID))), "[[2]]")
	f.expire(first.ID)
	equal(t, "swept", f.sweep(), "map[data:1 deletes:1 manifest:3 metadata:1]")
	equal(t, "rows", f.reopen().scan(), "[[3]]")
}

func TestHistoryKeepsOtherEnginesFiles(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(1), "id long")
	f.add(lake.DataFile{Path: "/elsewhere/x.parquet"})
	f.commitForeign("main", 0, f.foreignData("db/t/data/x.orc", ice.OrcFile))
	f.commitForeign("main", 0, f.foreignFile(ice.EntryContentEqDeletes, "db/t/data/eq-deletes.parquet", ice.ParquetFile).EqualityFieldIDs([]int{1}).Build())
	id := int64(f.now().Current.ID)
	f.rewrite(map[string]any{
		"statistics":           []table.StatisticsFile{{SnapshotID: id, StatisticsPath: "file:/lake/db/t/metadata/x.stats"}},
		"partition-statistics": []table.PartitionStatisticsFile{{SnapshotID: id, StatisticsPath: "/lake/db/t/metadata/p.parquet"}},
	})
	var found []string
	for _, key := range f.history().Snapshots[2].Keys {
		if kind := f.KindOf(key); kind != "manifest" {
			found = append(found, kind+" "+path.Base(key))
		}
	}
	equal(t, "keys", found, "[metadata x.stats metadata p.parquet data x.orc deletes eq-deletes.parquet]")

	f.commit(lake.Commit{Restore: new(ids.NoSnapshot)})
	f.expire(ids.SnapshotID(id))
	equal(t, "statistics", len(slices.Collect(f.stored().Statistics()))+len(slices.Collect(f.stored().PartitionStatistics())), 0)
	equal(t, "frozen", f.history().Frozen, false)
	f.edit(func(b *table.MetadataBuilder) error { return b.SetProperties(ice.Properties{"gc.enabled": "FALSE"}) })
	equal(t, "frozen", f.history().Frozen, true)
}

func TestHistoryReadsEachManifestOnce(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(1), "id long")
	f.add(f.phantoms(600)...)
	f.addSnapshots(20)
	f = f.reopen()
	f.history()
	equal(t, "files read", f.spy.avroOpens.Load(), 2*21)
	equal(t, "keys of the last snapshot", len(f.history().Snapshots[20].Keys), 620+1+len(f.manifests()))
	equal(t, "files read, one of them by the test", f.spy.avroOpens.Load(), 2*21+1)
}

func TestHistoryOutlastsALostManifest(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(1), "id long")
	f.addSnapshots(1)
	lost := f.keyOf(f.manifests()[0].FilePath())
	f.addSnapshots(1)
	check(f.store.Delete(ctx, lost))
	h := f.reopen().history()
	expect.Error(t, h.Snapshots[0].Unreadable, errs.ErrCorrupt, lost)
	equal(t, "the later snapshot", []any{h.Snapshots[1].Unreadable, len(h.Snapshots[1].Keys)}, "[<nil> 4]")
}

func TestUsersRefsKeepSnapshots(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(1), "id long")
	s := f.addSnapshots(5)
	f.commit(lake.Commit{Restore: &s[2], Pins: s[:1]})
	f.edit(func(b *table.MetadataBuilder) error {
		return errors.Join(b.SetSnapshotRef("tag", int64(s[4]), table.TagRef), b.SetSnapshotRef("side", int64(s[4]), table.BranchRef),
			b.SetSnapshotRef("on-main", int64(s[1]), table.BranchRef), b.SetSnapshotRef("tarn-pin-mine", int64(s[0]), table.TagRef),
			b.SetSnapshotRef("two", int64(s[3]), table.BranchRef, table.WithMinSnapshotsToKeep(2)),
			b.SetSnapshotRef("aged", int64(s[2]), table.BranchRef, table.WithMaxSnapshotAgeMs(1<<50)))
	})
	var refs [][]string
	for _, r := range f.history().Snapshots {
		refs = append(refs, r.Refs)
	}
	equal(t, "refs", refs, "[[aged tarn-pin-mine] [aged on-main] [aged two] [side two] [side tag] []]")
	equal(t, "refs much later", f.stored().usersRefs(1 << 51)[int64(s[1])], "[on-main]")
}

func TestExpire(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(1), "id long, d double")
	f.evolve("id long, d double")
	f.setDefault("d", 1.0)
	s := f.addSnapshots(3)
	last := f.commit(lake.Commit{Pins: s[1:]})
	h := f.history()
	equal(t, "superseded", []any{len(h.Superseded), path.Base(h.Superseded[0])}, "[4 v1.metadata.json]")
	for _, kept := range []ids.SnapshotID{last.ID, s[0]} {
		expect.Error(t, f.Expire(ctx, lake.Unguarded, lake.Expiry{Base: h.Head, Snapshots: snapshotIDs{kept}, Pins: s[:1]}), errs.ErrInvalid, "cannot expire")
	}
	expiry := lake.Expiry{Base: h.Head, Snapshots: s[1:2], Pins: s[:1], Metadata: h.Superseded[:3]}
	check(f.Expire(ctx, lake.Unguarded, expiry))
	expect.Error(t, f.Expire(ctx, lake.Unguarded, expiry), lake.ErrConflict, "")

	f = f.reopen()
	v := f.stored()
	equal(t, "snapshots", idsOf(f.Snapshots(ctx)), snapshotIDs{s[0], s[2], last.ID})
	equal(t, "timeline", idsOf(f.Timeline(ctx)), snapshotIDs{s[2], last.ID})
	equal(t, "parent", *v.SnapshotByID(int64(s[2])).ParentSnapshotID, s[1])
	equal(t, "refs", slices.Sorted(maps.Keys(maps.Collect(v.Refs()))), []string{"main", tarnTag, pinTag(int64(s[0]))})
	equal(t, "metadata log", len(slices.Collect(v.PreviousFiles())), 2)
	equal(t, "superseded, since none was deleted", len(f.history().Superseded), 5)
	equal(t, "the default is exact", strings.Contains(string(f.read(f.keyOf(v.location))), `-default":1.0`), true)
	equal(t, "files", len(f.files()), 3)

	f.expire()
	equal(t, "an expiry of nothing", path.Base(f.now().MetadataLocation), "v7.metadata.json")
}

func TestCommitRetriesAfterAnExpiry(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(1), "id long")
	s := f.addSnapshots(3)
	expireFirst := func(id ids.SnapshotID) {
		f.spy.putIfAbsent = func(key string, data []byte) error {
			f.spy.putIfAbsent = nil
			f.reopen().expire(id)
			return f.spy.Store.PutIfAbsent(ctx, key, data)
		}
	}
	expireFirst(s[0])
	last := f.commit(lake.Commit{Added: f.phantoms(1), Pins: s[:1]})
	equal(t, "snapshots", idsOf(f.Snapshots(ctx)), snapshotIDs{s[1], s[2], last.ID})

	expireFirst(s[1])
	_, err := f.try(lake.Commit{Restore: &s[1]})
	expect.Error(t, err, lake.ErrConflict, "was expired")
}
