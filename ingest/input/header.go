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
