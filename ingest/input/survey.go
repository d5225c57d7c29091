package input

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
)

// A survey profiles the columns of a file of cells, from its first row on.
type survey struct {
	layout layout
	names  []string
	// quotedNames is nil unless the file is CSV with a header. quotesMark is set at the end, if its quotes mean something.
	quotedNames []bool
	quotesMark  bool
	profiles    []*profile
	complete    bool
	// totalsAt is the place of the last row, if that is labelled as a sum of the others.
	totalsAt int64
}

// checkEvery is how many rows pass between looks at the context.
const checkEvery = 4096

// surveyUntil reads until enough says so, or to the end. A file remembers its
// survey, so a question that has been answered costs nothing.
func (in *Input) surveyUntil(ctx context.Context, f *file, known *conform.Matcher, enough func(*survey, rows) bool) (*survey, error) {
	r, err := in.openRows(ctx, f, known)
	if err != nil {
		return nil, err
	}
	defer func() { _ = r.Close() }()
	if old := f.survey; old != nil && old.layout == r.layout() && (old.complete || enough(old, r)) {
		return old, nil
	}
	s := &survey{layout: r.layout()}
	if csv, isCSV := r.(*csvRows); isCSV {
		s.quotedNames = csv.quotedNames
	}
	for count := 0; !enough(s, r); count++ {
		if count%checkEvery == 0 && ctx.Err() != nil {
			return nil, ctx.Err()
		}
		row, err := in.nextWellFormed(r)
		if s.complete = err == io.EOF; err != nil && !s.complete {
			return nil, err
		}
		for s.names = r.names(); len(s.profiles) < len(s.names); {
			s.profiles = append(s.profiles, newProfile(&in.opt))
		}
		if s.complete {
			s.quotesMark = !s.quotesSayNothing()
			break
		}
		if len(row) > 1 && !row[0].blank() {
			if s.totalsAt = 0; s.labelsTotals(f, row[0]) {
				s.totalsAt = r.number()
			}
		}
		for i, c := range row {
			p := s.profiles[i]
			if p.observe(c); p.unsureAt == 0 && p.unsure != "" {
				p.unsureAt = r.number()
			}
			if p.strayAt == 0 && p.stray != "" {
				p.strayAt = r.number()
			}
		}
	}
	f.survey = s
	return s, nil
}

// decimalMark returns the mark by which to read a number that could have
// either: the column's, else the one that the other columns of numbers share.
func (s *survey) decimalMark(column int, value string, whole bool, holdsNumbers func(column int) bool) (byte, error) {
	if mark := s.profiles[column].mark; mark != 0 {
		return mark, nil
	}
	var points, commas bool
	for i, p := range s.profiles {
		if p.kinds == numbers && p.sizes.fraction && holdsNumbers(i) {
			points, commas = points || p.mark == '.', commas || p.mark == ','
		}
	}
	// Semicolons are what a spreadsheet writes where the comma is the decimal mark.
	likelyPoint := s.layout.delimiter != ';' && (whole || !strings.Contains(value, ","))
	switch {
	case commas && !points:
		return ',', nil
	case points && !commas, likelyPoint:
		return '.', nil
	default:
		return 0, ambiguousNumber(value)
	}
}

func ambiguousNumber(value string) error {
	return unsettled{fmt.Errorf("%s could have a decimal mark or a thousands separator, and no other number decides it. "+
		"Pass --decimal-mark . or --decimal-mark ,", text.Quote(value))}
}

func ambiguousDate(value string) error {
	return unsettled{fmt.Errorf("%s could have the day or the month first, and nothing else in the column decides it. "+
		"Pass --date-order dmy or --date-order mdy", text.Quote(value))}
}

// settled returns a column's profile with its ambiguous values decided.
func (s *survey) settled(f *file, column int) (*profile, error) {
	p := *s.profiles[column]
	if p.strayPlace = fmt.Sprintf("%s %s %d", f.name, f.unit(), p.strayAt); p.values > 0 && s.quotedAsString(column) {
		p.keepText, p.stray = true, ""
	}
	if p.kinds == numbers && p.doubtful && !p.sizes.fraction && p.opt.DecimalMark == 0 {
		p.keepText = true
	}
	var err error
	switch {
	case p.unsure == "" || p.keepText:
	case p.kinds == numbers:
		var mark byte
		inferredAsNumbers := func(i int) bool { return s.profiles[i].inferType().Kind != schema.String && !s.quotedAsString(i) }
		if mark, err = s.decimalMark(column, p.unsure, false, inferredAsNumbers); mark == ',' {
			p.sizes.merge(p.ifComma)
		} else {
			p.sizes.merge(p.ifPoint)
		}
	case p.kinds != 0 && p.order == "":
		err = ambiguousDate(p.unsure)
	}
	if err != nil {
		return nil, f.rowError(p.unsureAt, nameOf(s.names, column), err)
	}
	return &p, nil
}
