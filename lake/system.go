package lake

import (
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake/parquetio"
)

// systemWriter puts a format's system columns before each batch of one file.
type systemWriter struct {
	fields []schema.Field
	schema *arrow.Schema
	// sources has the place in a batch of the column that each copies, or -1.
	sources     []int
	zeros       []byte
	first, last []schema.Value
}

func newSystemWriter(system []SystemColumn, columns *schema.Schema) *systemWriter {
	w := &systemWriter{}
	for _, column := range system {
		w.fields, w.sources = append(w.fields, column.Field), append(w.sources, columns.Index(column.CopyOf))
	}
	w.fields = append(w.fields, columns.Fields...)
	w.schema = schema.ArrowSchema(w.fields)
	return w
}

func (w *systemWriter) write(to *parquetio.Writer, batch arrow.RecordBatch) error {
	rows := int(batch.NumRows())
	if len(w.sources) == 0 {
		return to.Write(batch)
	} else if rows == 0 {
		return nil
	}
	columns := make([]arrow.Array, len(w.sources), len(w.fields))
	for i, source := range w.sources {
		if source >= 0 {
			columns[i] = batch.Column(source)
			continue
		}
		if size := rows * w.fields[i].Type.PlainWidth(); len(w.zeros) < size {
			w.zeros = make([]byte, size)
		}
		columns[i] = array.MakeFromData(array.NewData(w.schema.Field(i).Type, rows, []*memory.Buffer{nil, memory.NewBufferBytes(w.zeros)}, nil, 0, 0))
	}
	w.last = w.keyAt(batch, rows-1)
	if w.first == nil {
		w.first = w.keyAt(batch, 0)
	}
	whole := array.NewRecordBatch(w.schema, append(columns, batch.Columns()...), int64(rows))
	defer whole.Release()
	return to.Write(whole)
}

func (w *systemWriter) keyAt(batch arrow.RecordBatch, row int) (key []schema.Value) {
	for _, source := range w.sources {
		if source < 0 {
			continue
		}
		v := schema.ValueAt(batch.Column(source), row)
		if text, shared := v.(string); shared {
			v = strings.Clone(text)
		}
		key = append(key, v)
	}
	return key
}
