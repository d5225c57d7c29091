package input

import (
	"context"
	"errors"
	"strings"

	"github.com/tarn-db/tarn/internal/data/conform"
)

// A form says what a cell's format knows about its text.
type form uint8

const (
	// absent is a member that a JSON row lacks.
	absent form = iota
	null
	// written is text that may spell a value of any type, in any country's way.
	written
	// quoted is written text that CSV has in quotes.
	quoted
	// jsonString is text that its writer chose not to make a number or a boolean.
	jsonString
	// markedString is a jsonString that its writer marked as no date or time either.
	markedString
	// literal is a number or a boolean as JSON spells it.
	literal
	// nestedJSON is the text of an array or an object.
	nestedJSON
)

type cell struct {
	text string
	form form
}

func (c cell) blank() bool { return c.form <= null || strings.TrimSpace(c.text) == "" }

func countFilled(row []cell) int {
	filled := 0
	for _, c := range row {
		if !c.blank() {
			filled++
		}
	}
	return filled
}

func padRecord(record []cell, width int) []cell {
	for len(record) < width {
		record = append(record, cell{form: null})
	}
	return record
}

// rows reads a file of CSV, JSON or .xlsx.
type rows interface {
	// next returns a cell for each name, valid until the next call, or io.EOF.
	next() ([]cell, error)
	// names grows as JSON rows bring new members. An empty name is a column with
	// no header.
	names() []string
	// number is the line or row at which the last row began.
	number() int64
	layout() layout
	doneBytes() int64
	Close() error
}

// A layout says where in a file the table is.
type layout struct {
	delimiter byte
	// padded means that a space follows each delimiter.
	padded bool
	sheet  int
	// header is how many records lie above the header.
	header int
	// underRows means that some of those records are data.
	underRows bool
}

// openRows opens a file at its first row. Known columns, if any, help to find
// the header.
func (in *Input) openRows(ctx context.Context, f *file, known *conform.Matcher) (rows, error) {
	s, err := f.open()
	if err != nil {
		return nil, err
	}
	var opened rows
	switch f.format {
	case formatXLSX:
		opened, err = openXLSX(ctx, in, f, s, known)
	case formatJSON:
		opened = newJSONRows(f, s)
	default:
		opened, err = openCSV(f, s, &in.opt, known)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return opened, nil
}
