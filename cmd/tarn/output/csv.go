package output

import (
	"bytes"
	"io"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/source/infer"
)

// heldBytes bounds the rows that wait for the header.
const heldBytes = 1 << 20

// csvFile writes RFC 4180 with Unix line ends. Null is an empty field, and the
// empty string is "". encoding/csv cannot tell the two apart.
//
// It also quotes a string that would load as a number or a date. A value such as "1,5" needs quotes anyway, so they prove
// nothing. If a column has only such values, its name gets the quotes instead, and the header waits until that is known.
type csvFile struct {
	w       io.Writer
	columns []csvColumn
	// unproved counts the string columns that no value so far would make a string.
	unproved int
	started  bool
	pending  []byte
}

type csvColumn struct {
	schema.Field
	// misleading means that one of an unproved column's values would give it another type.
	unproved, misleading bool
}

func newCSV(w io.Writer, fields []schema.Field) *csvFile {
	f := &csvFile{w: w, columns: make([]csvColumn, len(fields))}
	for i, field := range fields {
		f.columns[i] = csvColumn{Field: field, unproved: field.Type.Kind == schema.String}
		if f.columns[i].unproved {
			f.unproved++
		}
	}
	return f
}

func (f *csvFile) Write(batch arrow.RecordBatch) error {
	columns, rows := batch.Columns(), int(batch.NumRows())
	for row := range rows {
		for i, values := range columns {
			f.appendField(&f.columns[i], values, row)
			f.pending = append(f.pending, ',')
		}
		f.pending[len(f.pending)-1] = '\n'
		if (f.started || f.unproved == 0) && (len(f.pending) >= bufferBytes || row == rows-1) || len(f.pending) >= heldBytes {
			if err := f.show(false); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *csvFile) appendField(c *csvColumn, values arrow.Array, row int) {
	start := len(f.pending)
	f.pending = text.AppendAt(f.pending, c.Type, values, row)
	switch {
	case c.Type.Kind == schema.String && values.IsValid(row):
		s := values.(*array.String).Value(row)
		reading := infer.ReadingOf(s)
		if c.unproved {
			f.observe(c, s, reading)
		}
		f.pending = quoteFrom(f.pending, start, reading >= infer.AsNumber || c == &f.columns[0] && f.misleadsAboutRow(s))
	case (c.Type.Kind == schema.Binary || c.Type.Nested()) && values.IsValid(row):
		f.pending = quoteFrom(f.pending, start, false)
	}
}

// misleadsAboutRow reports whether a row that starts with s could be taken for a second header or for
// totals, or, with no comma to show otherwise, for a row with another delimiter.
func (f *csvFile) misleadsAboutRow(s string) bool {
	return s == f.columns[0].Name || infer.IsTotalsLabel(s) || len(f.columns) == 1 && strings.ContainsAny(s, ";|\t")
}

func (f *csvFile) observe(c *csvColumn, s string, reading infer.Reading) {
	switch {
	case reading == infer.AsNothing:
	case reading == infer.AsString, !infer.ExplainsQuotes(s):
		c.unproved = false
		f.unproved--
	default:
		c.misleading = true
	}
}

// show writes the rows so far, after the header if they are the first.
func (f *csvFile) show(last bool) error {
	if !f.started {
		var header []byte
		for _, c := range f.columns {
			marked := c.unproved && (c.misleading || !last)
			header = append(quoteFrom(append(header, c.Name...), len(header), marked || infer.NameNeedsQuotes(c.Name)), ',')
		}
		header[len(header)-1] = '\n'
		f.pending, f.started = append(header, f.pending...), true
	}
	_, err := f.w.Write(f.pending)
	f.pending = f.pending[:0]
	return err
}

func (f *csvFile) Close() error { return f.show(true) }

// csvSpecial marks the bytes that a field may hold only in quotes.
var csvSpecial = [256]bool{',': true, '"': true, '\n': true, '\r': true}

// quoteFrom quotes the field dst[start:], if it needs that or always is set.
func quoteFrom(dst []byte, start int, always bool) []byte {
	field := dst[start:]
	if !always && len(field) > 0 && !slices.ContainsFunc(field, func(c byte) bool { return csvSpecial[c] }) {
		return dst
	} else if bytes.IndexByte(field, '"') >= 0 {
		dst = append(dst[:start], bytes.ReplaceAll(field, []byte(`"`), []byte(`""`))...)
	}
	return append(slices.Insert(dst, start, '"'), '"')
}
