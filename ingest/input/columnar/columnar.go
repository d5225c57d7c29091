// Package columnar reads files of Parquet and Arrow IPC from any writer, in the Arrow
// types that they declare. It bounds its memory whatever sizes a file claims.
package columnar

import (
	"io"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
)

// Reader reads one file. A damaged file can make it panic, so call it under safeipc.CatchDamage.
type Reader interface {
	Schema() *arrow.Schema
	// Next returns these columns, the same in each call, of 1 to limit rows, or
	// io.EOF. The caller releases the batch.
	Next(columns []int, limit int) (arrow.RecordBatch, error)
	DoneBytes() int64
	Close() error
}

// File is a file's bytes, decompressed. A Reader closes it.
type File interface {
	io.ReadCloser
	// DoneBytes returns how much of the file as stored has been read.
	DoneBytes() int64
}

const (
	// MaxBufferBytes bounds one buffer of a file.
	MaxBufferBytes = 1 << 30
	readBytes      = 64 << 10
)

// batchOf makes a batch whose columns are known by their indexes alone.
func batchOf(arrays []arrow.Array, count int64) arrow.RecordBatch {
	fields := make([]arrow.Field, len(arrays))
	for i, a := range arrays {
		fields[i].Type = a.DataType()
	}
	return array.NewRecordBatch(arrow.NewSchema(fields, nil), arrays, count)
}
