package input

import (
	"archive/zip"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/text"
)

// A sheet reads the rows of one worksheet, empty ones too.
type sheet struct {
	book   *workbook
	part   *xmlPart
	file   *file
	row    int64
	record []cell
}

type storedCell struct {
	Place   string    `xml:"r,attr"`
	Type    string    `xml:"t,attr"`
	Style   uint      `xml:"s,attr"`
	Value   string    `xml:"v"`
	Inline  richText  `xml:"is"`
	Formula *struct{} `xml:"f"`
}

func (s *sheet) read() error {
	start, err := s.part.seek("row")
	if err != nil {
		return err
	}
	var stored struct {
		Number int64        `xml:"r,attr"`
		Cells  []storedCell `xml:"c"`
	}
	err = s.part.DecodeElement(&stored, start)
	s.row, s.record = cmp.Or(stored.Number, s.row+1), s.record[:0]
	size := 0
	for i := 0; err == nil && i < len(stored.Cells); i++ {
		if err = s.add(stored.Cells[i]); err == nil {
			if size += len(s.record[len(s.record)-1].text); size > maxRowBytes {
				err = errRowTooLong
			}
		}
	}
	if err != nil {
		return s.file.rowError(s.row, "", err)
	}
	return nil
}

func (s *sheet) add(stored storedCell) error {
	place := 0
	for _, letter := range strings.TrimRight(stored.Place, "0123456789") {
		place = min(place*26+int(letter-'A')+1, maxFields+1)
	}
	if place = cmp.Or(place, len(s.record)+1); place <= len(s.record) || place > maxFields {
		return fmt.Errorf("the workbook is damaged: cell %s is out of place", text.Quote(stored.Place))
	}
	c, err := s.book.cell(stored)
	if c.text == "" {
		c.form = null
	}
	s.record = append(padRecord(s.record, place-1), c)
	return err
}

func (w *workbook) cell(stored storedCell) (cell, error) {
	switch {
	case stored.Type == "inlineStr":
		return cell{stored.Inline.String(), written}, nil
	case stored.Value == "" && stored.Formula != nil && stored.Type != "str":
		return cell{}, fmt.Errorf("the formula in %s was never calculated. Open the workbook and save it again", stored.Place)
	case stored.Value == "":
		return cell{}, nil
	case stored.Type == "s":
		shared, err := w.sharedText(stored.Value)
		return cell{shared, written}, err
	case stored.Type == "b":
		return cell{strconv.FormatBool(stored.Value == "1" || stored.Value == "true"), literal}, nil
	case stored.Type != "" && stored.Type != "n":
		return cell{richText{Plain: stored.Value}.String(), written}, nil
	}
	var format numberFormat
	if stored.Style < uint(len(w.styles)) {
		format = w.styles[stored.Style]
	}
	return format.cell(stored.Value, w.from1904)
}

type xlsxRows struct {
	*stream
	sheet  *sheet
	place  layout
	header []string
	// unread means that the sheet's last row is data that next has not returned.
	unread bool
}

func openXLSX(ctx context.Context, in *Input, f *file, s *stream, known *conform.Matcher) (_ *xlsxRows, err error) {
	book := &workbook{}
	defer func() {
		if err != nil {
			_ = book.close()
		}
	}()
	if book.archive, err = zip.NewReader(s.raw, f.size); err != nil {
		return nil, err
	}
	if err := book.load(ctx, in); err != nil {
		return nil, err
	}
	r := &xlsxRows{stream: s, sheet: &sheet{book: book, file: f}}
	var width int
	if r.place, width, err = book.chooseSheet(f, known, in.opt.NoHeader); err != nil {
		return nil, err
	}
	if r.sheet.part, err = book.open(book.sheets[r.place.sheet].part); err != nil {
		return nil, err
	}
	for r.sheet.row <= int64(r.place.header) {
		if err := r.sheet.read(); err != nil {
			return nil, err
		}
	}
	if r.place.underRows {
		return nil, f.rowError(r.sheet.row, "", errRowsAbove)
	}
	if r.header, r.unread = headerNames(r.sheet.record), in.opt.NoHeader; r.unread {
		r.header = numberedNames(width)
	}
	return r, nil
}

// chooseSheet takes the sheet with the most known columns, or else the most
// columns, so that one of notes is passed over. It does not choose between equals.
// It also returns the width of that sheet's table.
func (w *workbook) chooseSheet(f *file, known *conform.Matcher, noHeader bool) (layout, int, error) {
	var best heading
	var chosen layout
	var rival string
	for i, entry := range w.sheets {
		sample, err := w.sample(f, entry)
		if err != nil {
			return chosen, 0, err
		}
		h := findHeading(sample, known)
		if h.agreeing = 0; noHeader {
			h = heading{index: slices.IndexFunc(sample, func(record []cell) bool { return countFilled(record) > 0 })}
			for _, record := range trimRecords(sample) {
				h.width = max(h.width, len(record))
			}
		}
		if order := h.compare(best); order > 0 {
			best, chosen, rival = h, layout{sheet: i, header: h.index, underRows: h.underRows}, ""
		} else if order == 0 {
			rival = entry.name
		}
	}
	switch {
	case best.width == 0:
		return chosen, 0, errNoHeader
	case rival != "":
		return chosen, 0, fmt.Errorf("the sheets %q and %q could each be the table. Hide one, or save each as its own file",
			w.sheets[chosen.sheet].name, rival)
	default:
		return chosen, best.width, nil
	}
}

// sample returns the first rows of a sheet, row 1 at index 0.
func (w *workbook) sample(f *file, entry sheetEntry) (sample [][]cell, err error) {
	s := &sheet{book: w, file: f}
	if s.part, err = w.open(entry.part); err != nil {
		return nil, err
	}
	defer func() { _ = s.part.Close() }()
	for {
		if err := s.read(); err == io.EOF || s.row > sampleRecords {
			return sample, nil
		} else if err != nil {
			return nil, err
		}
		if s.row <= int64(len(sample)) {
			return nil, errors.New("the workbook is damaged: its rows are out of order")
		}
		sample = append(sample, make([][]cell, int(s.row)-len(sample))...)
		sample[s.row-1], s.record = s.record, nil
	}
}

func (r *xlsxRows) next() ([]cell, error) {
	for {
		if r.unread {
			r.unread = false
		} else if err := r.sheet.read(); err != nil {
			return nil, err
		}
		record, width := padRecord(r.sheet.record, len(r.header)), len(r.header)
		if at := slices.IndexFunc(record[width:], func(c cell) bool { return !c.blank() }); at >= 0 {
			return nil, r.sheet.file.rowError(r.sheet.row, "", errHeadless(record[width+at]))
		}
		if countFilled(record) > 0 {
			return record[:width], nil
		}
	}
}

func (r *xlsxRows) names() []string { return r.header }
func (r *xlsxRows) number() int64   { return r.sheet.row }
func (r *xlsxRows) layout() layout  { return r.place }

// doneBytes has no answer: the archive is not read in order.
func (r *xlsxRows) doneBytes() int64 { return 0 }

func (r *xlsxRows) Close() error {
	return errors.Join(r.sheet.part.Close(), r.sheet.book.close(), r.stream.Close())
}
