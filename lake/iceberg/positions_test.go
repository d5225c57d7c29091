package iceberg

import (
	"bytes"
	"fmt"
	"path"
	"strings"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"
	ice "github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/lake"
)

func newVersion2(t *testing.T, layout catalog.Layout, columns string) *fixture {
	layout.Options.FormatVersion = 2
	return newFixture(t, layout, columns)
}

func (f *fixture) writeIDs(ids ...int64) lake.DataFile {
	var records []record
	for _, id := range ids {
		records = append(records, record{id})
	}
	return f.write(records...)
}

// deleteFiles returns the head's live delete entries, as iceberg-go reads them.
func (f *fixture) deleteFiles() (files []ice.DataFile) {
	for _, listed := range f.manifests() {
		if listed.ManifestContent() == ice.ManifestContentDeletes {
			check(f.readEntries(ctx, listed, func(e ice.ManifestEntry) error {
				files = append(files, e.DataFile())
				return nil
			}))
		}
	}
	return files
}

func TestEachMaskedFileHasOnePositionDeleteFile(t *testing.T) {
	t.Parallel()
	f := newVersion2(t, testLayout(1, by(2, schema.Identity, 0)), "id long, zone string")
	zone := strings.Repeat("z", 40)
	file := f.write(record{int64(0), zone}, record{int64(1), zone}, record{int64(2), zone})
	f.commit(lake.Commit{Added: []lake.DataFile{file, f.write(record{int64(3), "b"})}, Deletes: masks{file.Path: roaring.BitmapOf(2)}})
	s := f.commit(lake.Commit{Deletes: masks{file.Path: roaring.BitmapOf(0, 2)}})
	equal(t, "rows", f.scan(table.WithSelectedFields("id")), "[[1] [3]]")
	equal(t, "summary", []string{s.Properties["added-position-delete-files"], s.Properties["removed-position-delete-files"], s.Properties["added-dvs"], s.Properties["total-position-deletes"]}, "[1 1  2]")

	equal(t, "delete files", len(f.deleteFiles()), 1)
	d := f.deleteFiles()[0]
	equal(t, "its kind", []any{d.ContentType(), d.FileFormat(), d.Count(), d.SortOrderID()}, []any{ice.EntryContentPosDeletes, ice.ParquetFile, 2, nil})
	equal(t, "its place", []any{path.Dir(f.keyOf(d.FilePath())), d.Partition()[1000]}, []any{path.Dir(f.keyOf(file.Path)), zone})
	equal(t, "its size", d.FileSizeBytes(), len(must(f.store.Get(ctx, f.keyOf(d.FilePath())))))
	equal(t, "its data file", []string{*d.ReferencedDataFile(), string(d.LowerBoundValues()[pathFieldID]), string(d.UpperBoundValues()[pathFieldID])}, []string{file.Path, file.Path, file.Path})
	for _, listed := range f.manifests() {
		equal(t, "a manifest's version", must(ice.NewManifestReader(listed, bytes.NewReader(must(f.store.Get(ctx, f.keyOf(listed.FilePath())))))).Version(), 2)
	}
	for _, word := range []string{"row-id", "added-rows"} {
		equal(t, "the metadata has "+word, bytes.Contains(must(f.Metadata(ctx)).JSON, []byte(word)), false)
	}
	equal(t, "lineage", len(f.LineageFields()), 0)
}

func TestPositionsAreChecked(t *testing.T) {
	t.Parallel()
	mask := roaring.New()
	mask.AddRange(5, 300_000)
	var out bytes.Buffer
	size := must(encodePositions(&out, "a", mask, false))
	equal(t, "its size", size, int64(out.Len()))
	read := func(path string, rows, masked int64) (*roaring.Bitmap, error) {
		return decodePositions(out.Bytes(), lake.DataFile{Path: path, Rows: rows, Deletes: lake.DeletionVector{Rows: masked}})
	}
	equal(t, "the mask of several row groups", must(read("a", 300_000, 299_995)).Equals(mask), true)
	for words, args := range map[string]struct {
		path         string
		rows, masked int64
	}{"names the data file a": {"b", 300_000, 299_995}, "position 299999 of": {"a", 299_999, 299_995}, "its manifest says 7": {"a", 300_000, 7}} {
		_, err := read(args.path, args.rows, args.masked)
		equal(t, fmt.Sprint(err, " says ", words), strings.Contains(fmt.Sprint(err), words), true)
	}
}

func TestACommitReplacesOtherEnginesPositionDeletes(t *testing.T) {
	t.Parallel()
	f := newVersion2(t, testLayout(1), "id long")
	a, b, c := f.writeIDs(0, 1, 2), f.writeIDs(3, 4, 5), f.writeIDs(6, 7)
	f.commit(lake.Commit{Added: []lake.DataFile{a, b, c}, Deletes: masks{a.Path: roaring.BitmapOf(0), c.Path: roaring.BitmapOf(0)}})
	untouched := f.files()[2].Deletes
	for _, rows := range [][]record{
		{{a.Path, int64(1)}, {a.Path, int64(1)}, {b.Path, int64(0)}, {b.Path, int64(99)}}, {{b.Path, int64(2)}}, {{"/lake/gone", int64(0)}},
	} {
		f.commitFile(ice.EntryContentPosDeletes, f.writeFields(positionDeleteFields, rows...), nil)
	}
	f.wantForeign("", "[0 {0,1} 0 {0,2} 0 {0}]")

	s := f.add()
	equal(t, "rows", f.scan(), "[[2] [4] [7]]")
	equal(t, "delete files", []any{len(f.deleteFiles()), s.Properties["total-delete-files"], s.Properties["total-position-deletes"]}, "[3 3 5]")
	for _, file := range f.files() {
		equal(t, "a mask is one file of Tarn's", file.Deletes.Parquet, true)
		equal(t, "it is the one from before", file.Deletes == untouched, file.Path == c.Path)
	}
}

func TestUpgradeBringsVectorsLineageAndDefaults(t *testing.T) {
	t.Parallel()
	for _, byTarn := range []bool{true, false} {
		f := newVersion2(t, testLayout(1), "id long")
		f.evolve("id long, n int")
		f.setDefault("n", int64(7))
		file := f.write(record{int64(0), int64(7)}, record{int64(1), int64(7)})
		before := f.commit(lake.Commit{Added: []lake.DataFile{file}, Deletes: masks{file.Path: roaring.BitmapOf(0)}})
		equal(t, "version 2", []any{f.files()[0].Lineage.Known, f.stored().CurrentSchema().Field(1).InitialDefault}, []any{false, nil})
		if byTarn {
			f.commit(lake.Commit{Options: catalog.LakeOptions{FormatVersion: 3}})
			equal(t, "the default", f.stored().CurrentSchema().Field(1).InitialDefault, 7)
		} else {
			f.edit(func(b *table.MetadataBuilder) error { return b.SetFormatVersion(3) })
		}
		for range 3 {
			f.commit(lake.Commit{Options: catalog.LakeOptions{FormatVersion: 2}})
			equal(t, "the head", []any{f.now().FormatVersion, f.now().Altered}, []any{3, ""})
			equal(t, "row ids, given once", []any{f.files()[0].Lineage, f.stored().NextRowID()}, []any{lake.Lineage{Known: true, Sequence: 1}, 2})
		}
		equal(t, "deletes", []any{len(f.deleteFiles()), f.deleteFiles()[0].FileFormat()}, []any{1, ice.PuffinFile})
		equal(t, "rows", f.scan(), "[[1 7]]")
		equal(t, "the mask before", must(f.ReadDeletes(ctx, must(f.Files(ctx, before.ID, f.columns))[0])), "{0}")
		f.commit(lake.Commit{Restore: &before.ID})
		equal(t, "deletes after a restore", f.deleteFiles()[0].FileFormat(), ice.PuffinFile)
	}
}

func TestDamagedPositionsDoNotHoldUpAnUpgrade(t *testing.T) {
	t.Parallel()
	f := newVersion2(t, testLayout(1), "id long")
	file := f.writeIDs(0, 1)
	f.commit(lake.Commit{Added: []lake.DataFile{file}, Deletes: masks{file.Path: roaring.BitmapOf(0)}})
	check(f.store.Delete(ctx, f.keyOf(f.files()[0].Deletes.Path)))
	f.commit(lake.Commit{Options: catalog.LakeOptions{FormatVersion: 3}})
	_, err := f.ReadDeletes(ctx, f.files()[0])
	expect.Error(t, err, errs.ErrCorrupt, "is missing")
}
