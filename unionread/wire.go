package unionread

import (
	"fmt"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/dv"
	"github.com/tarn-db/tarn/internal/base/ids"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

// This file has the forms in which masks and tails travel between processes.

// Masks is a reply of GetLakeDvSnapshot.
type Masks struct {
	// Lake is keyed by path. Nobody changes its bitmaps.
	Lake       map[string]*roaring.Bitmap
	Log        dv.LogDV
	Start, End ids.Offset
	// TailRows counts the rows that [Start, End) made, masked ones too.
	TailRows int64
	// SchemaID is no older than the schema of any of those rows.
	SchemaID int
}

// A message ends past messageBytes, and a mask is cut into pieces of pieceValues,
// so no message nears the 4 MB that gRPC's clients take by default.
const (
	messageBytes = 1 << 20
	pieceValues  = 128 << 10
)

// Send sends the masks as one message or more.
func (m Masks) Send(send func(*tarnv1.GetLakeDvSnapshotResponse) error) error {
	var message *tarnv1.GetLakeDvSnapshotResponse
	size := 0
	start := func() {
		message, size = &tarnv1.GetLakeDvSnapshotResponse{
			StartOffset: uint64(m.Start), EndOffset: uint64(m.End), TailRows: uint64(m.TailRows), SchemaId: int32(m.SchemaID),
		}, 0
	}
	makeRoom := func(full bool) (err error) {
		if full {
			err = send(message)
			start()
		}
		return err
	}
	start()
	for _, piece := range m.Log.Pieces(pieceValues) {
		err := makeRoom(size > 0)
		if err == nil {
			message.LogDv, err = piece.Bytes()
		}
		size += len(message.LogDv)
		if err != nil {
			return err
		}
	}
	for _, path := range slices.Sorted(maps.Keys(m.Lake)) {
		for _, piece := range dv.Pieces(m.Lake[path], pieceValues) {
			mask, err := &tarnv1.FileMask{File: path}, makeRoom(size >= messageBytes)
			if err == nil {
				mask.Positions, err = piece.ToBytes()
			}
			if err != nil {
				return err
			}
			message.LakeDv, size = append(message.LakeDv, mask), size+len(path)+len(mask.Positions)
		}
	}
	return send(message)
}

// Add takes in one message of a reply.
func (m *Masks) Add(message *tarnv1.GetLakeDvSnapshotResponse) error {
	m.Start, m.End = ids.Offset(message.GetStartOffset()), ids.Offset(message.GetEndOffset())
	m.TailRows, m.SchemaID = int64(message.GetTailRows()), int(message.GetSchemaId())
	if m.Lake == nil {
		m.Lake = map[string]*roaring.Bitmap{}
	}
	for _, mask := range message.GetLakeDv() {
		positions := roaring.New()
		if err := positions.UnmarshalBinary(mask.GetPositions()); err != nil {
			return fmt.Errorf("the mask of %s: %w", mask.GetFile(), err)
		}
		m.Lake[mask.GetFile()] = dv.Union(m.Lake[mask.GetFile()], positions)
	}
	piece, err := dv.ParseLogDV(message.GetLogDv())
	if err != nil {
		return fmt.Errorf("the mask of the changelog: %w", err)
	}
	m.Log = m.Log.Union(piece)
	return nil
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
