package tarn

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/engine/control"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/unionread"
)

// Table is an open table. It needs no closing of its own.
type Table struct {
	name    string
	control tarnv1.TableServiceClient
	table   tableData
}

// tableData moves a table's rows, in this process or through a server.
type tableData interface {
	engine.Reader
	Definition() *catalog.Definition
	Refresh(context.Context) error
	Readable(context.Context) (ids.SnapshotID, error)
	Write(context.Context, arrow.RecordBatch, engine.Mode, engine.Identity) (tablet.Counts, error)
	Load(context.Context, array.RecordReader, engine.LoadOptions) (engine.LoadResult, error)
	DeleteWhere(context.Context, string, engine.LoadOptions) (engine.LoadResult, error)
	Get(context.Context, []any) (arrow.RecordBatch, error)
	GetPrefix(context.Context, []any) (array.RecordReader, error)
	Lookup(context.Context, arrow.RecordBatch) (arrow.RecordBatch, error)
	Changes(context.Context, int, ids.Offset) (array.RecordReader, ids.Offset, error)
	Subscribe(context.Context, int, ids.Offset, func(arrow.RecordBatch) error) error
	Plan(context.Context, unionread.Query) (*unionread.Plan, error)
	ReadSplit(context.Context, []byte) (array.RecordReader, error)
	GetLakeDvSnapshot(context.Context, ids.SnapshotID, int, []string) (unionread.Masks, error)
}

// localTable is always up to date.
type localTable struct{ *engine.Table }

func (localTable) Refresh(context.Context) error { return nil }

func (t localTable) Readable(context.Context) (ids.SnapshotID, error) { return t.Table.Readable(), nil }

// Describe says what the table is. Through a server, it shows another client's
// change only once the table is opened again.
func (t *Table) Describe() Description {
	d := t.table.Definition()
	description := describe(d.Name().String(), control.SpecOf(d))
	description.FormerColumns = formerColumns(d.Schemas)
	return description
}

func formerColumns(schemas []*schema.Schema) map[string]string {
	current, former := map[int]string{}, map[string]string{}
	for _, f := range schemas[len(schemas)-1].Fields {
		current[f.ID] = f.Name
	}
	for _, s := range schemas {
		for _, f := range s.Fields {
			if current[f.ID] != f.Name {
				former[f.Name] = current[f.ID]
			}
		}
	}
	if len(former) == 0 {
		return nil
	}
	return former
}

// Schema returns the schema of the table's rows, as of [Table.Describe].
// Batches that have it are written without conversion.
func (t *Table) Schema() *arrow.Schema {
	return schema.ArrowSchema(t.table.Definition().Schema().Fields)
}
