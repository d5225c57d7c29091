package infer

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/source"
	"github.com/tarn-db/tarn/source/cell"
)

// Survey profiles all the columns of one input, from its first row on. It looks at them
// together because one column can settle another's decimal mark, or what its quotes mean.
type Survey struct {
	Options *cell.Options
	// Locate turns a row's number into its location, for messages.
	Locate func(number int64) source.Location
	// Delimiter is 0 unless the input is CSV. QuotedNames is nil unless that has a header, and marks the names in quotes.
	Delimiter   byte
	QuotedNames []bool

	// Names has the names so far.
	Names []string
	// TotalsAt is the number of the last row if that is labelled as a sum of the others, and else 0.
	TotalsAt int64

	profiles []*profile
	// quotesMark is set by Finish if the input's quotes mean something.
	quotesMark bool
}

// Observe takes the next row, which has a cell for each of names. The names may grow from row to row.
func (s *Survey) Observe(names []string, row []cell.Cell, number int64) {
	for s.Names = names; len(s.profiles) < len(names); {
		s.profiles = append(s.profiles, newProfile(s.Options))
	}
	if len(row) > 1 && !row[0].IsBlank() {
		s.TotalsAt = 0
		if s.labelsTotals(row[0]) {
			s.TotalsAt = number
		}
	}
	for i, c := range row {
		p := s.profiles[i]
		p.observe(c)
		if p.ambiguousAt == 0 && p.ambiguous != "" {
			p.ambiguousAt = number
		}
		if p.strayAt.Number == 0 && p.stray != "" {
			p.strayAt = s.Locate(number)
		}
	}
}

// Finish says that the input has ended, with these names.
func (s *Survey) Finish(names []string) {
	s.Observe(names, nil, 0)
	s.quotesMark = !s.quotesSayNothing()
}

// IsTotalsLabel reports whether a text, at the start of a last row, says that the row is a sum of the others.
func IsTotalsLabel(s string) bool {
	return len(s) >= len("sum") && len(s) <= len("grand total: ") && strings.IndexByte("tsg", s[0]|0x20) >= 0 &&
		slices.Contains([]string{"total", "totals", "grand total", "sum"}, strings.TrimSuffix(strings.ToLower(strings.TrimSpace(s)), ":"))
}

// labelsTotals reports whether the first cell of a row is such a label, under numbers or dates.
func (s *Survey) labelsTotals(first cell.Cell) bool {
	p := s.profiles[0]
	if p.kinds == 0 || p.kinds == anyKind || !IsTotalsLabel(first.Text) {
		return false
	}
	return p.unquoted && first.Form != cell.Quoted || s.Delimiter != 0 && s.quotesSayNothing()
}

// Spelling returns what the options and a column's values so far have settled.
func (s *Survey) Spelling(column int) cell.Spelling {
	if column >= len(s.profiles) {
		return cell.Spelling{}
	}
	return s.profiles[column].Spelling
}

// DecimalMark returns the mark by which to read a value that could have either: the column's, or else
// the one that the other columns of numbers share. whole says that the column holds integers.
func (s *Survey) DecimalMark(column int, value string, whole bool, holdsNumbers func(column int) bool) (byte, error) {
	if mark := s.profiles[column].DecimalMark; mark != 0 {
		return mark, nil
	}
	var points, commas bool
	for i, p := range s.profiles {
		if p.kinds == numbers && p.sizes.fraction && holdsNumbers(i) {
			points, commas = points || p.DecimalMark == '.', commas || p.DecimalMark == ','
		}
	}
	// Semicolons are what a spreadsheet writes where the comma is the decimal mark.
	likelyPoint := s.Delimiter != ';' && (whole || !strings.Contains(value, ","))
	switch {
	case commas && !points:
		return ',', nil
	case points && !commas, likelyPoint:
		return '.', nil
	default:
		return 0, source.NeedsChoice(fmt.Errorf("%s could have a decimal mark or a thousands separator, and no other number decides it. "+
			"Pass --decimal-mark . or --decimal-mark ,", text.Quote(value)))
	}
}

// AmbiguousDate returns the error for a date whose order nothing settles.
func AmbiguousDate(value string) error {
	return source.NeedsChoice(fmt.Errorf("%s could have the day or the month first, and nothing else in the column decides it. "+
		"Pass --date-order dmy or --date-order mdy", text.Quote(value)))
}

// Column is for use after Finish. It returns a column with its ambiguous values decided, or an error that calls it name.
func (s *Survey) Column(column int, name string) (Column, error) {
	p := *s.profiles[column]
	if p.values > 0 && s.quotedAsString(column) {
		p.keepText, p.stray = true, ""
	}
	if p.kinds == numbers && p.mayBeCode && !p.sizes.fraction && p.opt.DecimalMark == 0 {
		p.keepText = true
	}
	var err error
	switch {
	case p.ambiguous == "" || p.keepText:
	case p.kinds == numbers:
		var mark byte
		inferredAsNumbers := func(i int) bool { return s.profiles[i].inferType().Kind != schema.String && !s.quotedAsString(i) }
		if mark, err = s.DecimalMark(column, p.ambiguous, false, inferredAsNumbers); mark == ',' {
			p.sizes.merge(p.ifComma)
		} else {
			p.sizes.merge(p.ifPoint)
		}
	case p.kinds != 0 && p.DateOrder == "":
		err = AmbiguousDate(p.ambiguous)
	}
	if err != nil {
		return Column{}, s.Locate(p.ambiguousAt).Fault(name, err)
	}
	return Column{Name: name, profile: &p}, nil
}
