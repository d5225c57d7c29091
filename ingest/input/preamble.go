package input

import (
	"errors"
	"slices"

	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/source/cell"
	"github.com/tarn-db/tarn/source/infer"
)

// This file tells titles above a header, which are skipped, from rows of data, which must not be.

var errRowsAbove = errors.New("this looks like a header, but there are rows of data above it. Remove them, or give each table its own file")

// typedRows is how many values of one type under a name prove a column, whatever else they look like.
const typedRows = 3

func hasRowsAbove(sample [][]cell.Cell, header int, known *conform.Matcher) bool {
	names := map[string]bool{}
	for _, c := range sample[header] {
		names[foldName(c.Text)] = true
	}
	isName := func(c cell.Cell) bool { return names[foldName(c.Text)] || known != nil && known.Index(c.Text) >= 0 }
	above, below := trimRecords(sample[:header]), trimRecords(sample[header+1:])
	for i, record := range above {
		if opensTable(record, above[i+1:], isName) || len(below) > 0 && isRowLike(record, below[0]) {
			return true
		}
	}
	return false
}

// trimRecords leaves out empty records, and the empty cells that end the others.
func trimRecords(records [][]cell.Cell) (trimmed [][]cell.Cell) {
	for _, record := range records {
		for len(record) > 0 && record[len(record)-1].IsBlank() {
			record = record[:len(record)-1]
		}
		if len(record) > 0 {
			trimmed = append(trimmed, record)
		}
	}
	return trimmed
}

// opensTable reports whether a record is a plausible header of the records under it.
// Titles have one cell and export details are a label and a value, so those widths need more proof.
func opensTable(record []cell.Cell, under [][]cell.Cell, isName func(cell.Cell) bool) bool {
	if len(under) == 0 || slices.ContainsFunc(record, isData) {
		return false
	}
	filled := slices.DeleteFunc(slices.Clone(record), cell.Cell.IsBlank)
	width := len(filled)
	mostlyNames := 2*len(slices.DeleteFunc(filled, isName)) < width
	if wider := slices.IndexFunc(under, func(row []cell.Cell) bool { return len(row) > len(record) }); wider >= 0 {
		under = under[:wider]
	}
	switch {
	case mostlyNames && width > 1:
		return true
	case len(under) == 0:
		return false
	case len(under) >= typedRows && endInOneType(under):
		return true
	case width == 1:
		return mostlyNames && (len(under) > 1 || slices.ContainsFunc(under[0], isData))
	default:
		return holdsValues(under[0])
	}
}

// holdsValues reports whether a record is more than a title, or a label and its value.
func holdsValues(record []cell.Cell) bool {
	filled := slices.DeleteFunc(slices.Clone(record), cell.Cell.IsBlank)
	return len(filled) > 2 || len(filled) == 2 && isData(filled[0])
}

func endInOneType(records [][]cell.Cell) bool {
	var last []cell.Cell
	for _, record := range records {
		last = append(last, record[len(record)-1])
	}
	return infer.ShareType(last...)
}

// isRowLike reports whether a record has values and text just where a row has them, as when a file
// was sorted with its header.
func isRowLike(record, row []cell.Cell) bool {
	return holdsValues(record) && slices.ContainsFunc(record, isData) &&
		slices.EqualFunc(record, row, func(a, b cell.Cell) bool { return a.IsBlank() || b.IsBlank() || isData(a) == isData(b) })
}
