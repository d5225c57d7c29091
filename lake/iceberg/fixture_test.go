package iceberg

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	ice "github.com/apache/iceberg-go"
	iceio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
)

const testUUID = "9c12d441-03fe-4693-9a96-a0705ddf69c1"

type (
	record = []schema.Value
	masks  = map[string]*roaring.Bitmap
)

var ctx = context.Background()

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func equal(t testing.TB, what string, got, want any) {
	t.Helper()
	if g, w := fmt.Sprint(got), fmt.Sprint(want); g != w {
		t.Fatalf("%s:\n got %s\nwant %s", what, g, w)
	}
}

func parseColumns(text string) *schema.Schema {
	fields, _ := schema.AssignIDs(must(schema.ParseColumns(text)), 0)
	return &schema.Schema{Fields: fields}
}

// testLayout has the first column as its key.
func testLayout(buckets int, partitions ...schema.Partition) catalog.Layout {
	return catalog.Layout{Namespace: "db", Name: "t", UUID: testUUID, Key: []int{1}, BucketKey: 1, Buckets: buckets, Partitions: partitions}
}

// spyStore counts what passes through it.
type spyStore struct {
	store.Store
	avroOpens, created atomic.Int64
	// putIfAbsent, if set, stands in for the store's.
	putIfAbsent func(key string, data []byte) error
}

func (s *spyStore) Get(ctx context.Context, key string) ([]byte, error) {
	if strings.HasSuffix(key, ".avro") {
		s.avroOpens.Add(1)
	}
	return s.Store.Get(ctx, key)
}

func (s *spyStore) Create(ctx context.Context, key string) (store.Writer, error) {
	s.created.Add(1)
	return s.Store.Create(ctx, key)
}

func (s *spyStore) PutIfAbsent(ctx context.Context, key string, data []byte) error {
	if s.putIfAbsent != nil {
		return s.putIfAbsent(key, data)
	}
	return s.Store.PutIfAbsent(ctx, key, data)
}

type fixture struct {
	*lakeTable
	t       testing.TB
	spy     *spyStore
	columns *schema.Schema
}

func newFixture(t testing.TB, layout catalog.Layout, columns string) *fixture {
	return newFixtureOn(t, vfs.NewMem(), "/lake", layout, columns)
}

func newFixtureOn(t testing.TB, fsys vfs.FS, root string, layout catalog.Layout, columns string) *fixture {
	e := env.Seeded(1)
	f := &fixture{t: t, columns: parseColumns(columns), lakeTable: &lakeTable{format: &format{env: e}, layout: layout}}
	f = f.on(store.NewFolder(fsys, root, e))
	check(f.Create(ctx, lake.Unguarded, layout, f.columns))
	return f
}

// on returns the table as a new process would see it in s.
func (f *fixture) on(s store.Store) *fixture {
	spy := &spyStore{Store: s}
	return &fixture{New(spy, f.env).Open(f.layout).(*lakeTable), f.t, spy, f.columns}
}

func (f *fixture) reopen() *fixture { return f.on(f.spy.Store) }

func (f *fixture) now() lake.Head { return must(f.Head(ctx)) }

func (f *fixture) try(c lake.Commit) (lake.Snapshot, error) {
	c.Base, c.Columns = f.now(), f.columns
	return f.Commit(ctx, lake.Unguarded, c)
}

func (f *fixture) commit(c lake.Commit) lake.Snapshot { return must(f.try(c)) }

func (f *fixture) add(files ...lake.DataFile) lake.Snapshot {
	return f.commit(lake.Commit{Added: files})
}

func (f *fixture) files() []lake.DataFile { return must(f.Files(ctx, f.now().Current.ID, f.columns)) }

func (f *fixture) stored() *version { return must(f.load(ctx)) }

func (f *fixture) manifests() []ice.ManifestFile {
	return must(f.stored().CurrentSnapshot().Manifests(storeIO{f.store}))
}

func (f *fixture) keyOf(location string) string { return must(f.store.Key(location)) }

// evolve moves on to a schema with these columns. Each keeps the id of its place; a column named _ leaves a gap.
func (f *fixture) evolve(text string) {
	fields := slices.DeleteFunc(parseColumns(text).Fields, func(c schema.Field) bool { return c.Name == "_" })
	f.columns = &schema.Schema{ID: f.columns.ID + 2, Fields: fields}
}

func (f *fixture) setDefault(name string, v schema.Value) {
	field := &f.columns.Fields[f.columns.Index(must(f.columns.Find(name)).ID)]
	field.Default = schema.AppendPlain([]byte{}, field.Type, v)
}

// place returns a file with no rows in the bucket and partition of r.
func (f *fixture) place(r record) lake.DataFile {
	keyType := f.columns.Fields[0].Type
	file := lake.DataFile{Bucket: f.Bucketer(keyType, f.layout.Buckets)(schema.AppendPlain(nil, keyType, r[0]))}
	for _, p := range f.layout.Partitions {
		at := f.columns.Index(p.FieldID)
		file.Partition = append(file.Partition, p.Apply(f.columns.Fields[at].Type, r[at]))
	}
	file.Path = f.store.Location(f.NewDataKey(f.columns, file.Bucket, file.Partition))
	return file
}

// write makes a Parquet file of records that share a bucket and a partition.
func (f *fixture) write(records ...record) lake.DataFile {
	file := f.place(records[0])
	file.Rows, file.Stats = int64(len(records)), map[int]schema.Stats{}
	arrowSchema := must(table.SchemaToArrowSchema(toIcebergSchema(f.layout, f.columns), nil, true, false))
	builder := array.NewRecordBuilder(memory.DefaultAllocator, arrowSchema)
	for i, column := range f.columns.Fields {
		stats := schema.Stats{Values: file.Rows, Counted: true}
		for _, r := range records {
			schema.AppendValue(builder.Field(i), r[i])
			if r[i] == nil {
				stats.Nulls++
				continue
			}
			if stats.Min == nil || schema.Compare(r[i], stats.Min) < 0 {
				stats.Min = r[i]
			}
			if stats.Max == nil || schema.Compare(r[i], stats.Max) > 0 {
				stats.Max = r[i]
			}
		}
		file.Stats[column.ID] = stats
	}
	var out bytes.Buffer
	w := must(pqarrow.NewFileWriter(arrowSchema, &out, nil, pqarrow.DefaultWriterProps()))
	check(errors.Join(w.Write(builder.NewRecordBatch()), w.Close()))
	check(f.store.Put(ctx, f.keyOf(file.Path), out.Bytes()))
	file.Bytes = int64(out.Len())
	return file
}

// phantoms describes n files of 100 rows that are not in storage, for tests that read no row.
func (f *fixture) phantoms(n int) []lake.DataFile {
	files := make([]lake.DataFile, n)
	for i := range files {
		files[i] = f.place(record{int64(i)})
		files[i].Rows, files[i].Bytes = 100, 1000
		files[i].Stats = map[int]schema.Stats{1: schema.ConstantStats(int64(i), 100)}
	}
	return files
}

// storeIO lets iceberg-go read a store.
type storeIO struct{ store store.Store }

func (s storeIO) Remove(string) error { return fs.ErrPermission }

func (s storeIO) Open(location string) (iceio.File, error) {
	data, err := s.store.Get(ctx, must(s.store.Key(location)))
	if err != nil {
		return nil, err
	}
	return must(fstest.MapFS{"file": {Data: data}}.Open("file")).(iceio.File), nil
}

// scan reads the table with iceberg-go's own scanner.
func (f *fixture) scan(options ...table.ScanOption) []string {
	open := func(context.Context) (iceio.IO, error) { return storeIO{f.spy.Store}, nil }
	return scanTable(must(table.NewFromLocation(ctx, nil, f.now().MetadataLocation, open, nil)), options...)
}

func scanTable(t *table.Table, options ...table.ScanOption) []string {
	_, batches, err := t.Scan(options...).ToArrowRecords(ctx)
	check(err)
	var records []record
	for batch, err := range batches {
		check(err)
		for i := range int(batch.NumRows()) {
			var r record
			for _, column := range batch.Columns() {
				r = append(r, schema.ValueAt(column, i))
			}
			records = append(records, r)
		}
	}
	return show(records...)
}

func show(records ...record) []string {
	lines := make([]string, len(records))
	for i, r := range records {
		lines[i] = fmt.Sprint(r)
	}
	slices.Sort(lines)
	return lines
}

// edit changes the metadata as another engine would.
func (f *fixture) edit(change func(b *table.MetadataBuilder) error) {
	other := f.reopen()
	base := other.stored()
	builder := must(table.MetadataBuilderFromBase(base.Metadata, base.location))
	check(change(builder))
	check(other.catalog.swap(ctx, lake.Unguarded, base, &metadata{Metadata: must(builder.Build())}))
}

func newFixtureInFolder(t testing.TB, layout catalog.Layout, columns string) *fixture {
	return newFixtureOn(t, vfs.Default, t.TempDir(), layout, columns)
}
