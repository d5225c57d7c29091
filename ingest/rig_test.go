package ingest

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"go.uber.org/goleak"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/base/stream"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/server"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) }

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

func openFolder(t *testing.T) *tarn.DB {
	db := must(tarn.Open(t.TempDir()))
	t.Cleanup(func() { check(db.Close()) })
	return db
}

func connect(t *testing.T) *tarn.DB {
	s := must(server.Start(server.Config{Dir: t.TempDir(), Listen: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler)}))
	db := must(tarn.Connect(ctx, s.Addr()))
	t.Cleanup(func() { check(errors.Join(db.Close(), s.Shutdown(ctx))) })
	return db
}

func inBothPlaces(t *testing.T, test func(*testing.T, *tarn.DB)) {
	t.Run("embedded", func(t *testing.T) { test(t, openFolder(t)) })
	t.Run("remote", func(t *testing.T) { test(t, connect(t)) })
}

// create makes the table t, whose key is id.
func create(db *tarn.DB, columns string, spec tarn.TableSpec) *tarn.Table {
	spec.Schema, spec.Key = must(tarn.ParseSchema(columns)), []string{"id"}
	return must(db.CreateTable(ctx, "t", spec))
}

var sums = tarn.TableSpec{Buckets: 2, Merge: "aggregate", Aggregates: map[string]string{"n": "sum"}}

func opened(content string, options FileOptions) *Files {
	options.Stdin = strings.NewReader(content)
	return must(OpenFiles(ctx, []string{"-"}, options))
}

func load(table *tarn.Table, content string, files FileOptions, options tarn.LoadOptions) (tarn.LoadResult, error) {
	f := opened(content, files)
	defer func() { check(f.Close()) }()
	options.NoTier = true
	return f.Load(ctx, table, options)
}

// wantRows takes each row as its values in JSON, apart by spaces.
func wantRows(t *testing.T, table *tarn.Table, want ...string) {
	t.Helper()
	var got []string
	check(stream.Each(must(table.Scan(ctx, tarn.Query{})), func(batch arrow.RecordBatch) error {
		fields := must(conform.Fields(batch.Schema()))
		for i := range int(batch.NumRows()) {
			var line []byte
			for column, f := range fields {
				line = append(text.AppendJSON(line, f.Type, batch.Column(column), i), ' ')
			}
			got = append(got, strings.TrimSpace(string(line)))
		}
		return nil
	}))
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Fatalf("got rows\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func columnsText(table *tarn.Table) string {
	return schema.FormatColumns(must(conform.Fields(table.Schema())))
}
