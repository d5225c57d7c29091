package output

import (
	"io"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/source/infer"
)

// lines encodes a format that has one line a row.
type lines struct {
	w         io.Writer
	appendRow func(dst []byte, columns []arrow.Array, row int) []byte
	pending   []byte
}

func (l *lines) Write(batch arrow.RecordBatch) error {
	columns, rows := batch.Columns(), int(batch.NumRows())
	for row := range rows {
		l.pending = append(l.appendRow(l.pending, columns, row), '\n')
		if len(l.pending) >= bufferBytes || row == rows-1 {
			_, err := l.w.Write(l.pending)
			l.pending = l.pending[:0]
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *lines) Close() error { return nil }

func newJSONLines(w io.Writer, fields []schema.Field) Writer {
	keys := make([][]byte, len(fields))
	for i, f := range fields {
		keys[i] = append(text.AppendJSONString([]byte{','}, f.Name), ':')
	}
	keys[0][0] = '{'
	return &lines{w: w, appendRow: func(dst []byte, columns []arrow.Array, row int) []byte {
		for i, values := range columns {
			dst = text.AppendJSONWith(infer.AppendJSONString, append(dst, keys[i]...), fields[i].Type, values, row)
		}
		return append(dst, '}')
	}}
}
