package iceberg

import (
	"fmt"
	"strings"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"
	ice "github.com/apache/iceberg-go"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/lake"
)

// commitFile commits a Parquet file as another engine: under spec 0, or else in a partition of repartitionForeign's.
func (f *fixture) commitFile(content ice.ManifestEntryContent, file lake.DataFile, partition any, equalityIDs ...int) {
	specID, values := 0, map[int]any{}
	if partition != nil {
		specID, values[1007] = 1, int32(partition.(int))
	}
	b := must(ice.NewDataFileBuilder(*f.stored().PartitionSpecByID(specID), content, file.Path, ice.ParquetFile, values, nil, nil, file.Rows, file.Bytes))
	if equalityIDs != nil {
		b.EqualityFieldIDs(equalityIDs)
	}
	f.commitForeign("main", specID, b.Build())
}

// wantForeign compares each file's bucket and masked positions.
func (f *fixture) wantForeign(objection, want string) {
	f.t.Helper()
	_, strict := f.Files(ctx, f.now().Current.ID, f.columns)
	files, said, err := f.Foreign(ctx, f.now().Current.ID, f.columns)
	if check(err); objection != "" {
		equal(f.t, "objection", said, strict)
		equal(f.t, "objection", strings.Contains(said, objection), true)
	} else {
		equal(f.t, "objection", said, "")
	}
	var got []string
	for _, file := range files {
		positions := must(f.ReadDeletes(ctx, file))
		equal(f.t, "deletes", []any{file.Deletes.Rows, file.Deletes.Path == ""}, []any{positions.GetCardinality(), positions.IsEmpty()})
		got = append(got, fmt.Sprint(file.Bucket, positions))
	}
	equal(f.t, "files", got, want)
}

func TestForeignResolvesEveryKindOfDelete(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(1), "id long, v string")
	rows := []record{{int64(0), "a"}, {int64(1), ""}, {int64(2), nil}, {int64(3), "b"}, {int64(4), "c"}}
	first := f.write(rows...)
	f.commit(lake.Commit{Added: []lake.DataFile{first}, Deletes: masks{first.Path: roaring.BitmapOf(4)}})
	f.commitFile(ice.EntryContentData, f.write(rows...), nil)
	f.wantForeign("", "[0 {4} 0 {}]")

	later := f.write(rows...)
	f.commitFile(ice.EntryContentPosDeletes, f.writeFields(positionDeleteFields, record{first.Path, int64(0)}, record{first.Path, int64(99)}, record{later.Path, int64(0)}), nil)
	f.wantForeign("", "[0 {0,4} 0 {}]")

	// A null deletes nulls, and not the empty string. Deletes spare the rows that come after them.
	f.commitFile(ice.EntryContentEqDeletes, f.writeFields(f.columns.Fields[1:], record{nil}), nil, 2)
	f.commitFile(ice.EntryContentData, later, nil)
	f.wantForeign("equality deletes", "[0 {0,2,4} 0 {2} 0 {}]")

	// A partitioned delete keeps to its spec and partition. An unpartitioned one applies to all.
	f.repartitionForeign()
	f.commitFile(ice.EntryContentData, f.write(rows...), 1)
	f.commitFile(ice.EntryContentData, f.write(rows...), 2)
	f.commitFile(ice.EntryContentEqDeletes, f.write(rows[1], record{int64(0), "b"}), 2, 1, 2)
	f.commitFile(ice.EntryContentEqDeletes, f.write(rows[3]), nil, 1)
	f.wantForeign("equality deletes", "[0 {0,2,3,4} 0 {2,3} 0 {3} -1 {3} -1 {1,3}]")

	// Listed again, the first file has all its rows back.
	f.commitFile(ice.EntryContentData, first, nil)
	f.wantForeign("equality deletes", "[0 {2,3} 0 {3} -1 {3} -1 {1,3} 0 {}]")
}

func TestEqualityDeletesOnAColumnThatTarnLacks(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(1), "id long")
	f.add(f.write(record{int64(1)}))
	f.alterForeign("id long, extra string")
	wider := parseColumns("id long, extra string").Fields
	f.commitFile(ice.EntryContentData, f.writeFields(wider, record{int64(2), "x"}, record{int64(3), "y"}), nil)
	f.commitFile(ice.EntryContentEqDeletes, f.writeFields(wider[1:], record{"y"}), nil, 2)
	f.alterForeign("id long")
	f.wantForeign("equality deletes", "[0 {} 0 {1}]")
}

func TestEqualityDeletesBeyondTheBudget(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(1), "id long")
	f.add(f.write(record{int64(0)}, record{int64(1)}, record{int64(2)}, record{int64(3)}))
	f.commitFile(ice.EntryContentEqDeletes, f.write(record{int64(3)}, record{int64(0)}, record{int64(2)}), nil, 1)
	h := &foreignContents{lakeTable: f.lakeTable, version: f.stored(), columns: f.columns, byPath: map[string]*foreignFile{}}
	check(h.read(ctx, f.now().Current.ID))
	check(h.applyEqualities(ctx, h.deletes, 1))
	equal(t, "positions", h.data[0].Deletes.Resolved, "{0,2,3}")
}

func TestForeignJoinsTwoVectors(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(1), "id long")
	file := f.phantoms(1)[0]
	f.commit(lake.Commit{Added: []lake.DataFile{file}, Deletes: masks{file.Path: roaring.BitmapOf(1)}})
	older := f.files()[0].Deletes
	f.commit(lake.Commit{Deletes: masks{file.Path: roaring.BitmapOf(2)}})
	f.commitForeign("main", 0, f.foreignFile(ice.EntryContentPosDeletes, f.keyOf(older.Path), ice.PuffinFile).
		ReferencedDataFile(file.Path).ContentOffset(older.Offset).ContentSizeInBytes(older.Bytes).Build())
	f.wantForeign("two deletion vectors", "[0 {1,2}]")
}

func TestForeignStopsAtWhatItCannotRead(t *testing.T) {
	t.Parallel()
	for words, change := range map[string]func(f *fixture){
		"ORC": func(f *fixture) { f.commitForeign("main", 0, f.foreignData("x", ice.OrcFile)) },
		"encrypted": func(f *fixture) {
			f.commitForeign("main", 0, f.foreignFile(ice.EntryContentData, "x", ice.ParquetFile).KeyMetadata([]byte("k")).Build())
		},
		"outside the lake": func(f *fixture) { f.add(lake.DataFile{Path: "/elsewhere/x"}) },
		"field with id 3": func(f *fixture) {
			f.commitFile(ice.EntryContentEqDeletes, f.writeFields(f.columns.Fields[:1], record{int64(1)}), nil, 3)
		},
	} {
		f := newFixture(t, testLayout(1), "id long, s struct<a: int>")
		f.add()
		change(f)
		_, _, err := f.Foreign(ctx, f.now().Current.ID, f.columns)
		expect.Error(t, err, errs.ErrStopped, words)
	}
}
