package unionread

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/stream"
	"github.com/tarn-db/tarn/internal/data/expr"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// ScanValues answers a query from rows that are in memory, such as a system table's.
func ScanValues(ctx context.Context, columns *schema.Schema, rows [][]schema.Value, query api.Query) (_ array.RecordReader, err error) {
	if query.RowID || query.LakeOnly || !PastOf(query).IsZero() {
		return nil, errs.Invalidf("a system table has no RowIds, and is not in the lake")
	}
	p := &Plan{query: query}
	if p.output, err = selectColumns(columns, query.Columns); err != nil {
		return nil, err
	}
	if p.filter, err = expr.Parse(query.Where, columns); err != nil {
		return nil, err
	}
	project := p.newProjection()
	task := func(_ context.Context, emit stream.Emit) error {
		builder := array.NewRecordBuilder(memory.DefaultAllocator, schema.ArrowSchema(project.read))
		defer builder.Release()
		for i, f := range project.read {
			column := columns.Index(f.ID)
			for _, values := range rows {
				schema.AppendValue(builder.Field(i), values[column])
			}
		}
		return project.into(emit)(builder.NewRecordBatch(), nil)
	}
	return stream.Run(ctx, project.result, []stream.Task{task}, mostRows(query), func() {}), nil
}

// CountRows releases rows, and returns how many there were.
func CountRows(rows array.RecordReader) (count int64, err error) {
	err = stream.Each(rows, func(batch arrow.RecordBatch) error {
		count += batch.NumRows()
		return nil
	})
	return count, err
}
