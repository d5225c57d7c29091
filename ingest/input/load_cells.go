package input

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
)

// A cellLoader converts a file of cells.
type cellLoader struct {
	rows
	ctx  context.Context
	in   *Input
	file *file
	plan *plan
	// columns has one for each of the file's names so far, or nil to ignore it.
	columns []*column
	places  []int
	// rowBytes is what a row takes in a batch, apart from its text.
	rowBytes int
	// started means that a row has been read.
	started bool
	// trial has the columns in which rows are tried before they are taken, and failed counts the bad ones.
	trial  []*column
	failed int
	// unmet names a required column that the rows so far have lacked.
	unmet string
	// labelledAt is the place of the last row so far, if that may hold totals.
	labelledAt int64
}

func newCellLoader(ctx context.Context, in *Input, f *file, p *plan) (loader, error) {
	open := func() (rows, error) { return in.openRows(ctx, f, p.matcher) }
	if in.opt.Debezium != nil {
		open = func() (rows, error) { return in.openEventRows(f, p) }
	}
	r, err := open()
	if err != nil {
		return nil, err
	}
	return &cellLoader{rows: r, ctx: ctx, in: in, file: f, plan: p, unmet: p.unmetColumn(f, nil)}, nil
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
		} else if err != nil {
			if err = cmp.Or(l.in.reject(l.plan, err), l.ctx.Err()); err != nil {
				return 0, err
			}
			continue
		}
		if len(row) > len(l.columns) {
			if err := l.addColumns(count); err != nil {
				return 0, err
			}
		}
		if l.isEmptyRow(row) {
			continue
		} else if l.in.opt.SkipBadRows {
			if err := l.try(row); err != nil {
				if err = cmp.Or(l.in.reject(l.plan, err), l.ctx.Err()); err != nil {
					return 0, err
				}
				continue
			}
		}
		l.started = true
		l.noteLabel(row)
		for i, v := range row {
			if err := l.put(l.columns[i], count, i, v); err != nil {
				return 0, l.file.rowError(l.number(), nameOf(l.names(), i), err)
			}
			size += len(v.text)
		}
		if l.plan.refused != nil {
			if err := l.plan.took(func(reason error) error { return l.badRow(row, "", reason) }); err != nil {
				return 0, err
			}
		}
		l.plan.note(l.file, l.number())
		count, size = count+1, size+l.rowBytes
	}
	clear(l.trial)
	for i, c := range l.columns {
		if c != nil {
			arrays[l.places[i]] = finish(c.builder, count)
			if l.in.chunked {
				l.in.spellings[c.field.ID] = c.spelling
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
func (l *cellLoader) isEmptyRow(row []cell) bool {
	if l.file.format != formatCSV {
		return false
	}
	for i, v := range row {
		c := l.columns[i]
		holdsText := c != nil && (c.field.Type.Kind == schema.String || c.field.Type.Kind == schema.Binary)
		if !v.blank() || holdsText && v.form != null || len(row) == 1 && c != nil && !c.field.Required {
			return false
		}
	}
	return true
}

func (l *cellLoader) put(c *column, row, i int, v cell) error {
	switch {
	case c == nil && (len(l.plan.want.Only) > 0 || v.blank() || l.names()[i] != "" || l.in.opt.ignores(nameOf(l.names(), i))):
		return nil
	case c == nil:
		return fmt.Errorf("%w, or pass --ignore-columns %s", errHeadless(v), nameOf(l.names(), i))
	case v.form == absent && l.plan.mayLack(l.places[i]):
		c.builder.AppendNull()
		l.plan.gaps = append(l.plan.gaps, gap{l.places[i], row, row + 1})
		return nil
	case v.form > null && (c.isOp || len(v.text) > conform.MaxKeyBytes):
		if err := l.plan.checkText(l.places[i], v.text); err != nil {
			return err
		}
	}
	return c.put(v)
}

func (l *cellLoader) newColumn(i int) *column {
	field := l.plan.table[l.places[i]]
	c := newColumn(field, array.NewBuilder(memory.DefaultAllocator, field.Type.Arrow()), &l.in.opt)
	c.nulls, c.loader, c.place, c.isOp = l.in.opt.Nulls, l, i, field.ID == l.plan.want.op
	if texts, isString := c.builder.(*array.StringBuilder); isString && l.file.format == formatCSV {
		c.parse = func(s string) text.Fault { texts.Append(s); return text.OK } // The whole row is known to be UTF-8.
	}
	if settled, known := l.in.spellings[field.ID]; known {
		c.spelling = settled
	}
	if l.in.opt.Debezium != nil {
		c.loader, c.mark = nil, '.'
	}
	return c
}

// addColumns starts the columns whose names are new, after count rows of a batch.
func (l *cellLoader) addColumns(count int) (err error) {
	if l.places, err = l.plan.places(l.file, l.names()); err != nil {
		return l.file.rowError(l.number(), "", err)
	}
	for i := len(l.columns); i < len(l.places); i++ {
		at := l.places[i]
		if l.columns = append(l.columns, nil); at == ignored {
			continue
		}
		field := l.plan.table[at]
		if l.plan.mayLack(at) {
			l.plan.gaps = append(l.plan.gaps, gap{at, 0, count})
		} else if l.started && field.Required {
			return l.file.rowError(l.number(), field.Name, errors.New("a value is required, and the rows before this one lack it"))
		}
		c := l.newColumn(i)
		c.builder.AppendNulls(count)
		l.columns[i], l.rowBytes = c, l.rowBytes+max(field.Type.PlainWidth(), 4)
	}
	l.unmet = l.plan.unmetColumn(l.file, l.places)
	return nil
}

// lookAhead surveys the file until enough is true of one column.
func (l *cellLoader) lookAhead(place int, enough func(*profile) bool) (*survey, error) {
	return l.in.surveyUntil(l.ctx, l.file, l.plan.matcher, func(s *survey, _ rows) bool {
		return place < len(s.profiles) && enough(s.profiles[place])
	})
}

func (l *cellLoader) holdsNumbers(place int) bool {
	return place < len(l.columns) && l.columns[place] != nil && l.columns[place].isNumber
}
