package unionread

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tarn-db/tarn/internal/base/ids"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

// This file has the forms in which a query and a tail travel between processes.

// Proto returns the query as a message. It cannot say a limit of no rows.
func (q Query) Proto() *tarnv1.Query {
	message := &tarnv1.Query{Columns: q.Columns, Where: q.Where, Limit: max(q.Limit, 0), LakeOnly: q.LakeOnly, Rowid: q.RowID}
	message.SnapshotId, message.AsOf = q.Past.Proto()
	return message
}

// QueryOf undoes Proto.
func QueryOf(q *tarnv1.Query) Query {
	query := Query{Columns: q.GetColumns(), Where: q.GetWhere(), Limit: q.GetLimit(), LakeOnly: q.GetLakeOnly(), RowID: q.GetRowid()}
	if query.Limit == 0 {
		query.Limit = -1
	}
	query.Past = PastOf(q.GetSnapshotId(), q.GetAsOf())
	return query
}

// Proto returns the fields snapshot_id and as_of of a message.
func (p Past) Proto() (snapshotID int64, asOf *timestamppb.Timestamp) {
	if p.AsOf != nil {
		asOf = timestamppb.New(*p.AsOf)
	}
	return int64(p.Snapshot), asOf
}

// PastOf undoes Past.Proto.
func PastOf(snapshotID int64, asOf *timestamppb.Timestamp) Past {
	p := Past{Snapshot: ids.SnapshotID(snapshotID)}
	if asOf != nil {
		p.AsOf = new(asOf.AsTime())
	}
	return p
}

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
