package paimon

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow/decimal128"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/internal/dvblob"
)

// The suite in package lake tests what all formats do, and interop runs Paimon's own readers.

var ctx = context.Background()

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func equal(t *testing.T, what string, got, want any) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}

var (
	everyType = must(schema.ParseColumns("a boolean, b int, c long, d float, e double, f decimal(9,2), g decimal(38,0), h date, i timestamp, j string, k binary, l string"))
	someRow   = []schema.Value{
		true, int64(-2), int64(math.MinInt64), 0.5, -1.25, decimal128.FromI64(-5), decimal128.FromI64(-129), int64(1), int64(-1), "7 bytes", "nine byte", nil,
	}
)

func TestStoredBytes(t *testing.T) {
	t.Parallel()
	stored := encodeRow(everyType, someRow)
	want := `0000000c 0000080000000000
		0100000000000000 feffffff00000000 0000000000000080 0000003f00000000 000000000000f4bf fbffffffffffffff
		0200000068000000 0100000000000000 583e0f0078000000 3720627974657387 0900000080000000 0000000000000000
		ff7f0000000000000000000000000000 ffffffffffffffff 6e696e65206279746500000000000000`
	equal(t, "the row", hex.EncodeToString(stored), strings.Join(strings.Fields(want), ""))
	equal(t, "its values", must(decodeRow(everyType, stored)), someRow)
}

func FuzzDecodeRow(f *testing.F) {
	stored := encodeRow(everyType, someRow)
	for at := 0; at < len(stored); at += 4 {
		f.Add(slices.Concat(stored[:at], []byte{0xff, 0xff, 0xff, 0x7f}, stored[at+4:]))
		f.Add(stored[:at])
	}
	f.Fuzz(func(t *testing.T, stored []byte) {
		if values, err := decodeRow(everyType, stored); err == nil && len(values) != len(everyType) {
			t.Errorf("got %d values", len(values))
		}
	})
}

// The buckets are those that pypaimon 2.1.0 computes.
func TestBucketsArePaimons(t *testing.T) {
	t.Parallel()
	var buckets []int
	for _, i := range []int{0, 1, 2, 5, 6, 7, 8, 9, 10} {
		buckets = append(buckets, new(format).Bucketer(everyType[i].Type, 1000)(schema.AppendPlain(nil, everyType[i].Type, someRow[i])))
	}
	equal(t, "buckets", buckets, "[398 945 119 54 469 398 319 573 281]")
}

func TestNoTwoFilesOfALevelOverlap(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	var files []*entry
	highest := int32(0)
	for n := range 300 {
		first := random.Int64N(100)
		file := &entry{file: lake.DataFile{FirstKey: []schema.Value{"a", first}, LastKey: []schema.Value{"a", first + random.Int64N(60)}}}
		file.File.Level = levelFor(file, files)
		for _, other := range files {
			apart := other.file.LastKey[1].(int64) < first || file.file.LastKey[1].(int64) < other.file.FirstKey[1].(int64)
			if file.File.Level < 1 || !apart && (other.File.Level == file.File.Level || n < topLevel && other.File.Level < file.File.Level) {
				t.Fatalf("file %d is at level %d, and overlaps an older one at level %d", n, file.File.Level, other.File.Level)
			}
		}
		if files, highest = append(files, file), max(highest, file.File.Level); n > topLevel && random.IntN(3) == 0 {
			at := random.IntN(len(files))
			files = slices.Delete(files, at, at+1)
		}
	}
	equal(t, "the levels ran out", highest > topLevel, true)
}

var oneColumn = &schema.Schema{Fields: []schema.Field{{ID: 1, Name: "id", Type: schema.Type{Kind: schema.Long}, Required: true}}}

// newTable returns a table of one column, after some commits that each add a file that does not exist.
func newTable(commits int) (*table, store.Store) {
	e, columns := env.Seeded(1), oneColumn
	s := store.NewMemory(e)
	f := New(s, e).(*format)
	t := f.open(catalog.Layout{Namespace: "db", Name: "t", UUID: "u", OwnDir: "own", Key: []int{1}, BucketKey: 1, Buckets: 1})
	must(0, f.Create(ctx, lake.Unguarded, t.layout, columns))
	for range commits {
		file := lake.DataFile{Path: s.Location(t.NewDataKey(columns, 0, nil)), Rows: 3, FirstKey: []schema.Value{int64(1)}, LastKey: []schema.Value{int64(1)}}
		must(t.Commit(ctx, lake.Unguarded, lake.Commit{Base: must(t.Head(ctx)), Columns: columns, Added: []lake.DataFile{file}}))
	}
	return t, s
}

func TestManifestsStayFew(t *testing.T) {
	t.Parallel()
	table, _ := newTable(100)
	c := must(table.contentsOf(ctx, must(table.load(ctx)).latest))
	equal(t, "files, and whether few manifests hold them", []any{len(c.live), len(c.manifests) <= 8}, []any{100, true})
}

func TestTarnsNewestIsFoundWithoutItsCopyOrItsFile(t *testing.T) {
	t.Parallel()
	table, s := newTable(3)
	for _, key := range []string{table.copyKey(3), table.pinKey(3)} {
		must(0, s.Put(ctx, table.copyKey(3), []byte("damaged")))
		must(0, s.Delete(ctx, key))
		head := must(table.reload(ctx)).head
		equal(t, "without "+key, []any{head.Tarn.ID, head.RolledBack, must(table.exists(ctx, key))}, []any{3, false, true})
	}
	must(0, s.Put(ctx, table.snapshotKey(3), []byte(strings.Replace(string(must(s.Get(ctx, table.snapshotKey(3)))), `"APPEND"`, `"APPENE"`, 1))))
	_, err := table.Head(ctx)
	equal(t, "a changed snapshot file is damage", isCorrupt(err) && strings.Contains(err.Error(), table.snapshotKey(3)), true)
	must(0, s.Delete(ctx, table.snapshotKey(3)))
	head := must(table.Head(ctx))
	equal(t, "without its file", []any{head.Current.ID, head.Tarn.ID, head.RolledBack, len(must(table.Files(ctx, 3, nil)))}, []any{2, 3, true, 3})
}

func TestConsumersAndBranchesHoldOffGC(t *testing.T) {
	t.Parallel()
	table, s := newTable(3)
	must(0, s.Put(ctx, table.key("consumer", "consumer-flink"), []byte(`{"nextSnapshot": 2}`)))
	history := must(table.History(ctx))
	equal(t, "refs", []any{history.Snapshots[0].Refs, history.Snapshots[1].Refs, history.Frozen}, "[[] [consumer-flink] false]")
	equal(t, "its file is kept", slices.Contains(history.Needed, table.key("consumer", "consumer-flink")), true)
	equal(t, "an expiry", table.Expire(ctx, lake.Unguarded, lake.Expiry{Base: history.Head, Snapshots: []ids.SnapshotID{1, 2}}) != nil, true)
	must(0, s.Put(ctx, table.key("branch", "branch-b", "snapshot", "snapshot-1"), []byte("{}")))
	equal(t, "frozen by a branch", must(table.History(ctx)).Frozen, true)
}

func TestADamagedPinIsMadeAgain(t *testing.T) {
	t.Parallel()
	table, s := newTable(3)
	must(0, s.Put(ctx, table.pinKey(3), []byte("{")))
	equal(t, "snapshots", len(must(table.Snapshots(ctx))), 3)
	equal(t, "the pin", must(s.Get(ctx, table.pinKey(3))), must(s.Get(ctx, table.snapshotKey(3))))
}

func TestAChangedSchemaFileIsDamage(t *testing.T) {
	t.Parallel()
	for _, change := range [][2]string{
		{"BIGINT", "INT"},
		{`"bucket": "1"`, `"bucket": "3"`},
		{`"true"`, `"trve"`},
		{`"file.format"`, `"file.formal"`},
		{`"num-levels"`, `"sequence.field"`},
	} {
		table, s := newTable(1)
		key := table.schemaKey(0)
		must(0, s.Put(ctx, key, []byte(strings.Replace(string(must(s.Get(ctx, key))), change[0], change[1], 1))))
		_, err := table.reload(ctx)
		equal(t, fmt.Sprint("with ", change[1], " the error ", err), isCorrupt(err) && strings.Contains(err.Error(), key), true)
	}
}

func TestAnIndexFileIsInspectedAlone(t *testing.T) {
	t.Parallel()
	file := slices.Concat([]byte{vectorFileVersion}, must(dvblob.Encode(roaring.BitmapOf(1, 2), dvblob.Narrow)), must(dvblob.Encode(roaring.BitmapOf(7), dvblob.Narrow)))
	for size, want := range map[int]string{len(file): "[{1,2} {7}] false", len(file) - 1: "[{1,2}] true"} {
		var found []*roaring.Bitmap
		err := InspectIndexFile(bytes.NewReader(file[:size]), int64(size), func(_ int64, positions *roaring.Bitmap) { found = append(found, positions) })
		equal(t, "the vectors, and whether one is damaged", fmt.Sprint(found, err != nil), want)
	}
	equal(t, "what is recognised", []bool{IsIndexFile(file), IsIndexFile(file[1:])}, []bool{true, false})
}

// deltaOf returns the entries that the newest snapshot deletes and adds.
func deltaOf(t *table) (leaving, arriving []*entry) {
	s := must(t.load(ctx)).latest
	for _, m := range must(t.readManifests(ctx, s.Delta, s.DeltaBytes)) {
		for _, e := range m.entries {
			if e.Kind == deleted {
				leaving = append(leaving, e)
			} else {
				arriving = append(arriving, e)
			}
		}
	}
	return leaving, arriving
}

func TestADeletingEntryEqualsTheAddingOne(t *testing.T) {
	t.Parallel()
	table, _ := newTable(1)
	_, adding := deltaOf(table)
	must(table.Commit(ctx, lake.Unguarded, lake.Commit{Base: must(table.Head(ctx)), Columns: oneColumn, Removed: []string{adding[0].file.Path}}))
	deleting, _ := deltaOf(table)
	if !reflect.DeepEqual(deleting[0].File, adding[0].File) {
		t.Errorf("%+v does not undo %+v", deleting[0].File, adding[0].File)
	}
}

func TestAMaskGivesItsTreesFilesIdentitiesThatTheyNeverHad(t *testing.T) {
	t.Parallel()
	table, _ := newTable(3)
	seen := map[identity]bool{}
	for position := range uint32(3) {
		live := must(table.contentsOf(ctx, must(table.load(ctx)).latest)).live
		for _, e := range live {
			equal(t, "an identity is used again", seen[e.identity()], false)
			seen[e.identity()] = true
		}
		masks := map[string]*roaring.Bitmap{live[0].file.Path: roaring.BitmapOf(position)}
		s := must(table.Commit(ctx, lake.Unguarded, lake.Commit{Base: must(table.Head(ctx)), Columns: oneColumn, Deletes: masks}))
		leaving, arriving := deltaOf(table)
		equal(t, "the commit", []any{s.Operation, len(leaving), len(arriving), s.Properties["total-records"]}, "[overwrite 3 3 9]")
	}
}

// Paimon's C++ reader knows a file by its name and level, and leaves out one that any entry removes.
func TestNoSnapshotRemovesAndAddsAFileAtOneLevel(t *testing.T) {
	t.Parallel()
	for _, files := range []int{1, 3, topLevel + 2} {
		table, _ := newTable(files)
		for round := range uint32(6) {
			live := must(table.contentsOf(ctx, must(table.load(ctx)).latest)).live
			masks := map[string]*roaring.Bitmap{live[0].file.Path: roaring.BitmapOf(round % 3)}
			must(table.Commit(ctx, lake.Unguarded, lake.Commit{Base: must(table.Head(ctx)), Columns: oneColumn, Deletes: masks}))
			leaving, arriving := deltaOf(table)
			equal(t, "files renewed", len(arriving), files)
			was := map[string]int32{}
			for _, e := range leaving {
				was[e.file.Path] = e.File.Level
			}
			for _, e := range arriving {
				if level := e.File.Level; level == was[e.file.Path] || level < 1 || int(level) > max(topLevel, files+1) {
					t.Fatalf("one of %d files moves from level %d to %d", files, was[e.file.Path], level)
				}
				for _, other := range arriving {
					equal(t, "the order of two levels", cmp.Compare(e.File.Level, other.File.Level), cmp.Compare(was[e.file.Path], was[other.file.Path]))
				}
			}
		}
	}
}

func TestACommitSetsTheReadersOptionsAgain(t *testing.T) {
	t.Parallel()
	table, _ := newTable(1)
	theirs := *must(table.load(ctx)).schema
	theirs.ID, theirs.Options = 1, maps.Clone(theirs.Options)
	maps.Copy(theirs.Options, map[string]string{"changelog-producer": "none", "streaming-read-overwrite": "true", "lookup.cache": "memory", "own": "kept"})
	must(0, table.putSchema(ctx, lake.Unguarded, &theirs))
	for range 2 {
		must(table.Commit(ctx, lake.Unguarded, lake.Commit{Base: must(table.Head(ctx)), Columns: oneColumn}))
	}
	s := must(table.load(ctx)).schema
	equal(t, "the schema", []any{s.ID, s.Options["changelog-producer"], s.Options["streaming-read-overwrite"], s.Options["lookup.cache"], s.Options["own"]}, []any{2, "lookup", "", "memory", "kept"})
}
