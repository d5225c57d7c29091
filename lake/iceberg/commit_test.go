package iceberg

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/RoaringBitmap/roaring/v2"
	ice "github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/internal/cache"
)

type modelFile struct {
	lake.DataFile
	records []record
	mask    *roaring.Bitmap
}

func TestHistoryAgreesWithModel(t *testing.T) {
	t.Parallel()
	region := schema.Partition{FieldID: 2, Transform: schema.Identity}
	for seed, layout := range []catalog.Layout{testLayout(1), testLayout(3, region)} {
		random := rand.New(rand.NewPCG(uint64(seed), 7))
		f := newFixture(t, layout, "id long, region string")
		var model []*modelFile
		lineage := map[string]string{}
		for step := range 20 {
			var commit lake.Commit
			model, commit = randomCommit(f, random, model, int64(step)*1000)
			snapshot := f.commit(commit)
			if random.IntN(4) == 0 {
				f = f.reopen()
			}
			equal(t, "head", []lake.Snapshot{f.now().Current, f.now().Tarn}, []lake.Snapshot{snapshot, snapshot})
			compareWithModel(f, model, snapshot)
			checkLineage(f, lineage)
		}
	}
}

func randomCommit(f *fixture, random *rand.Rand, model []*modelFile, firstID int64) ([]*modelFile, lake.Commit) {
	commit := lake.Commit{Deletes: masks{}}
	model = slices.DeleteFunc(model, func(m *modelFile) bool {
		gone := random.IntN(8) == 0
		if gone {
			commit.Removed = append(commit.Removed, m.Path)
		}
		return gone
	})
	for i := range int64(random.IntN(4)) {
		region := []schema.Value{"north east", "a/b", nil}[random.IntN(3)]
		m := &modelFile{mask: roaring.New()}
		for id := firstID + i*100; len(m.records) < 6; id++ {
			if r := (record{id, region}); len(m.records) == 0 || f.place(r).Bucket == f.place(m.records[0]).Bucket {
				m.records = append(m.records, r)
			}
		}
		m.DataFile = f.write(m.records...)
		model, commit.Added = append(model, m), append(commit.Added, m.DataFile)
	}
	for _, m := range model {
		if random.IntN(4) == 0 {
			m.mask.Add(random.Uint32N(6))
			commit.Deletes[m.Path] = m.mask
		}
	}
	return model, commit
}

func compareWithModel(f *fixture, model []*modelFile, snapshot lake.Snapshot) {
	files := f.files()
	equal(f.t, "files", len(files), len(model))
	var live []record
	var size, vectors int64
	for _, m := range model {
		got := files[slices.IndexFunc(files, func(d lake.DataFile) bool { return d.Path == m.Path })]
		equal(f.t, "file", []any{got.Bucket, got.Partition, got.Rows, got.Bytes, got.Stats[1].Max}, []any{m.Bucket, m.Partition, m.Rows, m.Bytes, m.Stats[1].Max})
		equal(f.t, "mask", must(f.ReadDeletes(ctx, got)), m.mask)
		size, vectors = size+got.Bytes+got.Deletes.Bytes, vectors+min(got.Deletes.Rows, 1)
		for i, r := range m.records {
			if !m.mask.ContainsInt(i) {
				live = append(live, r)
			}
		}
	}
	equal(f.t, "rows", f.scan(), show(live...))
	if len(live) > 0 {
		equal(f.t, "row by key", f.scan(table.WithRowFilter(ice.EqualTo(ice.Reference("id"), live[0][0].(int64)))), show(live[0]))
	}
	p := snapshot.Properties
	equal(f.t, "totals", []string{p["total-data-files"], p["total-records"], p["total-files-size"], p["total-delete-files"], p["total-position-deletes"]},
		[]any{len(model), 6 * len(model), size, vectors, 6*len(model) - len(live)})
}

// checkLineage requires that a file keeps its numbers, and that no two files ever share a row id.
func checkLineage(f *fixture, seen map[string]string) {
	v := f.stored()
	for _, m := range f.manifests() {
		for e, err := range m.Entries(storeIO{f.store}, true) {
			check(err)
			d := e.DataFile()
			if d.ContentType() != ice.EntryContentData {
				continue
			}
			numbers := fmt.Sprint(e.SnapshotID(), e.SequenceNum(), *e.FileSequenceNum(), *d.FirstRowID())
			if before, known := seen[d.FilePath()]; known {
				equal(f.t, "numbers of an old file", numbers, before)
				continue
			}
			s := v.CurrentSnapshot()
			equal(f.t, "numbers of a new file", []int64{e.SnapshotID(), e.SequenceNum()}, []int64{s.SnapshotID, s.SequenceNumber})
			seen[d.FilePath()] = numbers
			for id := *d.FirstRowID(); id < *d.FirstRowID()+d.Count(); id++ {
				if id < *s.FirstRowID || id >= v.NextRowID() || seen[fmt.Sprint(id)] != "" {
					f.t.Fatalf("row id %d is not fresh", id)
				}
				seen[fmt.Sprint(id)] = d.FilePath()
			}
		}
	}
}

func TestOperationsAndSummaries(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(1), "id long")
	files := f.phantoms(3)
	a, b := files[0].Path, files[1].Path
	var made []lake.Snapshot
	for _, step := range []struct {
		commit    lake.Commit
		operation string
		summary   map[string]string
	}{
		{lake.Commit{Properties: map[string]string{"offsets": "1,2"}}, "append", map[string]string{"offsets": "1,2", "total-records": "0"}},
		{lake.Commit{Added: files[:2]}, "append", map[string]string{"added-data-files": "2", "added-records": "200", "added-files-size": "2000"}},
		{lake.Commit{Deletes: masks{a: roaring.BitmapOf(1), b: roaring.BitmapOf(2)}}, "delete", map[string]string{"added-dvs": "2"}},
		{lake.Commit{Added: files[2:], Deletes: masks{a: roaring.BitmapOf(1, 2)}}, "overwrite",
			map[string]string{"added-position-deletes": "2", "removed-position-deletes": "1", "total-position-deletes": "3"}},
		{lake.Commit{Removed: []string{a}, Deletes: masks{a: roaring.BitmapOf(3)}}, "delete",
			map[string]string{"deleted-records": "100", "removed-dvs": "1", "total-delete-files": "1"}},
		{lake.Commit{Deletes: masks{b: roaring.New()}}, "delete", map[string]string{"total-delete-files": "0", "total-records": "200"}},
	} {
		parent := f.now().Current.ID
		s := f.commit(step.commit)
		equal(t, "operation and parent", []any{s.Operation, s.Parent}, []any{step.operation, parent})
		for name, want := range step.summary {
			equal(t, name, s.Properties[name], want)
		}
		made = append(made, s)
	}
	equal(t, "snapshots", must(f.reopen().Snapshots(ctx)), made)
	equal(t, "files of an old snapshot", len(must(f.reopen().Files(ctx, made[3].ID, f.columns))), 3)
	equal(t, "files of no snapshot", len(must(f.Files(ctx, ids.NoSnapshot, f.columns))), 0)
	_, err := f.Files(ctx, 42, f.columns)
	expect.Error(t, err, errs.ErrCorrupt, "no snapshot 42")
}

func TestBadCommitWritesNothing(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(2), "id long")
	files := f.phantoms(2)
	old, fresh := files[0], files[1]
	f.add(old)
	with := func(change func(*lake.DataFile)) lake.Commit {
		file := fresh
		change(&file)
		return lake.Commit{Added: []lake.DataFile{file}}
	}
	before := f.spy.created.Load()
	for words, commit := range map[string]lake.Commit{
		fresh.Path + " in the table twice": {Added: []lake.DataFile{fresh, fresh}},
		old.Path + " in the table twice":   {Added: []lake.DataFile{old}},
		"removes nowhere":                  {Removed: []string{"nowhere"}},
		"removes " + old.Path:              {Removed: []string{old.Path, old.Path}},
		"masks rows of nowhere":            {Deletes: masks{old.Path: roaring.BitmapOf(1), "nowhere": roaring.BitmapOf(1)}},
		"position 100":                     {Deletes: masks{old.Path: roaring.BitmapOf(100)}},
		"none of the 2 buckets":            with(func(d *lake.DataFile) { d.Bucket = 2 }),
		"1 partition values":               with(func(d *lake.DataFile) { d.Partition = record{"x"} }),
		"-1 rows":                          with(func(d *lake.DataFile) { d.Rows = -1 }),
		"without a path":                   with(func(d *lake.DataFile) { d.Path = "" }),
		"without the positions":            with(func(d *lake.DataFile) { d.Deletes.Path = "x" }),
	} {
		_, err := f.try(commit)
		expect.Error(t, err, errs.ErrInvalid, words)
	}
	equal(t, "files written", f.spy.created.Load(), before)
}

func TestTags(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(1), "id long")
	first, second := f.add().ID, f.add().ID
	f.edit(func(b *table.MetadataBuilder) error {
		return errors.Join(b.SetSnapshotRef("audit", int64(first), table.TagRef), b.SetSnapshotRef("tarn-pin-mine", int64(first), table.TagRef),
			b.SetSnapshotRef("main", int64(second), table.BranchRef, table.WithMinSnapshotsToKeep(5)))
	})
	for _, pins := range [][]ids.SnapshotID{{first, second, first}, {second}, nil} {
		s := f.commit(lake.Commit{Pins: append(pins, 42, ids.NoSnapshot)})
		want := map[string]ids.SnapshotID{"main": s.ID, "tarn": s.ID, "audit": first, "tarn-pin-mine": first}
		for _, id := range pins {
			want[fmt.Sprint("tarn-pin-", id)] = id
		}
		got := map[string]int64{}
		for name, ref := range f.reopen().stored().Refs() {
			got[name] = ref.SnapshotID
		}
		equal(t, "refs", got, want)
	}
	equal(t, "main's retention", *f.stored().Ref().MinSnapshotsToKeep, 5)
}

func TestChangeDuringCommit(t *testing.T) {
	t.Parallel()
	setRef := func(name string, kind table.RefType) func(*fixture) {
		return func(f *fixture) {
			f.edit(func(b *table.MetadataBuilder) error {
				return b.SetSnapshotRef(name, int64(f.now().Current.Parent), kind)
			})
		}
	}
	for name, c := range map[string]struct {
		change func(*fixture)
		want   error
	}{
		"a user's tag": {setRef("audit", table.TagRef), nil},
		"a property": {func(f *fixture) {
			f.edit(func(b *table.MetadataBuilder) error { return b.SetProperties(ice.Properties{"owner": "me"}) })
		}, nil},
		"a commit to a branch": {func(f *fixture) {
			f.commitForeign("work", ice.InitialPartitionSpecID, f.foreignData("x", ice.ParquetFile))
		}, nil},
		"a commit":   {func(f *fixture) { f.add() }, lake.ErrConflict},
		"a rollback": {setRef("main", table.BranchRef), lake.ErrConflict},
		"Tarn's tag": {setRef("tarn", table.TagRef), lake.ErrConflict},
		"a column":   {func(f *fixture) { f.alterForeign("id long, extra int") }, lake.ErrConflict},
	} {
		for _, late := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " late=", late), func(t *testing.T) {
				f := newFixture(t, testLayout(1), "id long")
				f.add()
				f.add()
				base := f.now()
				if late {
					f.spy.putIfAbsent = func(key string, data []byte) error {
						f.spy.putIfAbsent = nil
						c.change(f.reopen())
						return f.spy.PutIfAbsent(ctx, key, data)
					}
				} else {
					c.change(f.reopen())
				}
				_, err := f.Commit(ctx, lake.Unguarded, lake.Commit{Base: base, Columns: f.columns, Added: f.phantoms(1)})
				if !errors.Is(err, c.want) {
					t.Fatalf("got %v, want %v", err, c.want)
				}
				equal(t, "committed", len(f.files()) == 1, c.want == nil)
				checkLineage(f, map[string]string{})
			})
		}
	}
}

func TestOneOfRacingCommitsWins(t *testing.T) {
	t.Parallel()
	f := newFixtureInFolder(t, testLayout(1), "id long")
	for round := range 5 {
		base, results := f.now(), make([]error, 4)
		var racers sync.WaitGroup
		for i := range results {
			racer := []*fixture{f, f.reopen()}[i%2]
			racers.Go(func() {
				_, results[i] = racer.Commit(ctx, lake.Unguarded, lake.Commit{Base: base, Columns: f.columns, Added: f.phantoms(1)})
			})
		}
		racers.Wait()
		equal(t, "outcomes other than a conflict", slices.DeleteFunc(results, func(err error) bool { return errors.Is(err, lake.ErrConflict) }), []error{nil})
		equal(t, "files", len(f.files()), round+1)
	}
	equal(t, "files in metadata, with none of a loser's", len(must(f.store.List(ctx, "db/t/metadata"))), 2+5*3)
}

func TestCommitFindsItsOwnMetadataInTheWay(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(1), "id long")
	f.spy.putIfAbsent = func(key string, data []byte) error {
		return errors.Join(f.spy.Store.PutIfAbsent(ctx, key, data), fs.ErrExist)
	}
	s := f.add(f.write(record{int64(1)}))
	equal(t, "snapshots", must(f.Snapshots(ctx)), []lake.Snapshot{s})
	equal(t, "rows", f.scan(), "[[1]]")
}

func TestTimeComesFromEnvAndNeverRunsBackwards(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(1), "id long")
	now := time.Date(2001, 2, 3, 4, 5, 6, 0, time.Local)
	f.env.Now = func() time.Time { return now }
	f.layout.Name = "old"
	f = f.reopen()
	check(f.Create(ctx, lake.Unguarded, f.layout, f.columns))
	first := f.add()
	equal(t, "time", first.Time, now)
	now = now.Add(-time.Hour)
	equal(t, "time after the clock went back", f.add().Time, first.Time)
}

func TestCommitCostFollowsItsChange(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(4), "id long")
	bulk := f.phantoms(3 * maxManifestEntries)
	f.add(bulk...)
	paths := func() map[string]bool {
		set := map[string]bool{}
		for _, m := range f.manifests() {
			set[m.FilePath()] = true
		}
		return set
	}
	big := paths()
	for i := range 120 {
		opens := f.spy.avroOpens.Load()
		f.commit(lake.Commit{Added: f.phantoms(1), Deletes: masks{bulk[i*7%50].Path: roaring.BitmapOf(uint32(i % 100))}})
		if read := f.spy.avroOpens.Load() - opens; i > 0 && read > 3 {
			t.Fatalf("commit %d read %d Avro files, more than its predecessor wrote", i, read)
		}
		if n := len(f.manifests()); n > len(big)+2*7 {
			t.Fatalf("commit %d left %d manifests", i, n)
		}
	}
	reused := func() int {
		now := paths()
		maps.DeleteFunc(now, func(path string, _ bool) bool { return !big[path] })
		return len(now)
	}
	equal(t, "big manifests reused", reused(), 3)
	f.commit(lake.Commit{Removed: []string{bulk[0].Path}})
	equal(t, "big manifests reused after a removal", reused(), 2)
	equal(t, "files", len(f.reopen().files()), len(bulk)+119)
	equal(t, "metadata log", len(slices.Collect(f.stored().PreviousFiles())), table.MetadataPreviousVersionsMaxDefault)
}

func TestCacheStaysWithinItsBudget(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(1), "id long")
	f.cache = cache.New(8 << 10)
	for i := range 30 {
		f.add(f.phantoms(1)...)
		equal(t, "files", len(f.files()), i+1)
		if held := f.cache.Bytes(); held > 8<<10 {
			t.Fatalf("the cache holds %d bytes", held)
		}
	}
}

// BenchmarkCommit times the nth commit of a table in a folder. Each adds a file
// to every one of 4 buckets, and replaces 4 deletion vectors.
func BenchmarkCommit(b *testing.B) {
	for _, n := range []int{10, 500} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			f := newFixtureInFolder(b, testLayout(4), "id long")
			random := rand.New(rand.NewPCG(1, 2))
			var all []lake.DataFile
			next := func() lake.Commit {
				c := lake.Commit{Base: f.now(), Columns: f.columns, Added: f.phantoms(4), Deletes: masks{}}
				all = append(all, c.Added...)
				for range 4 {
					c.Deletes[all[random.IntN(len(all))].Path] = roaring.BitmapOf(random.Uint32N(100))
				}
				return c
			}
			for range n - 1 {
				must(f.Commit(ctx, lake.Unguarded, next()))
			}
			commit, base := next(), f.stored()
			for b.Loop() {
				must(f.Commit(ctx, lake.Unguarded, commit))
				b.StopTimer()
				check(f.store.Delete(ctx, f.catalog.key(base.number+1, plainSuffix)))
				check(f.catalog.putHint(ctx, fmt.Sprint(base.number)))
				f.catalog.last.Store(base)
				b.StartTimer()
			}
		})
	}
}
