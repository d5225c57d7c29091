package introspect

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/engine/commitlog"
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
	"transactions": {
		"id string, time timestamptz, state string, inserted long, updated long, deleted long, unchanged long, ignored long, replayed long, tables int",
		(*Inspector).transactionRows,
	},
}

// SystemTable returns how to read a table's $files, $snapshots, $tablets or $transactions.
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

// listedTransactions is how many that have ended $transactions shows.
const listedTransactions = 1000

// transactionRows has the oldest first, with their counts in this table. Only a commit has counts.
func (in *Inspector) transactionRows(ctx context.Context) (rows [][]schema.Value, err error) {
	ctx, _, leave, err := in.table.Lead(ctx)
	if err != nil {
		return nil, err
	}
	defer leave(&err)
	uuid := in.table.Definition().UUID
	ended, running, err := in.table.Commits.Recent(ctx, uuid, listedTransactions)
	add := func(entries []commitlog.Entry, unlessCommitted string) {
		slices.SortStableFunc(entries, func(a, b commitlog.Entry) int { return a.Time.Compare(b.Time) })
		for _, e := range entries {
			state, counts := unlessCommitted, make([]schema.Value, 6)
			if e.Committed {
				c := e.Tables[slices.IndexFunc(e.Tables, func(t commitlog.TableResult) bool { return t.UUID == uuid })]
				state, counts = "committed", []schema.Value{c.Inserted, c.Updated, c.Deleted, c.Unchanged, c.Ignored, c.Replayed}
			}
			rows = append(rows, slices.Concat([]schema.Value{e.ID, e.Time.UnixMicro(), state}, counts, []schema.Value{int64(len(e.Tables))}))
		}
	}
	add(ended, "aborted")
	add(running, "running")
	return rows, err
}
