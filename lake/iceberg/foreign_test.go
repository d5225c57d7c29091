package iceberg

import (
	"bytes"
	"errors"
	"path/filepath"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"
	ice "github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/catalog/hadoop"
	"github.com/apache/iceberg-go/table"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/lake"
)

func (f *fixture) foreignFile(content ice.ManifestEntryContent, name string, kind ice.FileFormat) *ice.DataFileBuilder {
	return must(ice.NewDataFileBuilder(*ice.UnpartitionedSpec, content, f.store.Location(name), kind, nil, nil, nil, 1, 100))
}

func (f *fixture) foreignData(name string, kind ice.FileFormat) ice.DataFile {
	return f.foreignFile(ice.EntryContentData, name, kind).Build()
}

func (f *fixture) foreignVector(name, target string) ice.DataFile {
	return f.foreignFile(ice.EntryContentPosDeletes, name, ice.PuffinFile).
		ReferencedDataFile(f.store.Location(target)).ContentOffset(4).ContentSizeInBytes(40).Build()
}

// commitForeign adds any file to a branch that starts from main, without iceberg-go's checks.
func (f *fixture) commitForeign(branch string, specID int, file ice.DataFile) {
	base := f.stored()
	p := &producer{lakeTable: f.lakeTable, first: base.metadata, snapshotID: int64(f.env.Uint64() >> 1), manifests: f.manifests(), parent: base.CurrentSnapshot()}
	content := ice.ManifestContent(min(file.ContentType(), 1))
	var out bytes.Buffer
	w := must(ice.NewManifestWriter(base.Version(), &out, *base.PartitionSpecByID(specID), base.CurrentSchema(), p.snapshotID, ice.WithManifestWriterContent(content)))
	check(errors.Join(w.Add(ice.NewManifestEntry(ice.EntryStatusADDED, nil, nil, nil, file)), w.Close()))
	location := must(p.writeFile(ctx, metadataDir, "%s.avro", out.Bytes()))
	p.manifests = append(p.manifests, must(w.ToManifestFile(location, int64(out.Len()))))
	snapshot := must(p.writeSnapshot(ctx, base))
	f.edit(func(b *table.MetadataBuilder) error {
		return errors.Join(b.AddSnapshot(snapshot), b.SetSnapshotRef(branch, p.snapshotID, table.BranchRef))
	})
}

func (f *fixture) alterForeign(columns string) {
	f.edit(func(b *table.MetadataBuilder) error {
		return errors.Join(b.AddSchema(toIcebergSchema(f.layout, parseColumns(columns))), b.SetCurrentSchemaID(lastAdded))
	})
}

func (f *fixture) repartitionForeign() {
	spec := ice.NewPartitionSpec(ice.PartitionField{SourceIDs: []int{1}, FieldID: 1007, Name: "b", Transform: ice.BucketTransform{NumBuckets: 9}})
	f.edit(func(b *table.MetadataBuilder) error {
		return errors.Join(b.AddPartitionSpec(&spec, false), b.SetDefaultSpecID(lastAdded))
	})
}

func TestIcebergGoCommitsToTheFolder(t *testing.T) {
	t.Parallel()
	f := newFixtureInFolder(t, testLayout(1), "id long, v string")
	first := f.write(record{int64(1), "a"}, record{int64(2), "b"}, record{int64(3), "c"})
	own := f.commit(lake.Commit{Added: []lake.DataFile{first}, Deletes: masks{first.Path: roaring.BitmapOf(0)}})
	catalog := must(hadoop.NewCatalog("other", filepath.Dir(filepath.Dir(f.Location())), nil))
	load := func() *table.Table { return must(catalog.LoadTable(ctx, table.Identifier{"db", "t"})) }

	tx := load().NewTransaction()
	check(tx.SetProperties(ice.Properties{"write.delete.mode": "merge-on-read"}))
	check(tx.Delete(ctx, ice.EqualTo(ice.Reference("id"), int64(3)), nil))
	must(tx.Commit(ctx))
	head := f.now()
	equal(t, "head", []any{head.Tarn.ID, head.Current.Parent, head.Altered}, []any{own.ID, own.ID, ""})
	equal(t, "the other engine's vector", must(f.ReadDeletes(ctx, f.files()[0])), "{0,2}")

	tx = load().NewTransaction()
	second := f.write(record{int64(4), "d"}, record{int64(5), "e"})
	check(tx.AddFiles(ctx, []string{second.Path}, nil, false))
	must(tx.Commit(ctx))
	for _, file := range f.files() {
		if file.Path == second.Path {
			equal(t, "the other engine's statistics", []any{file.Stats[1].Min, file.Stats[2].Max, file.Stats[2].Values}, "[4 e 2]")
		}
	}
	f.commit(lake.Commit{Deletes: masks{first.Path: roaring.BitmapOf(0, 1, 2), second.Path: roaring.BitmapOf(1)}})
	equal(t, "rows", scanTable(load()), "[[4 d]]")
}

func TestFilesStopsAtWhatItCannotDescribe(t *testing.T) {
	t.Parallel()
	for words, change := range map[string]func(f *fixture){
		"eq holds equality deletes": func(f *fixture) {
			f.commitForeign("main", 0, f.foreignFile(ice.EntryContentEqDeletes, "eq", ice.ParquetFile).EqualityFieldIDs([]int{1}).Build())
		},
		"x is an ORC file": func(f *fixture) { f.commitForeign("main", 0, f.foreignData("x", ice.OrcFile)) },
		"x is encrypted": func(f *fixture) {
			f.commitForeign("main", 0, f.foreignFile(ice.EntryContentData, "x", ice.ParquetFile).KeyMetadata([]byte("k")).Build())
		},
		"a is in the table twice": func(f *fixture) { f.commitForeign("main", 0, f.foreignData("a", ice.ParquetFile)) },
		"a has two deletion vectors": func(f *fixture) {
			f.commitForeign("main", 0, f.foreignVector("one", "a"))
			f.commitForeign("main", 0, f.foreignVector("two", "a"))
		},
		"x was written under partition spec 1": func(f *fixture) {
			f.repartitionForeign()
			file := must(ice.NewDataFileBuilder(f.stored().PartitionSpec(), ice.EntryContentData, "x", ice.ParquetFile, map[int]any{1007: int32(1)}, nil, nil, 1, 1))
			f.commitForeign("main", 1, file.Build())
		},
	} {
		f := newFixture(t, testLayout(1), "id long")
		own := f.add(lake.DataFile{Path: f.store.Location("a"), Rows: 5})
		change(f)
		_, err := f.Files(ctx, f.now().Current.ID, f.columns)
		expect.Error(t, err, errs.ErrStopped, words)
		equal(t, "files of Tarn's snapshot", len(must(f.Files(ctx, own.ID, f.columns))), 1)
	}
}

func TestDanglingVectorMasksNothing(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(1), "id long")
	f.add()
	f.commitForeign("main", 0, f.foreignVector("one", "a"))
	f.commitForeign("main", 0, f.foreignVector("two", "b"))
	equal(t, "files", len(f.files()), 0)
	f.commitForeign("main", 0, f.foreignData("a", ice.ParquetFile))
	s := f.add(lake.DataFile{Path: f.store.Location("b"), Rows: 5})
	equal(t, "vectors removed", s.Properties["removed-dvs"], 1)
	equal(t, "vectors", []lake.DeletionVector{f.files()[0].Deletes, f.files()[1].Deletes}, make([]lake.DeletionVector, 2))
}

func TestAlteredSaysWhatChanged(t *testing.T) {
	t.Parallel()
	alter := func(columns string) func(*fixture) { return func(f *fixture) { f.alterForeign(columns) } }
	for want, change := range map[string]func(*fixture){
		`column "extra" was added`:                         alter("id long, n int, extra int"),
		`column "n" was dropped`:                           alter("id long"),
		`column "n" was renamed to "m"`:                    alter("id long, m int"),
		`column "n" was changed from int to long`:          alter("id long, n long"),
		`column "n" was changed in whether it may be null`: alter("id long, n int not null"),
		"the partitioning was changed to bucket[9](id)":    (*fixture).repartitionForeign,
		"": func(f *fixture) {
			fields := f.stored().CurrentSchema().Fields()
			fields[1].Doc = "a comment"
			f.edit(func(b *table.MetadataBuilder) error {
				return errors.Join(b.AddSchema(ice.NewSchemaWithIdentifiers(0, []int{1}, fields[1], fields[0])), b.SetCurrentSchemaID(lastAdded))
			})
		},
	} {
		f := newFixture(t, testLayout(2), "id long, n int")
		f.add(f.write(record{int64(1), int64(2)}))
		change(f)
		equal(t, "altered", []any{f.now().Altered, f.now().SchemaID}, []any{want, 0})
		f.add()
		equal(t, "altered after Tarn's commit", f.now().Altered, "")
		equal(t, "rows", f.scan(table.WithSelectedFields("n")), "[[2]]")
	}
}

func TestLaterFormatVersionStopsCommits(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(1), "id long")
	data := must(f.store.Get(ctx, f.catalog.key(1, plainSuffix)))
	check(f.store.Put(ctx, f.catalog.key(2, plainSuffix), bytes.Replace(data, []byte(`"format-version":3`), []byte(`"format-version" : 4`), 1)))
	equal(t, "altered", f.now().Altered, "the format version was changed to 4")
	_, err := f.try(lake.Commit{})
	expect.Error(t, err, errs.ErrStopped, "only Iceberg format versions 2 and 3")
}
