package jsonrow

import (
	"fmt"
	"strings"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/source/cell"
)

// Decoder turns objects into rows, in which each member keeps its index from row to row. The zero value is ready for Reset.
type Decoder struct {
	// Names has the members of all rows so far. Row has the last row's cell for each, and Raw that row as it was written.
	Names []string
	Row   []cell.Cell
	Raw   string

	scanner scanner
	masked  string
	indexes map[string]int
	// expected is the index of the next member if this row is like the last.
	expected int
}

// Reset starts on a text of one or more rows. It keeps the names.
func (d *Decoder) Reset(text string) {
	d.masked = maskNonFinite(text)
	if d.indexes == nil {
		d.indexes = map[string]int{}
	}
}

// Decode reads the object at the start of s, which is the text of Reset or an end of it, and returns the rest of s.
// A row that fails adds no names.
func (d *Decoder) Decode(s string) (rest string, err error) {
	if !strings.HasPrefix(s, "{") {
		return "", fmt.Errorf("the JSON needs an object for each row at %s", quoteLine(s))
	}
	known := len(d.Names)
	clear(d.Row)
	d.expected = 0
	if rest, err = d.scanner.scan(s, d.masked[len(d.masked)-len(s):], d.set); err == nil {
		d.Raw = s[:len(s)-len(rest)]
		return rest, nil
	}
	for _, name := range d.Names[known:] {
		delete(d.indexes, name)
	}
	d.Names, d.Row = d.Names[:known], d.Row[:known]
	return "", err
}

func (d *Decoder) set(name string, value cell.Cell) error {
	at := d.expected
	if at >= len(d.Names) || d.Names[at] != name {
		var known bool
		if at, known = d.indexes[name]; !known {
			if at = len(d.Names); at == schema.MaxColumns || len(name) > schema.MaxNameBytes {
				return fmt.Errorf("the rows may have %d different members, with names of up to %d bytes", schema.MaxColumns, schema.MaxNameBytes)
			}
			name = strings.Clone(name)
			d.indexes[name] = at
			d.Names, d.Row = append(d.Names, name), append(d.Row, cell.Cell{})
		}
	}
	if d.Row[at].Form != cell.Absent {
		return fmt.Errorf("the row has the member %q twice. Remove one", name)
	}
	d.Row[at] = value
	d.expected = at + 1
	return nil
}
