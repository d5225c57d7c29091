package output

import (
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/rivo/uniseg"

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

const (
	// maxCellWidth is in terminal columns. Every number, time and uuid fits.
	maxCellWidth = 60
	// maxCellBytes bounds a cell whose characters have no width.
	maxCellBytes = 1024
)

// cell is text that is safe to send to a terminal, and its width there.
type cell struct {
	text  string
	width int
}

func newCell(raw []byte) cell {
	if len(raw) <= maxCellWidth && !slices.ContainsFunc(raw, func(c byte) bool { return c < ' ' || c > '~' }) {
		return cell{string(raw), len(raw)}
	}
	shown, whole := visible(raw)
	if width := uniseg.StringWidth(shown); whole && width <= maxCellWidth {
		return cell{shown, width}
	}
	var end, width int
	for characters := uniseg.NewGraphemes(shown); characters.Next() && width+characters.Width() < maxCellWidth; {
		_, end = characters.Positions()
		width += characters.Width()
	}
	return cell{shown[:end] + "…", width + 1}
}

// visible spells out, as Go does, whatever a terminal would act on or hide:
// controls, escapes, direction overrides and bytes that are not UTF-8. It stops
// after maxCellBytes.
func visible(raw []byte) (shown string, whole bool) {
	// Emoji and several scripts need the joiners.
	const nonJoiner, joiner = '\u200c', '\u200d'
	var b strings.Builder
	for len(raw) > 0 && b.Len() < maxCellBytes {
		r, size := utf8.DecodeRune(raw)
		if invalid := r == utf8.RuneError && size == 1; !invalid && unicode.IsGraphic(r) || r == joiner || r == nonJoiner {
			b.Write(raw[:size])
		} else {
			quoted := strconv.QuoteToASCII(string(raw[:size]))
			b.WriteString(quoted[1 : len(quoted)-1])
		}
		raw = raw[size:]
	}
	return b.String(), len(raw) == 0
}
