package engine

import (
	"context"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
)

// Tests spell rows as text, and a table takes no string for another type. So a fixture casts what it is given.

// typedAll casts each column of strings to the table's type for it, or else to double, if every value parses.
func (f *fixture) typedAll(batches []arrow.RecordBatch) []arrow.RecordBatch {
	batches = slices.Clone(batches)
	for column, field := range batches[0].Schema().Fields() {
		known, err := f.Definition().Schema().Find(field.Name)
		if err != nil || field.Type.ID() != arrow.STRING {
			continue
		}
		for _, to := range []schema.Type{known.Type, {Kind: schema.Double}} {
			if all, parsed := cast(batches, column, to); parsed {
				batches = all
				break
			}
		}
	}
	return batches
}

func (f *fixture) typed(batch arrow.RecordBatch) arrow.RecordBatch {
	return f.typedAll([]arrow.RecordBatch{batch})[0]
}

func cast(batches []arrow.RecordBatch, column int, to schema.Type) (all []arrow.RecordBatch, parsed bool) {
	for _, batch := range batches {
		strings, builder := batch.Column(column).(*array.String), array.NewBuilder(memory.DefaultAllocator, to.Arrow())
		for i := range strings.Len() {
			if strings.IsNull(i) {
				builder.AppendNull()
			} else if value, err := text.Parse(to, strings.Value(i)); err != nil {
				return nil, false
			} else {
				schema.AppendValue(builder, value)
			}
		}
		fields, columns := batch.Schema().Fields(), slices.Clone(batch.Columns())
		fields[column].Type, columns[column] = to.Arrow(), builder.NewArray()
		all = append(all, array.NewRecordBatch(arrow.NewSchema(fields, nil), columns, batch.NumRows()))
	}
	return all, true
}

func (f *fixture) Write(ctx context.Context, batch arrow.RecordBatch, mode api.Mode, id api.Identity) (api.WriteResult, error) {
	return f.Table.Write(ctx, f.typed(batch), mode, id)
}

func (f *fixture) Lookup(ctx context.Context, keys arrow.RecordBatch) (arrow.RecordBatch, error) {
	return f.Table.Lookup(ctx, f.typed(keys))
}

func (f *fixture) Load(ctx context.Context, rows array.RecordReader, options api.LoadRequest) (api.LoadResult, error) {
	var batches []arrow.RecordBatch
	for rows.Next() {
		rows.RecordBatch().Retain()
		batches = append(batches, rows.RecordBatch())
	}
	if check(rows.Err()); len(batches) > 0 {
		rows = readerOf(f.typedAll(batches)...)
	}
	return f.Table.Load(ctx, rows, options)
}

// encode returns whole rows, as a tablet stores them.
func (f *fixture) encode(rows ...string) [][]byte {
	fields := f.Definition().Schema().Fields
	places := make([]int, len(fields))
	for i := range places {
		places[i] = i
	}
	return must(f.Version().Encode(f.typed(textBatch(f.columns(), rows...)), places, fields)).Rows
}
