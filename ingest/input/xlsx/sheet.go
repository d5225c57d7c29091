package xlsx

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/source"
	"github.com/tarn-db/tarn/source/cell"
)

// Sheet reads the rows of one worksheet, empty ones too.
type Sheet struct {
	// Row is the number of the last row, from 1, and Record its cells.
	Row    int64
	Record []cell.Cell

	book *Workbook
	part *xmlPart
}

// OpenSheet opens one of w.Sheets.
func (w *Workbook) OpenSheet(index int) (*Sheet, error) {
	part, err := w.open(w.Sheets[index].part)
	return &Sheet{book: w, part: part}, err
}

// Close leaves the workbook open.
func (s *Sheet) Close() error { return s.part.Close() }

type storedCell struct {
	Ref     string    `xml:"r,attr"`
	Type    string    `xml:"t,attr"`
	Style   uint      `xml:"s,attr"`
	Value   string    `xml:"v"`
	Inline  richText  `xml:"is"`
	Formula *struct{} `xml:"f"`
}

// Read reads the next row that the sheet stores, or returns io.EOF.
func (s *Sheet) Read() error {
	start, err := s.part.seek("row")
	if err != nil {
		return err
	}
	var stored struct {
		Number int64        `xml:"r,attr"`
		Cells  []storedCell `xml:"c"`
	}
	err = s.part.DecodeElement(&stored, start)
	s.Row = cmp.Or(stored.Number, s.Row+1)
	s.Record = s.Record[:0]
	size := 0
	for i := 0; err == nil && i < len(stored.Cells); i++ {
		if err = s.add(stored.Cells[i]); err == nil {
			if size += len(s.Record[len(s.Record)-1].Text); size > source.MaxRowBytes {
				err = source.ErrRowTooLong
			}
		}
	}
	if err != nil {
		return s.book.locate(s.Row).Fault("", err)
	}
	return nil
}

func (s *Sheet) add(stored storedCell) error {
	column := 0
	for _, letter := range strings.TrimRight(stored.Ref, "0123456789") {
		column = min(column*26+int(letter-'A')+1, cell.MaxPerRow+1)
	}
	if column = cmp.Or(column, len(s.Record)+1); column <= len(s.Record) || column > cell.MaxPerRow {
		return fmt.Errorf("the workbook is damaged: cell %s is out of place", text.Quote(stored.Ref))
	}
	c, err := s.book.cellOf(stored)
	if c.Text == "" {
		c.Form = cell.Null
	}
	s.Record = append(cell.Pad(s.Record, column-1), c)
	return err
}

func (w *Workbook) cellOf(stored storedCell) (cell.Cell, error) {
	switch {
	case stored.Type == "inlineStr":
		return cell.Written.Of(stored.Inline.String()), nil
	case stored.Value == "" && stored.Formula != nil && stored.Type != "str":
		return cell.Cell{}, fmt.Errorf("the formula in %s was never calculated. Open the workbook and save it again", stored.Ref)
	case stored.Value == "":
		return cell.Cell{}, nil
	case stored.Type == "s":
		shared, err := w.sharedText(stored.Value)
		return cell.Written.Of(shared), err
	case stored.Type == "b":
		return cell.Literal.Of(strconv.FormatBool(stored.Value == "1" || stored.Value == "true")), nil
	case stored.Type != "" && stored.Type != "n":
		return cell.Written.Of(richText{Plain: stored.Value}.String()), nil
	}
	var format numberFormat
	if stored.Style < uint(len(w.styles)) {
		format = w.styles[stored.Style]
	}
	return format.cellOf(stored.Value, w.from1904)
}
