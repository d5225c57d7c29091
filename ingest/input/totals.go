package input

import (
	"cmp"
	"errors"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
)

// This file keeps a report's last row, which adds up the others, from being stored as data.

var errTotals = errors.New("the last row holds totals, not data. Remove it")

// IsTotalsLabel reports whether a text, at the start of a last row, says that the row is a sum of the others.
func IsTotalsLabel(s string) bool {
	return len(s) >= len("sum") && len(s) <= len("grand total: ") && strings.IndexByte("tsg", s[0]|0x20) >= 0 &&
		slices.Contains([]string{"total", "totals", "grand total", "sum"}, strings.TrimSuffix(foldName(s), ":"))
}

// labelsTotals reports whether the first cell of a row is such a label, under numbers or dates.
func (s *survey) labelsTotals(f *file, first cell) bool {
	p := s.profiles[0]
	if p.kinds == 0 || p.kinds == anyKind || !IsTotalsLabel(first.text) {
		return false
	}
	return p.bare && first.form != quoted || f.format == formatCSV && s.quotesSayNothing()
}

// checkSums is for a last row whose label is under strings, where it may be one more of them.
// It reads the file again, and refuses the row if one of its numbers is the sum of those above it.
// Otherwise it returns io.EOF.
func (l *cellLoader) checkSums() error {
	ctx := l.ctx
	r, err := l.in.openRows(ctx, l.file, l.plan.matcher)
	if err != nil {
		return err
	}
	defer func() { _ = r.Close() }()
	// Each column is added up under both decimal marks.
	sums, terms := make([][2]float64, len(r.names())), make([][2]int, len(r.names()))
	for ctx.Err() == nil {
		row, err := l.in.nextWellFormed(r)
		if err != nil {
			return err
		}
		last := r.number() == l.labelledAt
		for i, c := range row {
			n, isNumber := parseNumeral(plainText(c.text))
			for m := 0; isNumber && m < 2; m++ {
				v, err := strconv.ParseFloat(n.plain(cmp.Or(n.mark, ".,"[m])), 64)
				if err != nil || v == 0 {
					continue
				} else if last && terms[i][m] > 1 && math.Abs(v-sums[i][m]) <= 1e-9*math.Abs(v) {
					return l.file.rowError(r.number(), "", errTotals)
				}
				sums[i][m], terms[i][m] = sums[i][m]+v, terms[i][m]+1
			}
		}
		if last {
			return io.EOF
		}
	}
	return ctx.Err()
}

// noteLabel remembers whether the last row so far starts with a label of totals that no quotes mark as a string.
func (l *cellLoader) noteLabel(row []cell) {
	if l.labelledAt = 0; len(row) > 1 && l.file.format.hasHeader() && row[0].form == written && IsTotalsLabel(row[0].text) && !l.in.chunked {
		l.labelledAt = l.number()
	}
}
