package lake_test

// Every format passes the tests in this file.

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
)

type masks = map[string]*roaring.Bitmap

func TestCreateIsRepeatableButNotForAnotherTable(t *testing.T) {
	t.Parallel()
	eachFormat(t, func(f *fixture) {
		check(f.format.Create(ctx, lake.Unguarded, f.layout, f.columns))
		head := f.head()
		f.equal("a new head", []any{head.Current.ID, head.Tarn.ID, head.SchemaID, head.LastFieldID, head.Altered}, []any{0, 0, 0, 4, ""})
		f.equal("location", store.WithoutScheme(f.Location()), f.store.Location(f.format.Dir(f.layout)))
		other := f.layout
		other.UUID = f.env.UUID().String()
		f.fails(f.format.Create(ctx, lake.Unguarded, other, f.columns), errs.ErrExists)
		_, err := f.format.Open(other).Head(ctx)
		f.fails(err, errs.ErrCorrupt, "another table")
	})
}

func TestFilesComeBackWithTheirPartitionsAndBounds(t *testing.T) {
	t.Parallel()
	eachFormat(t, func(f *fixture) {
		long := strings.Repeat("é/ ", 200)
		written := []lake.DataFile{f.write("north", 3, 5, 9), f.write("", -4), f.write(long, 1, 2)}
		s := f.commit(lake.Commit{Added: written, Properties: map[string]string{"tarn.test": "1"}})
		f.reopen()
		head := f.head()
		f.equal("the head", []any{head.Current.ID, head.Tarn.ID, head.Tarn.Properties["tarn.test"]}, []any{s.ID, s.ID, 1})
		files := must(f.Files(ctx, s.ID, f.columns))
		for _, want := range written {
			got := files[slices.IndexFunc(files, func(file lake.DataFile) bool { return file.Path == want.Path })]
			f.equal("the file", []any{got.Bucket, got.Partition, got.Rows, got.Bytes}, []any{want.Bucket, want.Partition, want.Rows, want.Bytes})
			f.equal("its keys' bounds", got.Stats[1], want.Stats[1])
			x := got.Stats[4]
			f.equal("it may have a NaN", !x.NaNsCounted || x.NaNs > 0, true)
		}
		f.equal("rows", f.rows(s.ID), []int64{-4, 1, 2, 3, 5, 9})
	})
}

func TestEverySnapshotAgreesWithAModel(t *testing.T) {
	t.Parallel()
	eachFormat(t, func(f *fixture) {
		random, history := rand.New(rand.NewPCG(1, 2)), map[ids.SnapshotID][]int64{}
		live, gone := map[string][]int64{}, masks{}
		var paths []string
		for round := range int64(45) {
			commit := lake.Commit{Deletes: masks{}}
			if len(paths) > 3 && random.IntN(4) == 0 {
				at := random.IntN(len(paths))
				commit.Removed = []string{paths[at]}
				paths = slices.Delete(paths, at, at+1)
			}
			keys := []int64{-round - 1, 100 + round, 200 + round}
			file := f.write([]string{"north", "north", "south"}[random.IntN(3)], keys...)
			commit.Added, paths, live[file.Path], gone[file.Path] = []lake.DataFile{file}, append(paths, file.Path), keys, roaring.New()
			for range random.IntN(3) {
				path := paths[random.IntN(len(paths))]
				gone[path].Add(random.Uint32N(2))
				commit.Deletes[path] = gone[path].Clone()
			}
			var rows []int64
			for _, path := range paths {
				for position, key := range live[path] {
					if !gone[path].ContainsInt(position) {
						rows = append(rows, key)
					}
				}
			}
			history[f.commit(commit).ID] = slices.Sorted(slices.Values(rows))
		}
		f.reopen()
		timeline := must(f.Timeline(ctx))
		f.equal("snapshots", []int{len(timeline), len(must(f.Snapshots(ctx)))}, []int{45, 45})
		for i, s := range timeline {
			f.equal(fmt.Sprint("snapshot ", i), f.rows(s.ID), history[s.ID])
			f.equal("it follows the one before", i == 0 || s.Parent == timeline[i-1].ID && !s.Time.Before(timeline[i-1].Time), true)
		}
	})
}

func TestBadCommitsChangeNothing(t *testing.T) {
	t.Parallel()
	eachFormat(t, func(f *fixture) {
		file := f.write("north", 1, 2)
		s := f.commit(lake.Commit{Added: []lake.DataFile{file}})
		astray := f.write("north", 3)
		astray.Bucket = 2
		before := f.keys()
		for words, commit := range map[string]lake.Commit{
			"twice":            {Added: []lake.DataFile{file}},
			"removes":          {Removed: []string{astray.Path}},
			"masks rows of":    {Deletes: masks{astray.Path: roaring.BitmapOf(0)}},
			"masks position 2": {Deletes: masks{file.Path: roaring.BitmapOf(2)}},
			"none of the 2":    {Added: []lake.DataFile{astray}},
		} {
			commit.Base, commit.Columns = f.head(), f.columns
			_, err := f.Commit(ctx, lake.Unguarded, commit)
			f.fails(err, errs.ErrInvalid, words)
		}
		f.equal("the head and the objects", []any{f.head().Current.ID, f.keys()}, []any{s.ID, before})
	})
}

func TestCommitLosesToAnotherEngineAndCanRestore(t *testing.T) {
	t.Parallel()
	eachFormat(t, func(f *fixture) {
		file := f.write("north", 1, 2, 3)
		own := f.commit(lake.Commit{Added: []lake.DataFile{file}, Deletes: masks{file.Path: roaring.BitmapOf(0)}})
		stale := f.head()
		theirs := f.commitOutside(lake.Commit{Removed: []string{file.Path}, Added: []lake.DataFile{f.write("north", 7)}})
		_, err := f.Commit(ctx, lake.Unguarded, lake.Commit{Base: stale, Columns: f.columns})
		f.fails(err, lake.ErrConflict)
		head := f.head()
		f.equal("the head", []any{head.Current.ID, head.Tarn.ID, head.RolledBack}, []any{theirs.ID, own.ID, false})
		files, objection, err := f.Foreign(ctx, theirs.ID, f.columns)
		f.equal("their files", []any{len(files), objection, err}, []any{1, "", nil})

		f.equal("restored", f.rows(f.commit(lake.Commit{Restore: &own.ID, Added: []lake.DataFile{f.write("south", 8)}}).ID), []int64{2, 3, 8})
		f.equal("emptied", f.rows(f.commit(lake.Commit{Restore: new(ids.NoSnapshot)}).ID), []int64{})
	})
}

func TestSchemaChangeRewritesNothing(t *testing.T) {
	t.Parallel()
	eachFormat(t, func(f *fixture) {
		f.commit(lake.Commit{Added: []lake.DataFile{f.write("north", -1, 2)}})
		before := f.columns
		f.columns = &schema.Schema{ID: 1, Fields: slices.Clone(before.Fields[:3])}
		f.columns.Fields[2].Name, f.columns.Fields[2].Type.Kind = "wide", schema.Long
		check(f.format.CheckChange(f.layout, before, f.columns))
		s := f.commit(lake.Commit{Added: []lake.DataFile{f.write("north", math.MaxInt64)}, Earlier: []*schema.Schema{before}})
		f.reopen()
		head := f.head()
		f.equal("the head", []any{head.SchemaID, head.LastFieldID, head.Altered}, []any{1, 4, ""})
		f.equal("rows", f.rows(s.ID), []int64{-1, 2, math.MaxInt64})
		var lowest []int64
		for _, file := range must(f.Files(ctx, s.ID, f.columns)) {
			lowest = append(lowest, file.Stats[3].Min.(int64))
		}
		f.equal("the least of the widened column", slices.Min(lowest), -1)
	})
}

func TestHistoryNamesAllThatRetainedSnapshotsNeed(t *testing.T) {
	t.Parallel()
	eachFormat(t, func(f *fixture) {
		var all []ids.SnapshotID
		var previous []string
		for round := range int64(5) {
			file := f.write("north", round, 10+round)
			commit := lake.Commit{Added: []lake.DataFile{file}, Removed: previous, Deletes: masks{file.Path: roaring.BitmapOf(1)}, Pins: all[:min(len(all), 2)]}
			all, previous = append(all, f.commit(commit).ID), []string{file.Path}
		}
		f.equal("pins", f.head().Pins, slices.Sorted(slices.Values(all[:2])))
		f.fails(f.Expire(ctx, lake.Unguarded, lake.Expiry{Base: f.head(), Snapshots: all[4:]}), errs.ErrInvalid)
		check(f.Expire(ctx, lake.Unguarded, lake.Expiry{Base: f.head(), Snapshots: []ids.SnapshotID{all[0], all[2]}, Pins: all[1:2]}))

		f.collect()
		f.reopen()
		var retained []ids.SnapshotID
		for _, s := range must(f.Snapshots(ctx)) {
			retained = append(retained, s.ID)
			f.equal("rows", f.rows(s.ID), []int{slices.Index(all, s.ID)})
		}
		f.equal("snapshots and pins", []any{retained, f.head().Pins}, []any{[]ids.SnapshotID{all[1], all[3], all[4]}, all[1:2]})
		f.equal("the timeline", len(must(f.Timeline(ctx))), 2)
		kinds := map[string]int{}
		for _, key := range f.keys() {
			kinds[f.KindOf(key)]++
		}
		f.equal("data files and deletion vectors", []int{kinds["data"], kinds["deletes"]}, []int{3, 3})
	})
}

// lateStore loses the answer to a commit, and lands it either at once or when told to.
type lateStore struct {
	store.Store
	atOnce bool
	land   func() error
}

var errLost = errors.New("the answer was lost")

func (s *lateStore) PutIfAbsent(ctx context.Context, key string, data []byte) error {
	if s.land = func() error { return s.Store.PutIfAbsent(ctx, key, data) }; s.atOnce {
		check(s.land())
	}
	return errLost
}

func TestCommitWhoseAnswerIsLost(t *testing.T) {
	t.Parallel()
	for _, atOnce := range []bool{true, false} {
		eachFormat(t, func(f *fixture) {
			first := f.commit(lake.Commit{Added: []lake.DataFile{f.write("north", 1)}})
			late := &lateStore{Store: f.store, atOnce: atOnce}
			_, err := f.over(late).Commit(ctx, lake.Unguarded, lake.Commit{Base: f.head(), Columns: f.columns, Added: []lake.DataFile{f.write("north", 2)}})
			f.equal("it fails, and not as a conflict", err != nil && !errors.Is(err, lake.ErrConflict), true)
			if atOnce {
				f.equal("Tarn's newest", f.rows(f.head().Tarn.ID), []int64{1, 2})
				return
			}
			check(f.Expire(ctx, lake.Unguarded, lake.Expiry{Base: f.head()}))
			f.collect()
			f.equal("it can no longer land", late.land() != nil, true)
			f.equal("the head", []any{f.head().Tarn.ID, f.rows(f.head().Current.ID)}, []any{first.ID, []int64{1}})
		})
	}
}

func TestDamagedManifestsAndVectorsAreNamed(t *testing.T) {
	t.Parallel()
	eachFormat(t, func(f *fixture) {
		file := f.write("north", 1, 2)
		s := f.commit(lake.Commit{Added: []lake.DataFile{file}, Deletes: masks{file.Path: roaring.BitmapOf(1)}})
		vector, damaged := must(f.Files(ctx, s.ID, f.columns))[0].Deletes, 0
		for _, key := range f.keys() {
			good := must(f.store.Get(ctx, key))
			at, found := map[string]int{"manifest": len(good) - 20, "deletes": int(vector.Offset) + 10}[f.KindOf(key)]
			if !found {
				continue
			}
			bad := slices.Clone(good)
			bad[at] ^= 1
			for _, harm := range []func() error{func() error { return f.store.Put(ctx, key, bad) }, func() error { return f.store.Delete(ctx, key) }} {
				check(harm())
				f.reopen()
				files, err := f.Files(ctx, s.ID, f.columns)
				if err == nil {
					_, err = f.ReadDeletes(ctx, files[0])
				}
				f.fails(err, errs.ErrCorrupt, key)
			}
			check(f.store.Put(ctx, key, good))
			damaged++
		}
		f.equal("several were damaged", damaged > 3, true)
	})
}
