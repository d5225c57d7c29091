package tarn

import (
	"context"
	"iter"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/unionread"
)

// Table is an open table. It needs no closing of its own.
type Table struct {
	table backendTable
	db    *DB
	name  string
	// changeOptions are those of Changes and Subscribe.
	changeOptions []api.ChangeOption
}

// backendTable is an engine.Table or a client.Table.
type backendTable interface {
	api.Reader
	Definition() *catalog.Definition

	Write(context.Context, arrow.RecordBatch, api.Mode, api.Identity) (WriteResult, error)
	Load(context.Context, array.RecordReader, api.LoadRequest) (LoadResult, error)

	SourcePosition(ctx context.Context, source string, partition uint32) ([]byte, error)

	Get(context.Context, []any) (arrow.RecordBatch, error)
	GetPrefix(context.Context, []any) (array.RecordReader, error)
	Lookup(context.Context, arrow.RecordBatch) (arrow.RecordBatch, error)
	Changes(context.Context, int, ids.Offset, ...api.ChangeOption) (array.RecordReader, ids.Offset, error)
	Subscribe(context.Context, int, ids.Offset, func(arrow.RecordBatch) error, ...api.ChangeOption) error
	OffsetAt(context.Context, int, time.Time) (ids.Offset, error)
	Plan(context.Context, Query) (*unionread.Plan, error)
	ReadSplit(context.Context, []byte) (array.RecordReader, error)
	Lease(context.Context, unionread.Wanted) (unionread.Point, func(), error)
	GetLakeDvSnapshot(context.Context, ids.SnapshotID, int, []string, ids.Offset) (unionread.Masks, error)

	Alter(context.Context, api.Alteration) error
	Tier(context.Context) (TierResult, error)
	Pause(context.Context, bool) error
	Compact(context.Context, CompactOptions) (CompactResult, error)
	Checkpoint(context.Context) (CheckpointResult, error)
	GC(context.Context, GCOptions) (GCResult, error)

	Status(context.Context) (Status, error)
	Files(context.Context) ([]File, error)
	Snapshots(context.Context) ([]Snapshot, error)
	Storage(context.Context) ([]Usage, error)
	TraceKey(context.Context, []any) (KeyTrace, error)
}

// current returns the table that has this one's name now.
func (t *Table) current(ctx context.Context) (backendTable, error) {
	if t.db.Served() {
		return t.table, nil // The server looks the name up.
	}
	return t.db.open(ctx, t.name)
}

// byName makes a call that moves no rows. In a folder as on a server, such a call
// goes to the table that has the name now, even if a recovery has reopened it.
func byName[V any](ctx context.Context, t *Table, method func(backendTable, context.Context) (V, error)) (none V, _ error) {
	current, err := t.current(ctx)
	if err != nil {
		return none, err
	}
	return method(current, ctx)
}

// Describe says what the table is. Through a server, it shows another client's
// change only once the table is opened again.
func (t *Table) Describe() Description {
	d := t.table.Definition()
	description := d.Describe()
	description.PartitionBy = orEmpty(description.PartitionBy)
	description.FormerColumns = d.FormerColumns()
	return description
}

// Schema returns the schema of the table's rows, as of [Table.Describe].
// Batches that have it are written without conversion.
func (t *Table) Schema() *arrow.Schema {
	return schema.ArrowSchema(t.table.Definition().Schema().Fields)
}

// Past yields what [Table.Describe] and [Table.Schema] gave before each change of the table's columns, newest first.
// Only the columns are as they were then.
func (t *Table) Past() iter.Seq2[Description, *arrow.Schema] {
	return func(yield func(Description, *arrow.Schema) bool) {
		for d := *t.table.Definition(); len(d.Schemas) > 1; {
			d.Schemas = d.Schemas[:len(d.Schemas)-1]
			description := d.Describe()
			description.PartitionBy, description.FormerColumns = orEmpty(description.PartitionBy), d.FormerColumns()
			if !yield(description, schema.ArrowSchema(d.Schema().Fields)) {
				return
			}
		}
	}
}

// Settle is [DB.Settle] for the table's namespace.
func (t *Table) Settle(ctx context.Context, id string) (TransactionResult, error) {
	return t.db.Settle(ctx, t.table.Definition().Namespace, id)
}

// ParseSchema reads columns with Iceberg's type names, as in
// "id long, price decimal(15,2) not null, tags list<string>".
func ParseSchema(text string) (*arrow.Schema, error) {
	fields, err := schema.ParseColumns(text)
	if err != nil {
		return nil, err
	}
	return schema.ArrowSchema(fields), nil
}

// Status returns the table's state.
func (t *Table) Status(ctx context.Context) (Status, error) {
	return byName(ctx, t, backendTable.Status)
}

// Files lists the data files of the readable snapshot.
func (t *Table) Files(ctx context.Context) ([]File, error) {
	files, err := byName(ctx, t, backendTable.Files)
	return orEmpty(files), err
}

// Snapshots lists the lake table's snapshots, oldest first.
func (t *Table) Snapshots(ctx context.Context) ([]Snapshot, error) {
	snapshots, err := byName(ctx, t, backendTable.Snapshots)
	return orEmpty(snapshots), err
}

// Storage says where the table's bytes are. It lists the table's folders, so it costs more than [Table.Status].
func (t *Table) Storage(ctx context.Context) ([]Usage, error) {
	usage, err := byName(ctx, t, backendTable.Storage)
	return orEmpty(usage), err
}

// TraceKey finds a key, given as to [Table.Get]. It reads the key columns of the data files that may have it.
func (t *Table) TraceKey(ctx context.Context, key ...any) (KeyTrace, error) {
	trace, err := byName(ctx, t, func(t backendTable, ctx context.Context) (KeyTrace, error) { return t.TraceKey(ctx, key) })
	trace.LakeRows = orEmpty(trace.LakeRows)
	return trace, err
}
