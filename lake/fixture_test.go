package lake_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/internal/testing/s3test"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/laketest"
)

var ctx = context.Background()

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

// fixture is a table of (id, region, n, x), whose key is the first two.
type fixture struct {
	lake.Table
	t       *testing.T
	name    string
	format  lake.Format
	store   store.Store
	env     env.Env
	layout  catalog.Layout
	columns *schema.Schema
}

// eachFormat runs a test in a folder and on a fake S3. There version 2 stands for both of Iceberg's.
func eachFormat(t *testing.T, test func(*fixture)) {
	for _, name := range laketest.Formats {
		t.Run(name, func(t *testing.T) { test(newFixture(t, name, store.NewFolder(vfs.NewMem(), "/lake", env.Seeded(2)))) })
		if !testing.Short() && name != "iceberg" {
			t.Run(name+" on S3", func(t *testing.T) {
				test(newFixture(t, name, must(store.NewS3(s3test.Start(t).Config(), "s3://"+s3test.Bucket+"/lake"))))
			})
		}
	}
}

func newFixture(t *testing.T, format string, s store.Store) *fixture {
	f := &fixture{t: t, name: format, store: s, env: env.Seeded(1), columns: &schema.Schema{}}
	f.columns.Fields, _ = schema.AssignIDs(must(schema.ParseColumns("id long not null, region string not null, n int, x double")), 0)
	f.layout = catalog.Layout{
		Namespace: "db", Name: "t", UUID: f.env.UUID().String(), OwnDir: "_tarn/db/t/lake",
		Key: []int{1, 2}, BucketKey: 1, Buckets: 2, Partitions: []schema.Partition{{FieldID: 2, Transform: schema.Identity}},
	}
	if format == laketest.Version2 {
		f.layout.Options.FormatVersion = 2
	}
	f.format = laketest.New(format, s, f.env)
	check(f.format.Create(ctx, lake.Unguarded, f.layout, f.columns))
	f.reopen()
	return f
}

// over opens the table with nothing cached.
func (f *fixture) over(s store.Store) lake.Table {
	return laketest.New(f.name, s, f.env).Open(f.layout)
}

func (f *fixture) reopen() { f.Table = f.over(f.store) }

func (f *fixture) head() lake.Head { return must(f.Head(ctx)) }

// write stores a file of bucket 1, whatever its ids hash to.
func (f *fixture) write(region string, keys ...int64) lake.DataFile {
	builder := array.NewRecordBuilder(memory.DefaultAllocator, schema.ArrowSchema(f.columns.Fields))
	for _, key := range keys {
		for i, v := range []schema.Value{key, region, key, math.NaN()}[:len(f.columns.Fields)] {
			schema.AppendValue(builder.Field(i), v)
		}
	}
	spec := lake.NewFile{Columns: f.columns, Bucket: 1, Partition: []schema.Value{region}}
	return must(lake.WriteFile(ctx, f.store, f, spec, slices.Values([]arrow.RecordBatch{builder.NewRecordBatch()})))
}

func (f *fixture) commit(commit lake.Commit) lake.Snapshot {
	commit.Base, commit.Columns = f.head(), f.columns
	return must(f.Commit(ctx, lake.Unguarded, commit))
}

func (f *fixture) commitOutside(commit lake.Commit) lake.Snapshot {
	commit.Base, commit.Columns = f.head(), f.columns
	return must(laketest.CommitOutside(ctx, f.name, f.store, f.env, f.layout, commit))
}

// rows returns a snapshot's ids, in order.
func (f *fixture) rows(id ids.SnapshotID) (keys []int64) {
	for _, file := range must(f.Files(ctx, id, f.columns)) {
		reader := must(lake.OpenFile(ctx, f.store, file))
		check(reader.Read(0, f.columns.Fields[:1], must(f.ReadDeletes(ctx, file)), func(batch arrow.RecordBatch) error {
			keys = append(keys, batch.Column(0).(*array.Int64).Int64Values()...)
			return nil
		}))
		check(reader.Close())
	}
	slices.Sort(keys)
	return keys
}

func (f *fixture) keys() (keys []string) {
	check(f.store.Walk(ctx, "", func(key string, _ store.Entry) error {
		keys = append(keys, key)
		return nil
	}))
	return keys
}

// collect deletes every object that the table's history does not name.
func (f *fixture) collect() {
	history := must(f.History(ctx))
	needed := history.Needed
	for _, s := range history.Snapshots {
		check(s.Unreadable)
		needed = append(needed, s.Keys...)
	}
	for _, key := range f.keys() {
		f.equal(key+" is in one of the table's folders", slices.ContainsFunc(history.Dirs, func(dir string) bool { return strings.HasPrefix(key, dir+"/") }), true)
		if !slices.Contains(needed, key) {
			check(f.store.Delete(ctx, key))
		}
	}
}

// equal compares values as they print.
func (f *fixture) equal(what string, got, want any) {
	f.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		f.t.Fatalf("%s:\n got %v\nwant %v", what, got, want)
	}
}

func (f *fixture) fails(err, class error, phrases ...string) {
	f.t.Helper()
	if !errors.Is(err, class) || slices.ContainsFunc(phrases, func(p string) bool { return !strings.Contains(err.Error(), p) }) {
		f.t.Fatalf("got the error %v, want one of class %q that says %q", err, class, phrases)
	}
}
