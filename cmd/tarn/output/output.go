// Package output streams Arrow batches in the formats that commands print.
package output

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/lake/parquetio"
	"github.com/tarn-db/tarn/source/infer"
)

// Formats lists the formats that New takes.
var Formats = []string{"table", "csv", "jsonl", "arrow", "parquet"}

// Writer writes one result. It keeps no batch, and is not safe for concurrent use.
type Writer interface {
	// Write passes a batch's rows on before it returns, except that a table and CSV may hold
	// back their first rows to settle the header, and Parquet holds back a row group.
	Write(arrow.RecordBatch) error
	// Close ends the result, and leaves the underlying writer open.
	Close() error
}

// Flush makes a table or CSV show the rows that it holds back. Call it before waiting for more.
func Flush(w Writer) error {
	if s, ok := w.(*stream); ok {
		if t, ok := s.encoder.(*table); ok && len(t.held) > 1 {
			return s.flush(t.show())
		} else if f, ok := s.encoder.(*csvFile); ok && len(f.pending) > 0 {
			return s.flush(f.show(false))
		}
	}
	return nil
}

// Check refuses a format that is not in Formats.
func Check(format string) error {
	if slices.Contains(Formats, format) {
		return nil
	}
	return errs.Invalidf("%q is not an output format: use one of %s.%s", format, strings.Join(Formats, ", "), errs.Suggest(format, Formats))
}

const bufferBytes = 64 << 10

// New starts a result whose batches have the types of s, which are those of
// schema.Type.Arrow. JSON and Parquet find columns by name, so there a name that
// repeats gets a suffix: a, a_1.
func New(w io.Writer, format string, s *arrow.Schema) (Writer, error) {
	if err := Check(format); err != nil {
		return nil, err
	}
	unique, err := uniqueFields(s)
	if err != nil {
		return nil, err
	}
	named := slices.Clone(unique)
	for i := range named {
		named[i].Name = s.Field(i).Name
	}
	out := &stream{schema: s, buffer: bufio.NewWriterSize(w, bufferBytes)}
	switch format {
	case "table":
		out.encoder = newTable(out.buffer, named)
	case "csv":
		out.encoder = newCSV(out.buffer, named)
	case "jsonl":
		out.encoder = newJSONLines(out.buffer, unique)
	case "arrow":
		out.encoder = ipcStream{ipc.NewWriter(out.buffer, ipc.WithSchema(s)), s}
	default:
		out.encoder, err = newParquet(out.buffer, unique)
	}
	if err != nil {
		return nil, err
	}
	return out, nil
}

// uniqueFields describes the columns of s under names that differ, whatever their case.
func uniqueFields(s *arrow.Schema) ([]schema.Field, error) {
	if s.NumFields() == 0 {
		return nil, errs.Invalidf("there are no columns to write")
	}
	// given is true for a name once a column has it, and false while it is only reserved.
	given := map[string]bool{}
	for _, column := range s.Fields() {
		given[strings.ToLower(column.Name)] = false
	}
	fields := make([]schema.Field, s.NumFields())
	for i, column := range s.Fields() {
		// One at a time, since a result may have more columns than a table.
		described, err := conform.Fields(arrow.NewSchema([]arrow.Field{column}, nil))
		if err != nil {
			return nil, err
		}
		name := column.Name
		for n, taken := 1, given[strings.ToLower(name)]; taken; n++ {
			name = fmt.Sprintf("%s_%d", column.Name, n)
			_, taken = given[strings.ToLower(name)]
		}
		given[strings.ToLower(name)] = true
		fields[i] = schema.Field{Name: name, Type: described[0].Type, Required: !column.Nullable}
	}
	fields, _ = schema.AssignIDs(fields, 0)
	return fields, nil
}

// stream checks batches and buffers the output for an encoder of one format.
type stream struct {
	schema  *arrow.Schema
	buffer  *bufio.Writer
	encoder Writer
	closed  bool
}

func (s *stream) Write(batch arrow.RecordBatch) error {
	sameType := func(a, b arrow.Field) bool { return arrow.TypeEqual(a.Type, b.Type) }
	switch {
	case s.closed:
		return errs.Newf(errs.ErrClosed, "the output is closed")
	case !slices.EqualFunc(batch.Schema().Fields(), s.schema.Fields(), sameType):
		return fmt.Errorf("a batch has columns %v, and the output has %v", batch.Schema().Fields(), s.schema.Fields())
	case batch.NumRows() == 0:
		return nil
	}
	return s.flush(s.encoder.Write(batch))
}

func (s *stream) Close() error {
	if s.closed {
		return nil
	}
	s.closed = true
	return s.flush(s.encoder.Close())
}

// flush prefers the underlying writer's own error, which the buffer keeps, to an
// encoder's account of it: callers look for a closed pipe.
func (s *stream) flush(encoderErr error) error { return cmp.Or(s.buffer.Flush(), encoderErr) }

type ipcStream struct {
	*ipc.Writer
	schema *arrow.Schema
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
