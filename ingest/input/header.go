package input

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/source/cell"
	"github.com/tarn-db/tarn/source/infer"
)

// sampleRecords is how far down a header is looked for.
const sampleRecords = 50

var errNoHeader = errors.New("it has no header and no rows. Check what wrote it, or leave it out")

func errHeadless(value cell.Cell) error {
	return fmt.Errorf("%s is in a column that has no header. Give the column one", text.Quote(value.Text))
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

// A heading is the likeliest header in the first records of a file, under one
// choice of delimiter or sheet.
type heading struct {
	index int
	// matches counts its names that are known columns, and width all its names.
	matches, width int
	// agreeing counts the records from it on that have as many fields.
	agreeing int
	// underRows means that what lies above it is not titles but rows of data.
	underRows bool
}

func (h heading) compare(other heading) int {
	return cmp.Or(cmp.Compare(h.matches, other.matches), cmp.Compare(h.agreeing, other.agreeing), cmp.Compare(h.width, other.width))
}

// findHeading takes the record with the most known names. With none, it goes by
// the shape of the records.
func findHeading(sample [][]cell.Cell, known *conform.Matcher) heading {
	h := heading{index: headerByShape(sample)}
	if h.index < 0 {
		return heading{}
	}
	h.matches = countKnown(sample[h.index], known)
	for i, record := range sample {
		// A row of data may hold a column's name by chance, but not mostly names.
		matches := countKnown(record, known)
		if matches > h.matches && (i < h.index || 2*matches > countFilled(record)) {
			h.index, h.matches = i, matches
		}
	}
	h.width, h.underRows = countFilled(sample[h.index]), hasRowsAbove(sample, h.index, known)
	for _, record := range sample[h.index:] {
		if len(record) > 1 && len(record) == len(sample[h.index]) {
			h.agreeing++
		}
	}
	return h
}

func countFilled(row []cell.Cell) int {
	filled := 0
	for _, c := range row {
		if !c.IsBlank() {
			filled++
		}
	}
	return filled
}

func countKnown(record []cell.Cell, known *conform.Matcher) int {
	seen := map[int]bool{}
	for _, c := range record {
		if known != nil && !c.IsBlank() {
			seen[known.Index(c.Text)] = true
		}
	}
	delete(seen, -1)
	return len(seen)
}

// headerByShape returns the first record that is not blank, unless it is plainly
// a title: to skip a real header would turn a row of data into names.
func headerByShape(sample [][]cell.Cell) int {
	header, widestAbove := -1, 0
	for i, record := range sample {
		filled := countFilled(record)
		if header < 0 && filled > 0 {
			header = i
		} else if filled > widestAbove && !slices.ContainsFunc(record, isData) {
			setApart := countFilled(sample[i-1]) == 0
			overData := i+1 < len(sample) && slices.ContainsFunc(sample[i+1], isData)
			underTitle := len(sample[header]) >= len(record) && !sample[header][0].IsBlank() && widestAbove == 1 && filled > 2
			if setApart && filled > 1 || underTitle || overData && 2*widestAbove <= filled {
				header = i
			}
		}
		widestAbove = max(widestAbove, filled)
	}
	return header
}

// isData reports whether a cell is more likely a value than a name.
func isData(c cell.Cell) bool { return !c.IsBlank() && infer.ShareType(c) }

const noHeaderAdvice = "If the file has no header, pass --no-header"

// readsAsData reports whether a name is more likely a value.
func readsAsData(name string) bool { return infer.ReadingOf(name) >= infer.AsNumber }

func headerNames(record []cell.Cell) []string {
	names := make([]string, len(record))
	for i, c := range record {
		if !c.IsBlank() {
			names[i] = strings.Clone(c.Text)
		}
	}
	return names
}

// The rest of this file tells titles above a header, which are skipped, from rows of data, which must not be.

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
