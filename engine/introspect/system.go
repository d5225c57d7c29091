package introspect

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/unionread"
)

type systemTable struct {
	columns string
	rows    func(*Inspector, context.Context) ([][]schema.Value, error)
}

var systemTables = map[string]systemTable{
	"files":     {"path string, bucket int, rows long, deleted long, bytes long", (*Inspector).fileRows},
	"snapshots": {"snapshot_id long, parent_id long, time timestamptz, operation string, by_tarn boolean, readable boolean", (*Inspector).snapshotRows},
	"tablets": {
		"bucket int, acknowledged long, visible long, tiered long, indexed long, untiered_bytes long, untiered_seconds double",
		(*Inspector).tabletRows,
	},
}

// SystemTable returns how to read a table's $files, $snapshots or $tablets.
func SystemTable(kind string) (func(*Inspector) api.Reader, error) {
	system, known := systemTables[kind]
	if !known {
		return nil, errs.Invalidf("%q is not a system table. They are $%s", "$"+kind, strings.Join(slices.Sorted(maps.Keys(systemTables)), ", $"))
	}
	return func(in *Inspector) api.Reader { return systemReader{in, system} }, nil
}

type systemReader struct {
	inspector *Inspector
	systemTable
}

func (r systemReader) Scan(ctx context.Context, query api.Query) (array.RecordReader, error) {
	fields, err := schema.ParseColumns(r.columns)
	if err != nil {
		return nil, err
	}
	fields, _ = schema.AssignIDs(fields, 0)
	rows, err := r.rows(r.inspector, ctx)
	if err != nil {
		return nil, err
	}
	return unionread.ScanValues(ctx, &schema.Schema{Fields: fields}, rows, query)
}

func (r systemReader) Count(ctx context.Context, query api.Query) (int64, error) {
	rows, err := r.Scan(ctx, query)
	if err != nil {
		return 0, err
	}
	return unionread.CountRows(rows)
}

func (in *Inspector) fileRows(ctx context.Context) (rows [][]schema.Value, err error) {
	files, err := in.Files(ctx)
	for _, f := range files {
		rows = append(rows, []schema.Value{f.Path, int64(f.Bucket), f.Rows, f.Deleted, f.Bytes})
	}
	return rows, err
}

func (in *Inspector) snapshotRows(ctx context.Context) (rows [][]schema.Value, err error) {
	snapshots, err := in.Snapshots(ctx)
	for _, s := range snapshots {
		var parent schema.Value
		if s.ParentID != 0 {
			parent = s.ParentID
		}
		rows = append(rows, []schema.Value{s.ID, parent, s.Time.UnixMicro(), s.Operation, s.ByTarn, s.Readable})
	}
	return rows, err
}

func (in *Inspector) tabletRows(ctx context.Context) (rows [][]schema.Value, err error) {
	status, err := in.Status(ctx)
	for bucket, s := range status.Tablets {
		rows = append(rows, []schema.Value{
			int64(bucket), int64(s.Acknowledged), int64(s.Visible), int64(s.Tiered), int64(s.Indexed), s.UntieredBytes, s.UntieredSeconds,
		})
	}
	return rows, err
}
