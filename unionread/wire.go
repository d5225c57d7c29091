package unionread

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/base/ids"
)

// This file has the form in which a tail travels between processes.

func rowIDArray(rowIDs []ids.RowID) arrow.Array {
	builder := array.NewInt64Builder(memory.DefaultAllocator)
	defer builder.Release()
	builder.Reserve(len(rowIDs))
	for _, id := range rowIDs {
		builder.UnsafeAppend(int64(id))
	}
	return builder.NewArray()
}

// AppendRowIDs takes over batch, and returns it with the RowIds as a last column.
func AppendRowIDs(batch arrow.RecordBatch, rowIDs []ids.RowID) arrow.RecordBatch {
	defer batch.Release()
	column := rowIDArray(rowIDs)
	defer column.Release()
	fields := append(batch.Schema().Fields(), arrow.Field{Name: RowIDColumn, Type: column.DataType()})
	return array.NewRecordBatch(arrow.NewSchema(fields, nil), append(slices.Clone(batch.Columns()), column), batch.NumRows())
}

// TakeRowIDs undoes AppendRowIDs for the rows whose RowIds, which ascend, are at least from.
func TakeRowIDs(batch arrow.RecordBatch, columns *arrow.Schema, from ids.RowID) (arrow.RecordBatch, []ids.RowID) {
	last := columns.NumFields()
	values := batch.Column(last).(*array.Int64).Int64Values()
	first, _ := slices.BinarySearch(values, int64(from))
	rowIDs := make([]ids.RowID, len(values)-first)
	for i := range rowIDs {
		rowIDs[i] = ids.RowID(values[first+i])
	}
	all := array.NewRecordBatch(columns, batch.Columns()[:last], batch.NumRows())
	defer all.Release()
	return all.NewSlice(int64(first), batch.NumRows()), rowIDs
}
