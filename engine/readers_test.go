package engine

import (
	"context"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"testing/fstest"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	iceio "github.com/apache/iceberg-go/io"
	icetable "github.com/apache/iceberg-go/table"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/lake/formats"
)

// This file reads a fixture's table in each of the ways that must agree.

func linesOf(batch arrow.RecordBatch) []string {
	fields := must(conform.Fields(batch.Schema()))
	lines := make([]string, batch.NumRows())
	for i := range lines {
		var values []string
		for column, f := range fields {
			value := "null"
			if v := schema.ValueAt(batch.Column(column), i); v != nil {
				value = strings.ReplaceAll(string(text.Append(nil, f.Type, v)), " ", "+")
			}
			values = append(values, value)
		}
		lines[i] = strings.Join(values, " ")
	}
	return lines
}

func drain(rows array.RecordReader, err error) (lines []string, _ error) {
	if err != nil {
		return nil, err
	}
	defer rows.Release()
	for rows.Next() {
		lines = append(lines, linesOf(rows.RecordBatch())...)
	}
	return lines, rows.Err()
}

func (f *fixture) tryScan(query api.Query) ([]string, error) {
	return drain(f.Scan(ctx, query))
}

func (f *fixture) scan(query api.Query) []string { return must(f.tryScan(query)) }

func (f *fixture) changes() (lines []string) {
	for bucket := range f.Buckets() {
		records, _, err := f.Changes(ctx, bucket, 0)
		lines = append(lines, must(drain(records, err))...)
	}
	return lines
}

// replayed rebuilds the table from its changelog, which must retract only live versions, with their own images (R4).
func (f *fixture) replayed() []string {
	f.Helper()
	live := map[string]string{}
	for _, record := range f.changes() {
		parts := strings.SplitN(record, " ", 5)
		op, version, image := parts[0], parts[1]+"/"+parts[3], parts[4]
		if op[0] == '+' {
			expect.Equal(f, "the RowId of "+record, parts[3], parts[2])
			live[version] = image
		} else {
			expect.Equal(f, "the version that "+record+" retracts", live[version], image)
			delete(live, version)
		}
	}
	return slices.Collect(maps.Values(live))
}

// isPaimon means that partitions lie within the key, and that no key column widens.
func (f *fixture) isPaimon() bool { return f.Definition().Format == "paimon" }

// diskIO lets iceberg-go read the simulated disk.
type diskIO struct{ *fixture }

func (diskIO) Remove(string) error { return fs.ErrPermission }

func (d diskIO) Open(path string) (iceio.File, error) {
	return must(fstest.MapFS{"file": {Data: d.readFile(path)}}.Open("file")).(iceio.File), nil
}

func (f *fixture) icebergTable() *icetable.Table {
	open := func(context.Context) (iceio.IO, error) { return diskIO{f}, nil }
	return must(icetable.NewFromLocation(ctx, nil, must(f.Lake.Head(ctx)).MetadataLocation, open, nil))
}

// lakeRows reads the lake table with iceberg-go's own scanner. Paimon's readers are not in Go, and
// interop runs them. Here its files are read one by one, as they read them, with nothing cached.
func (f *fixture) lakeRows() (lines []string) {
	if d := f.Definition(); f.isPaimon() {
		table := formats.All(f.Shared.Store, f.config.Env)[d.Format].Open(d.Layout())
		for _, file := range must(table.Files(ctx, must(table.Head(ctx)).Current.ID, d.Schema())) {
			for _, batch := range f.batchesOf(file, f.maskOf(file), f.lakeSchema().Fields) {
				lines = append(lines, linesOf(batch)...)
			}
		}
		return lines
	}
	_, batches, err := f.icebergTable().Scan().ToArrowRecords(ctx)
	check(err)
	for batch, err := range batches {
		lines = append(lines, linesOf(must(batch, err))...)
	}
	return lines
}

func (f *fixture) same(what string, got []string, want ...string) {
	f.Helper()
	got, want = slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))
	if !slices.Equal(got, want) {
		f.Fatalf("%s:\n got %.2000q\nwant %.2000q", what, got, want)
	}
}

// lookUp reads every key that the changelog has ever had, one by one and all at once.
func (f *fixture) lookUp() (lines []string) {
	f.Helper()
	seen := map[string]bool{}
	for _, record := range f.changes() {
		seen[strings.Join(strings.Fields(record)[4:4+len(f.keyColumns())], " ")] = true
	}
	keys := slices.Sorted(maps.Keys(seen))
	for _, key := range keys {
		var values []any
		for _, value := range strings.Fields(key) {
			values = append(values, strings.ReplaceAll(value, "+", " "))
		}
		lines = append(lines, linesOf(must(f.Get(ctx, values)))...)
	}
	if together := linesOf(must(f.Lookup(ctx, textBatch(f.keyColumns(), keys...)))); !slices.Equal(together, lines) {
		f.Fatalf("Lookup gives %q, and Get gives %q", together, lines)
	}
	return lines
}

// expect checks every fresh read. The key must be the table's leading columns.
func (f *fixture) expect(rows ...string) {
	f.Helper()
	f.same("the union read", f.scan(api.Query{}), rows...)
	expect.Equal(f, "the count", must(f.Count(ctx, api.Query{})), int64(len(rows)))
	f.same("lookups", f.lookUp(), rows...)
	f.same("the changelog, replayed", f.replayed(), rows...)
}

func (f *fixture) expectLake(rows ...string) {
	f.Helper()
	f.same("the lake, as another engine reads it", f.lakeRows(), rows...)
	f.same("the lake-only read", f.scan(api.Query{LakeOnly: true}), rows...)
}

// expectAlways checks the rows before and after a round, and after a crash.
func (f *fixture) expectAlways(rows ...string) {
	f.Helper()
	f.expect(rows...)
	f.tier()
	f.expect(rows...)
	f.expectLake(rows...)
	f.crash()
	f.expect(rows...)
}
