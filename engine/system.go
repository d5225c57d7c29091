package engine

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
	rows    func(*Table, context.Context) ([][]schema.Value, error)
}

var systemTables = map[string]systemTable{
	"files":     {"path string, bucket int, rows long, deleted long, bytes long", (*Table).fileRows},
	"snapshots": {"snapshot_id long, parent_id long, time timestamptz, operation string, by_tarn boolean, readable boolean", (*Table).snapshotRows},
	"tablets": {
		"bucket int, acknowledged long, visible long, tiered long, indexed long, untiered_bytes long, untiered_seconds double",
		(*Table).tabletRows,
	},
}

// Reader opens the table T, or T$files, T$snapshots or T$tablets.
func (w *Engine) Reader(ctx context.Context, name string) (api.Reader, error) {
	return w.ReaderByUUID(ctx, name, "")
}

// ReaderByUUID is to Reader as TableByUUID is to Table.
func (w *Engine) ReaderByUUID(ctx context.Context, name, uuid string) (api.Reader, error) {
	name, kind, isSystem := strings.Cut(name, "$")
	system, known := systemTables[kind]
	if isSystem && !known {
		return nil, errs.Invalidf("%q is not a system table. They are $%s", "$"+kind, strings.Join(slices.Sorted(maps.Keys(systemTables)), ", $"))
	}
	table, err := w.TableByUUID(ctx, name, uuid)
	if err != nil {
		return nil, err
	} else if !isSystem {
		return table, nil
	}
	return systemReader{table, system}, nil
}

type systemReader struct {
	table *Table
	systemTable
}

func (r systemReader) Scan(ctx context.Context, query api.Query) (array.RecordReader, error) {
	fields, err := schema.ParseColumns(r.columns)
	if err != nil {
		return nil, err
	}
	fields, _ = schema.AssignIDs(fields, 0)
	rows, err := r.rows(r.table, ctx)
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

func (t *Table) fileRows(ctx context.Context) (rows [][]schema.Value, err error) {
	files, err := t.Files(ctx)
	for _, f := range files {
		rows = append(rows, []schema.Value{f.Path, int64(f.Bucket), f.Rows, f.Deleted, f.Bytes})
	}
	return rows, err
}

func (t *Table) snapshotRows(ctx context.Context) (rows [][]schema.Value, err error) {
	snapshots, err := t.Snapshots(ctx)
	for _, s := range snapshots {
		var parent schema.Value
		if s.ParentID != 0 {
			parent = s.ParentID
		}
		rows = append(rows, []schema.Value{s.ID, parent, s.Time.UnixMicro(), s.Operation, s.ByTarn, s.Readable})
	}
	return rows, err
}

func (t *Table) tabletRows(ctx context.Context) (rows [][]schema.Value, err error) {
	status, err := t.Status(ctx)
	for bucket, s := range status.Tablets {
		rows = append(rows, []schema.Value{
			int64(bucket), int64(s.Acknowledged), int64(s.Visible), int64(s.Tiered), int64(s.Indexed), s.UntieredBytes, s.UntieredSeconds,
		})
	}
	return rows, err
}
