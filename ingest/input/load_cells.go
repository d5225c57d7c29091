package input

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/source/cell"
	"github.com/tarn-db/tarn/source/convert"
	"github.com/tarn-db/tarn/source/infer"
)

// A cellLoader converts a file of cells.
type cellLoader struct {
	rows
	ctx  context.Context
	in   *Input
	file *file
	plan *plan
	// columns has one for each of the file's names so far, or nil to ignore it. indexes says where each is in the table.
	columns []*convert.Column
	indexes []int
	// rowBytes is what a row takes in a batch, apart from its text.
	rowBytes int
	// started means that a row has been read.
	started bool
	// trial has the columns in which rows are tried before they are taken, and failed counts the bad ones.
	trial  []*convert.Column
	failed int
	// unmet names a required column that the rows so far have lacked.
	unmet string
	// labelledAt is the number of the last row so far, if that may hold totals.
	labelledAt int64
}

func newCellLoader(ctx context.Context, f *file, p *plan) (_ loader, err error) {
	var r rows
	if p.in.opt.debezium != nil {
		r, err = openEventRows(f, p)
	} else {
		r, err = p.in.openRows(ctx, f, p.matcher)
	}
	if err != nil {
		return nil, err
	}
	return &cellLoader{rows: r, ctx: ctx, in: p.in, file: f, plan: p, unmet: p.unmetColumn(f, nil)}, nil
}

func (l *cellLoader) load(arrays []arrow.Array) (int, error) {
	count := 0
	for size := 0; count < maxBatchRows && size < maxBatchBytes; {
		row, err := l.next()
		if err == io.EOF && l.labelledAt != 0 {
			err, l.labelledAt = l.checkSums(), 0
		}
		if err == io.EOF && count > 0 {
			break
		} else if err == nil && len(row) > len(l.columns) {
			if err := l.addColumns(count); err != nil {
				return 0, err
			}
		}
		if err == nil && l.isEmptyRow(row) {
			continue
		} else if err == nil && l.in.opt.Reject != nil {
			err = l.try(row)
		}
		if err != nil {
			if err = cmp.Or(l.plan.reject(err), l.ctx.Err()); err != nil {
				return 0, err
			}
			continue
		}
		l.started = true
		l.noteLabel(row)
		for i, v := range row {
			if err := l.put(l.columns[i], count, i, v); err != nil {
				return 0, l.file.at(l.number()).Fault(nameOf(l.names(), i), err)
			}
			size += len(v.Text)
		}
		if l.plan.refused != nil {
			if err := l.plan.yield(func(reason error) error { return l.badRow(row, "", reason) }); err != nil {
				return 0, err
			}
		}
		l.plan.trace(l.file, l.number())
		count++
		size += l.rowBytes
	}
	clear(l.trial)
	for i, c := range l.columns {
		if c != nil {
			arrays[l.indexes[i]] = finish(c.Builder, count)
			if l.in.chunked {
				l.in.spellings[c.Field.ID] = c.Spelling
			}
		}
	}
	return count, nil
}

// finish returns a builder's array, and readies it for another of that size.
func finish(builder array.Builder, count int) arrow.Array {
	built := builder.NewArray()
	builder.Reserve(count)
	if texts, ok := built.(*array.String); ok {
		size := len(texts.ValueBytes())
		builder.(*array.StringBuilder).ReserveData(size + size/16)
	}
	return built
}

// isEmptyRow reports whether a row of CSV is only spacing. It is data if it has
// an empty string, or is the only way to write a null in a file of one column.
func (l *cellLoader) isEmptyRow(row []cell.Cell) bool {
	if l.file.format != formatCSV {
		return false
	}
	for i, v := range row {
		c := l.columns[i]
		holdsText := c != nil && (c.Field.Type.Kind == schema.String || c.Field.Type.Kind == schema.Binary)
		if !v.IsBlank() || holdsText && v.Form != cell.Null || len(row) == 1 && c != nil && !c.Field.Required {
			return false
		}
	}
	return true
}

func (l *cellLoader) put(c *convert.Column, row, i int, v cell.Cell) error {
	switch {
	case c == nil && (len(l.plan.Want.Only) > 0 || v.IsBlank() || l.names()[i] != "" || l.in.opt.ignores(nameOf(l.names(), i))):
		return nil
	case c == nil:
		return fmt.Errorf("%w, or pass --ignore-columns %s", errHeadless(v), nameOf(l.names(), i))
	case v.Form == cell.Absent && l.plan.mayLack(l.indexes[i]):
		c.Builder.AppendNull()
		l.plan.gaps = append(l.plan.gaps, gap{l.indexes[i], row, row + 1})
		return nil
	case !v.IsNull() && (c.Field.ID == l.plan.opID || len(v.Text) > conform.MaxKeyBytes):
		if err := l.plan.checkText(l.indexes[i], v.Text); err != nil {
			return err
		}
	}
	return c.Put(v)
}

func (l *cellLoader) newColumn(i int) *convert.Column {
	c := convert.New(l.plan.Fields[l.indexes[i]], l.in.opt.cells)
	if l.file.format != formatXLSX {
		c.AssumeUTF8()
	}
	if l.in.opt.debezium == nil {
		c.LookAhead(l, i)
	}
	if settled, known := l.in.spellings[c.Field.ID]; known {
		c.Spelling = settled
	}
	return c
}

// addColumns starts the columns whose names are new, after count rows of a batch.
func (l *cellLoader) addColumns(count int) (err error) {
	if l.indexes, err = l.plan.indexes(l.file, l.names()); err != nil {
		return l.file.at(l.number()).Fault("", err)
	}
	for i := len(l.columns); i < len(l.indexes); i++ {
		at := l.indexes[i]
		l.columns = append(l.columns, nil)
		if at == ignored {
			continue
		}
		field := l.plan.Fields[at]
		if l.plan.mayLack(at) {
			l.plan.gaps = append(l.plan.gaps, gap{at, 0, count})
		} else if l.started && field.Required {
			return l.file.at(l.number()).Fault(field.Name, errors.New("a value is required, and the rows before this one lack it"))
		}
		c := l.newColumn(i)
		c.Builder.AppendNulls(count)
		l.columns[i] = c
		l.rowBytes += max(field.Type.PlainWidth(), 4)
	}
	l.unmet = l.plan.unmetColumn(l.file, l.indexes)
	return nil
}

// SurveyUntil and HoldsNumbers make the loader a convert.Lookahead.
func (l *cellLoader) SurveyUntil(enough func(*infer.Survey) bool) (*infer.Survey, error) {
	return l.in.surveyUntil(l.ctx, l.file, l.plan.matcher, func(s *infer.Survey, _ rows) bool { return enough(s) })
}

func (l *cellLoader) HoldsNumbers(i int) bool {
	return i < len(l.columns) && l.columns[i] != nil && l.columns[i].Field.Type.Numeric()
}

// errTotals keeps a report's last row, which adds up the others, from being stored as data.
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
