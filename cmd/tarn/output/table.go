package output

import (
	"io"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
)

// A table is measured from its first rows, up to either limit.
const (
	measuredRows  = 1000
	measuredCells = 50_000
)

const columnGap = 2

// table aligns rows for a person to read. A cell wider than the measured ones
// widens its column from there on.
type table struct {
	w      io.Writer
	fields []schema.Field
	widths []int
	// held has the header and the rows after it, until they are shown.
	held [][]cell
	// value and line are reused.
	value, line []byte
}

func newTable(w io.Writer, fields []schema.Field) *table {
	t := &table{w: w, fields: fields, widths: make([]int, len(fields))}
	header := make([]cell, len(fields))
	for i, f := range fields {
		header[i] = newCell([]byte(f.Name))
		t.widths[i] = header[i].width
	}
	t.held = append(t.held, header)
	return t
}

func (t *table) Write(batch arrow.RecordBatch) error {
	for row := range int(batch.NumRows()) {
		if err := t.add(t.measure(batch.Columns(), row)); err != nil {
			return err
		}
	}
	return nil
}

func (t *table) Close() error { return t.show() }

var nullCell = newCell([]byte("NULL"))

func (t *table) measure(columns []arrow.Array, row int) []cell {
	cells := make([]cell, len(columns))
	for i, values := range columns {
		cells[i] = nullCell
		if values.IsValid(row) {
			t.value = text.AppendAt(t.value[:0], t.fields[i].Type, values, row)
			cells[i] = newCell(t.value)
		}
		t.widths[i] = max(t.widths[i], cells[i].width)
	}
	return cells
}

func (t *table) add(row []cell) error {
	if t.held == nil {
		return t.print(row)
	}
	t.held = append(t.held, row)
	if len(t.held) <= measuredRows && len(t.held)*len(row) < measuredCells {
		return nil
	}
	return t.show()
}

// show prints the header and the held rows, unless it already has.
func (t *table) show() error {
	if t.held == nil {
		return nil
	}
	rule := make([]cell, len(t.widths))
	for i, width := range t.widths {
		rule[i] = cell{strings.Repeat("-", width), width}
	}
	rows := append([][]cell{t.held[0], rule}, t.held[1:]...)
	t.held = nil
	for _, row := range rows {
		if err := t.print(row); err != nil {
			return err
		}
	}
	return nil
}

func (t *table) print(row []cell) error {
	// Spaces are owed until text follows them, so no line ends in padding.
	line, owed := t.line[:0], 0
	for i, c := range row {
		before, after := 0, t.widths[i]-c.width
		if t.fields[i].Type.Numeric() {
			before, after = after, before
		}
		owed += before
		if c.text != "" {
			line = append(append(line, strings.Repeat(" ", owed)...), c.text...)
			owed = 0
		}
		owed += after + columnGap
	}
	t.line = append(line, '\n')
	_, err := t.w.Write(t.line)
	return err
}
