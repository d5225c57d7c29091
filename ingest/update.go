package ingest

import (
	"context"
	"reflect"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/source"
)

// UpdateWhere is [tarn.Table.UpdateWhere] with the new values in a map, given as to an [Ingester].
func UpdateWhere(ctx context.Context, table *tarn.Table, where string, set map[string]any, options tarn.WhereOptions) (tarn.LoadResult, error) {
	columns, err := source.ColumnsOf(table)
	if err != nil {
		return tarn.LoadResult{}, err
	}
	row := rowShape(columns.Fields)
	given, err := row.findMembers(reflect.ValueOf(set))
	if err != nil {
		return tarn.LoadResult{}, errs.Invalidf("%w", err)
	}
	var fields []schema.Field
	var values []value
	for at, v := range given {
		if !v.IsValid() {
			continue
		}
		converted, err := row.parts[at].convert(v)
		if err != nil {
			return tarn.LoadResult{}, errs.Invalidf("column %q: %w", columns.Fields[at].Name, err)
		}
		fields, values = append(fields, columns.Fields[at]), append(values, converted)
	}
	if len(fields) == 0 {
		return tarn.LoadResult{}, errs.Invalidf("an update needs a column to set")
	}
	builder := array.NewRecordBuilder(memory.DefaultAllocator, schema.ArrowSchema(fields))
	defer builder.Release()
	for i, v := range values {
		appendValue(builder.Field(i), v)
	}
	batch := builder.NewRecordBatch()
	defer batch.Release()
	return table.UpdateWhere(ctx, where, batch, options)
}
