package input

import (
	"io"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"

	"github.com/tarn-db/tarn/internal/rpc/safeipc"
)

// ipcBatches holds one of the file's batches at a time, and hands it out in slices.
type ipcBatches struct {
	*stream
	source interface {
		Schema() *arrow.Schema
		Read() (arrow.RecordBatch, error)
	}
	current arrow.RecordBatch
	done    int64
}

func openIPC(f *file, s *stream) (_ batches, err error) {
	b := &ipcBatches{stream: s}
	limit := int64(maxBufferBytes)
	if f.compression == plain {
		limit = f.size
	}
	options := []ipc.Option{ipc.WithAllocator(&safeipc.Allocator{Limit: maxBufferBytes}), ipc.WithBodySizeLimit(limit), ipc.WithMetadataSizeLimit(min(limit, maxRowBytes))}
	if f.format == formatArrowStream {
		b.source, err = ipc.NewReader(safeipc.Stream(s), options...)
	} else if err = safeipc.CheckFile(s.raw, f.size); err == nil {
		b.source, err = ipc.NewFileReader(s.raw, options...)
	}
	f.fromPandas = err == nil && b.schema().Metadata().FindKey("pandas") >= 0
	return b, err
}

func (b *ipcBatches) schema() *arrow.Schema { return b.source.Schema() }

func (b *ipcBatches) next(columns []int, limit int) (arrow.RecordBatch, error) {
	for b.current == nil || b.done >= b.current.NumRows() {
		batch, err := b.source.Read()
		if err != nil {
			return nil, err
		}
		if batch == nil {
			return nil, io.EOF
		}
		for _, i := range columns {
			if err := safeipc.CheckColumn(batch, i); err != nil {
				return nil, err
			}
		}
		b.current, b.done = batch, 0
	}
	from := b.done
	b.done = min(from+int64(limit), b.current.NumRows())
	arrays := make([]arrow.Array, len(columns))
	defer releaseAll(arrays)
	for i, column := range columns {
		arrays[i] = array.NewSlice(b.current.Column(column), from, b.done)
	}
	return batchOf(arrays, b.done-from), nil
}

// batchOf makes a batch whose columns are known by their places alone.
func batchOf(arrays []arrow.Array, count int64) arrow.RecordBatch {
	fields := make([]arrow.Field, len(arrays))
	for i, a := range arrays {
		fields[i].Type = a.DataType()
	}
	return array.NewRecordBatch(arrow.NewSchema(fields, nil), arrays, count)
}
