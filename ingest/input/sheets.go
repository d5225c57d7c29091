package input

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/tarn-db/tarn/ingest/input/xlsx"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/source/cell"
)

// sheetRows reads the one sheet of a workbook that holds the table.
type sheetRows struct {
	*stream
	file   *file
	book   *xlsx.Workbook
	sheet  *xlsx.Sheet
	found  layout
	header []string
	// unread means that the sheet's last row is data that next has not returned.
	unread bool
}

func openSheet(ctx context.Context, f *file, s *stream, noHeader bool, known *conform.Matcher) (_ *sheetRows, err error) {
	r := &sheetRows{stream: s, file: f, unread: noHeader}
	if r.book, err = xlsx.Open(ctx, s.raw, f.size, f.at); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = r.book.Close()
		}
	}()
	var width int
	if r.found, width, err = chooseSheet(r.book, known, noHeader); err != nil {
		return nil, err
	}
	if r.sheet, err = r.book.OpenSheet(r.found.sheet); err != nil {
		return nil, err
	}
	for r.sheet.Row <= int64(r.found.header) {
		if err := r.sheet.Read(); err != nil {
			return nil, err
		}
	}
	if r.found.underRows {
		return nil, f.at(r.sheet.Row).Fault("", errRowsAbove)
	}
	r.header = headerNames(r.sheet.Record)
	if noHeader {
		r.header = numberedNames(width)
	}
	return r, nil
}

// chooseSheet takes the sheet with the most known columns, or else the most
// columns, so that one of notes is passed over. It does not choose between equals.
// It also returns the width of that sheet's table.
func chooseSheet(book *xlsx.Workbook, known *conform.Matcher, noHeader bool) (layout, int, error) {
	var best heading
	var chosen layout
	var rival string
	for i, entry := range book.Sheets {
		sample, err := sampleOfSheet(book, i)
		if err != nil {
			return chosen, 0, err
		}
		h := findHeading(sample, known)
		h.agreeing = 0
		if noHeader {
			h = heading{index: slices.IndexFunc(sample, func(record []cell.Cell) bool { return countFilled(record) > 0 })}
			for _, record := range trimRecords(sample) {
				h.width = max(h.width, len(record))
			}
		}
		if order := h.compare(best); order > 0 {
			best, chosen, rival = h, layout{sheet: i, header: h.index, underRows: h.underRows}, ""
		} else if order == 0 {
			rival = entry.Name
		}
	}
	switch {
	case best.width == 0:
		return chosen, 0, errNoHeader
	case rival != "":
		return chosen, 0, fmt.Errorf("the sheets %q and %q could each be the table. Hide one, or save each as its own file",
			book.Sheets[chosen.sheet].Name, rival)
	default:
		return chosen, best.width, nil
	}
}

// sampleOfSheet returns the first rows of a sheet, row 1 at index 0.
func sampleOfSheet(book *xlsx.Workbook, index int) (sample [][]cell.Cell, _ error) {
	s, err := book.OpenSheet(index)
	if err != nil {
		return nil, err
	}
	defer func() { _ = s.Close() }()
	for {
		if err := s.Read(); err == io.EOF || s.Row > sampleRecords {
			return sample, nil
		} else if err != nil {
			return nil, err
		}
		if s.Row <= int64(len(sample)) {
			return nil, errors.New("the workbook is damaged: its rows are out of order")
		}
		sample = append(sample, make([][]cell.Cell, int(s.Row)-len(sample))...)
		sample[s.Row-1], s.Record = s.Record, nil
	}
}

func (r *sheetRows) next() ([]cell.Cell, error) {
	for {
		if r.unread {
			r.unread = false
		} else if err := r.sheet.Read(); err != nil {
			return nil, err
		}
		record, width := cell.Pad(r.sheet.Record, len(r.header)), len(r.header)
		if at := slices.IndexFunc(record[width:], func(c cell.Cell) bool { return !c.IsBlank() }); at >= 0 {
			return nil, r.file.at(r.sheet.Row).Fault("", errHeadless(record[width+at]))
		}
		if countFilled(record) > 0 {
			return record[:width], nil
		}
	}
}

func (r *sheetRows) names() []string { return r.header }
func (r *sheetRows) number() int64   { return r.sheet.Row }
func (r *sheetRows) layout() layout  { return r.found }

// DoneBytes has no answer: the archive is not read in order.
func (r *sheetRows) DoneBytes() int64 { return 0 }

func (r *sheetRows) Close() error {
	return errors.Join(r.sheet.Close(), r.book.Close(), r.stream.Close())
}
