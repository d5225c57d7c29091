// Package cell holds a value as an input wrote it, before it has a type, and knows
// the ways in which people write numbers, dates and nulls.
package cell

import (
	"regexp"
	"strings"

	"golang.org/x/text/width"
)

// Cell is one value of a row. Its text may share the memory of the input.
type Cell struct {
	Text string
	Form Form
}

// Form says what a cell's format knows about its text.
type Form uint8

const (
	// Absent is a member that a JSON row lacks.
	Absent Form = iota
	Null
	// Written is text that may spell a value of any type, in any country's way.
	Written
	// Quoted is Written text that CSV has in quotes.
	Quoted
	// JSONString is text that its writer chose not to make a number or a boolean.
	JSONString
	// MarkedString is a JSONString that its writer marked as no date or time either. See DigitEscape.
	MarkedString
	// Literal is a number or a boolean as JSON spells it.
	Literal
	// Nested is an array or an object in valid JSON.
	Nested
)

// DigitEscape, put before a digit, spells that digit in a JSON string. No usual writer does so, and it makes a MarkedString.
const DigitEscape = `\u003`

// MaxPerRow is the width of a spreadsheet, which may export its empty columns.
const MaxPerRow = 16384

// Digits has the ASCII digits.
const Digits = "0123456789"

// Options settle what the text of cells leaves open. The zero value detects everything.
type Options struct {
	// Nulls are texts that mean null in every column, strings too.
	Nulls []string
	Spelling
}

// Spelling is how a column writes numbers and dates. Each part is zero until an option or a value settles it.
type Spelling struct {
	// DecimalMark is '.' or ',', and DateOrder is DayFirst or MonthFirst.
	DecimalMark byte
	DateOrder   string
}

// Of returns a cell of this form.
func (f Form) Of(text string) Cell { return Cell{text, f} }

// IsNull is also true of an absent cell.
func (c Cell) IsNull() bool { return c.Form <= Null }

// IsBlank reports whether the cell is null or only space.
func (c Cell) IsBlank() bool { return c.IsNull() || strings.TrimSpace(c.Text) == "" }

// IsObject reports whether the cell is a JSON object.
func (c Cell) IsObject() bool { return c.Form == Nested && c.Text[0] == '{' }

// Pad appends nulls to a row until it has width cells.
func Pad(row []Cell, width int) []Cell {
	for len(row) < width {
		row = append(row, Cell{Form: Null})
	}
	return row
}

// Normalize drops the space around a value, and narrows the full-width digits and signs of East Asian text.
func Normalize(s string) string {
	const lead = "\xef\xbc" // Each of them starts so, and takes three bytes.
	if s != "" && s[0]-'!' <= '~'-'!' && s[len(s)-1]-'!' <= '~'-'!' {
		return s
	} else if s = strings.TrimSpace(s); len(s) >= 3 && s[len(s)-3:len(s)-1] == lead {
		return width.Narrow.String(s)
	}
	return s
}

// IsNullWord reports whether s means null in a column that is not a string.
func IsNullWord(s string) bool {
	if len(s) > len("(null)") {
		return false
	}
	switch strings.ToLower(s) {
	case "", "na", "n/a", "#n/a", "<na>", "null", "(null)", "none", "nil", "nan", "nat", `\n`:
		return true
	}
	return false
}

var errorValue = regexp.MustCompile(`^(#[¡¿]?[\p{Lu}/0_]{3,12}[!?]|#{3,}|#GETTING_DATA|Err:5\d\d)$`)

// IsErrorValue reports whether s is what a spreadsheet, in any language, shows for a formula that failed.
func IsErrorValue(s string) bool {
	return s != "" && (s[0] == '#' || s[0] == 'E') && errorValue.MatchString(s)
}
