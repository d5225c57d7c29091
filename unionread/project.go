package unionread

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/expr"
	"github.com/tarn-db/tarn/internal/data/schema"
)

func selectColumns(columns *schema.Schema, names []string) ([]schema.Field, error) {
	if len(names) == 0 {
		return columns.Fields, nil
	}
	var selected []schema.Field
	for _, name := range names {
		f, err := columns.Find(name)
		if err != nil {
			return nil, err
		}
		if indexOf(selected, f) >= 0 {
			return nil, errs.Invalidf("column %q is selected twice", f.Name)
		}
		selected = append(selected, f)
	}
	return selected, nil
}

func indexOf(fields []schema.Field, wanted schema.Field) int {
	return slices.IndexFunc(fields, func(f schema.Field) bool { return f.ID == wanted.ID })
}

// projection turns batches of the columns that are read into batches of the query's result.
type projection struct {
	// read is the selected columns, then those that only the filter needs.
	read     []schema.Field
	selected int
	rowID    bool
	filter   *expr.Filter
	// withRowID is read's schema with the RowId column after the selected ones.
	result, withRowID *arrow.Schema
}

func (p *Plan) newProjection() *projection {
	j := &projection{read: slices.Clone(p.output), selected: len(p.output), rowID: p.query.RowID, filter: p.filter}
	for _, f := range p.filter.Fields() {
		if indexOf(j.read, f) < 0 {
			j.read = append(j.read, f)
		}
	}
	result := p.output
	if j.rowID {
		virtual := schema.Field{Name: FreeName(RowIDColumn, p.table.Columns), Type: schema.Type{Kind: schema.Long}, Required: true}
		result = append(slices.Clone(result), virtual)
		j.withRowID = schema.ArrowSchema(slices.Concat(result, j.read[j.selected:]))
	}
	j.result = schema.ArrowSchema(result)
	return j
}

// apply takes over batch. rowIDs matters only if the query asks for them.
func (j *projection) apply(batch arrow.RecordBatch, rowIDs []ids.RowID) (arrow.RecordBatch, error) {
	if j.rowID {
		virtual := rowIDArray(rowIDs)
		defer virtual.Release()
		defer batch.Release()
		batch = array.NewRecordBatch(j.withRowID, slices.Insert(slices.Clone(batch.Columns()), j.selected, virtual), batch.NumRows())
	}
	if j.filter == nil {
		return batch, nil
	}
	defer batch.Release()
	return j.filter.Apply(batch, j.result.NumFields())
}
