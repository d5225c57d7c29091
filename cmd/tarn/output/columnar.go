package output

import (
	"io"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake/parquetio"
)

type ipcStream struct {
	*ipc.Writer
	schema *arrow.Schema
}

func newIPC(w io.Writer, s *arrow.Schema) Writer {
	return ipcStream{ipc.NewWriter(w, ipc.WithSchema(s)), s}
}

// Write relabels the batch, since the library also compares names and metadata.
func (s ipcStream) Write(batch arrow.RecordBatch) error {
	relabelled := array.NewRecordBatch(s.schema, batch.Columns(), batch.NumRows())
	defer relabelled.Release()
	return s.Writer.Write(relabelled)
}

type parquetFile struct{ *parquetio.Writer }

func newParquet(w io.Writer, fields []schema.Field) (Writer, error) {
	file, err := parquetio.NewWriter(w, fields, parquetio.WriterOptions{})
	return parquetFile{file}, err
}

func (f parquetFile) Close() error {
	_, err := f.Writer.Close()
	return err
}
