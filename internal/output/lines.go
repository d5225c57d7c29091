package output

import (
	"io"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/schema"
	"github.com/tarn-db/tarn/internal/text"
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
			if l.pending = l.pending[:0]; err != nil {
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
			dst = text.AppendJSON(append(dst, keys[i]...), fields[i].Type, values, row)
		}
		return append(dst, '}')
	}}
}

// newCSV writes RFC 4180 with Unix line ends. Null is an empty field, and the
// empty string is "". encoding/csv cannot tell the two apart.
func newCSV(w io.Writer, fields []schema.Field) (Writer, error) {
	var header []byte
	mayNeedQuotes := make([]bool, len(fields))
	for i, f := range fields {
		header = append(quoteFrom(append(header, f.Name...), len(header)), ',')
		mayNeedQuotes[i] = f.Type.Kind == schema.String || f.Type.Kind == schema.Binary || f.Type.Nested()
	}
	header[len(header)-1] = '\n'
	_, err := w.Write(header)
	return &lines{w: w, appendRow: func(dst []byte, columns []arrow.Array, row int) []byte {
		for i, values := range columns {
			start := len(dst)
			dst = text.AppendAt(dst, fields[i].Type, values, row)
			if mayNeedQuotes[i] && (len(dst) > start || values.IsValid(row)) {
				dst = quoteFrom(dst, start)
			}
			dst = append(dst, ',')
		}
		return dst[:len(dst)-1]
	}}, err
}

// csvSpecial marks the bytes that a field may hold only in quotes.
var csvSpecial = [256]bool{',': true, '"': true, '\n': true, '\r': true}

// quoteFrom quotes the field dst[start:] in place, if it needs that.
func quoteFrom(dst []byte, start int) []byte {
	end := len(dst)
	needed, quotes := end == start, 0
	for _, c := range dst[start:] {
		if csvSpecial[c] {
			needed = true
			if c == '"' {
				quotes++
			}
		}
	}
	if !needed {
		return dst
	}
	dst = append(dst, make([]byte, quotes+2)...)
	dst[len(dst)-1] = '"'
	// Each byte moves right by the opening quote and the doubled quotes before it.
	for ; quotes > 0; end-- {
		c := dst[end-1]
		dst[end+quotes] = c
		if c == '"' {
			quotes--
			dst[end+quotes] = c
		}
	}
	copy(dst[start+1:], dst[start:end])
	dst[start] = '"'
	return dst
}
