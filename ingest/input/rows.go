package input

import (
	"context"
	"errors"

	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/source/cell"
)

func countFilled(row []cell.Cell) int {
	filled := 0
	for _, c := range row {
		if !c.IsBlank() {
			filled++
		}
	}
	return filled
}

// rows reads a file of CSV, JSON or .xlsx.
type rows interface {
	// next returns a cell for each name, valid until the next call, or io.EOF.
	next() ([]cell.Cell, error)
	// names grows as JSON rows bring new members. An empty name is a column with
	// no header.
	names() []string
	// number is the line or row at which the last row began.
	number() int64
	layout() layout
	DoneBytes() int64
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
		opened, err = openSheet(ctx, f, s, in.opt.NoHeader, known)
	case formatJSON:
		opened = newJSONRows(f, s)
	default:
		opened, err = openCSV(f, s, in.opt, known)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return opened, nil
}
