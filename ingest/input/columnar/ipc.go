package columnar

import (
	"io"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"

	"github.com/tarn-db/tarn/internal/rpc/safeipc"
	"github.com/tarn-db/tarn/source"
)

// ipcBatches holds one of the file's batches at a time, and hands it out in slices.
type ipcBatches struct {
	File
	reader interface {
		Schema() *arrow.Schema
		Read() (arrow.RecordBatch, error)
	}
	current arrow.RecordBatch
	done    int64
}

// OpenIPC reads the file format from raw, or if raw is nil, the stream format from f. No message may be larger than size.
// It also reports whether pandas wrote the file.
func OpenIPC(f File, raw ipc.ReadAtSeeker, size int64) (_ Reader, fromPandas bool, err error) {
	b := &ipcBatches{File: f}
	options := []ipc.Option{ipc.WithAllocator(&safeipc.Allocator{Limit: MaxBufferBytes}), ipc.WithBodySizeLimit(size), ipc.WithMetadataSizeLimit(min(size, source.MaxRowBytes))}
	if raw == nil {
		b.reader, err = ipc.NewReader(safeipc.Stream(f), options...)
	} else if err = safeipc.CheckFile(raw, size); err == nil {
		b.reader, err = ipc.NewFileReader(raw, options...)
	}
	return b, err == nil && b.Schema().Metadata().FindKey("pandas") >= 0, err
}

func (b *ipcBatches) Schema() *arrow.Schema { return b.reader.Schema() }

func (b *ipcBatches) Next(columns []int, limit int) (arrow.RecordBatch, error) {
	for b.current == nil || b.done >= b.current.NumRows() {
		batch, err := b.reader.Read()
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
	for i, column := range columns {
		arrays[i] = array.NewSlice(b.current.Column(column), from, b.done)
		defer arrays[i].Release()
	}
	return batchOf(arrays, b.done-from), nil
}
