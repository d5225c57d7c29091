package input

import (
	"cmp"
	"errors"
	"io"
	"math"
	"strconv"

	"github.com/tarn-db/tarn/source/cell"
	"github.com/tarn-db/tarn/source/infer"
)

// This file keeps a report's last row, which adds up the others, from being stored as data.

var errTotals = errors.New("the last row holds totals, not data. Remove it")

// checkSums is for a last row whose label is under strings, where it may be one more of them.
// It reads the file again, and refuses the row if one of its numbers is the sum of those above it.
// Otherwise it returns io.EOF.
func (l *cellLoader) checkSums() error {
	r, err := l.in.openRows(l.ctx, l.file, l.plan.matcher)
	if err != nil {
		return err
	}
	defer func() { _ = r.Close() }()
	// Each column is added up under both decimal marks.
	sums, terms := make([][2]float64, len(r.names())), make([][2]int, len(r.names()))
	for l.ctx.Err() == nil {
		row, err := l.in.nextWellFormed(r)
		if err != nil {
			return err
		}
		last := r.number() == l.labelledAt
		for i, c := range row {
			n, isNumber := cell.ParseNumeral(cell.Normalize(c.Text))
			for m := 0; isNumber && m < 2; m++ {
				v, err := strconv.ParseFloat(n.Plain(cmp.Or(n.Mark, ".,"[m])), 64)
				if err != nil || v == 0 {
					continue
				} else if last && terms[i][m] > 1 && math.Abs(v-sums[i][m]) <= 1e-9*math.Abs(v) {
					return l.file.at(r.number()).Fault("", errTotals)
				}
				sums[i][m], terms[i][m] = sums[i][m]+v, terms[i][m]+1
			}
		}
		if last {
			return io.EOF
		}
	}
	return l.ctx.Err()
}

// noteLabel remembers whether the last row so far starts with a label of totals that no quotes mark as a string.
func (l *cellLoader) noteLabel(row []cell.Cell) {
	l.labelledAt = 0
	if len(row) > 1 && l.file.format.hasHeader() && row[0].Form == cell.Written && infer.IsTotalsLabel(row[0].Text) && !l.in.chunked {
		l.labelledAt = l.number()
	}
}
