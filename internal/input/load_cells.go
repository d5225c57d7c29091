package input

import (
	"context"
	"errors"
	"io"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/schema"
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
}

func newCellLoader(ctx context.Context, in *Input, f *file, p *plan) (loader, error) {
	r, err := in.openRows(ctx, f, p.matcher)
	if err != nil {
		return nil, err
	}
	return &cellLoader{rows: r, ctx: ctx, in: in, file: f, plan: p}, nil
}

func (l *cellLoader) load(arrays []arrow.Array) (int, error) {
	count := 0
	for size := 0; count < maxBatchRows && size < maxBatchBytes; {
		row, err := l.next()
		if err == io.EOF && count > 0 {
			break
		} else if err != nil {
			return 0, err
		}
		if len(row) > len(l.columns) {
			if err := l.addColumns(count); err != nil {
				return 0, err
			}
		}
		if l.started = true; l.isEmptyRow(row) {
			continue
		}
		for i, v := range row {
			if err := l.put(count, i, v); err != nil {
				return 0, l.file.rowError(l.number(), nameOf(l.names(), i), err)
			}
			size += len(v.text)
		}
		count, size = count+1, size+l.rowBytes
	}
	for i, c := range l.columns {
		if c != nil {
			arrays[l.places[i]] = finish(c.builder, count)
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

func (l *cellLoader) put(row, i int, v cell) error {
	c := l.columns[i]
	switch {
	case c == nil && (len(l.plan.want.Only) > 0 || v.blank()):
		return nil
	case c == nil:
		return errHeadless(v)
	case v.form == absent && l.plan.mayLack(l.places[i]):
		c.builder.AppendNull()
		l.plan.gaps = append(l.plan.gaps, gap{l.places[i], row, row + 1})
		return nil
	default:
		return c.put(v)
	}
}

// addColumns starts the columns whose names are new, after count rows of a batch.
func (l *cellLoader) addColumns(count int) (err error) {
	if l.places, err = l.plan.places(l.names()); err != nil {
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
		c := newColumn(field, array.NewBuilder(memory.DefaultAllocator, field.Type.Arrow()), &l.in.opt)
		c.builder.AppendNulls(count)
		c.nulls, c.loader, c.place = l.in.opt.Nulls, l, i
		l.columns[i], l.rowBytes = c, l.rowBytes+max(field.Type.PlainWidth(), 4)
	}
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
