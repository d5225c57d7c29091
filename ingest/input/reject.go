package input

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/source"
	"github.com/tarn-db/tarn/source/cell"
	"github.com/tarn-db/tarn/source/jsonrow"
)

// skippable returns the bad row that err is about, if reading may go on after it.
func (in *Input) skippable(err error) *source.RowError {
	if bad, isRow := errors.AsType[*source.RowError](err); isRow && in.opt.Reject != nil && bad.Skippable() {
		return bad
	}
	return nil
}

// nextWellFormed skips malformed rows in silence, if skipping is on. It is for the passes before the load, which reports those rows itself.
func (in *Input) nextWellFormed(r rows) ([]cell.Cell, error) {
	for {
		if row, err := r.next(); err == nil || in.skippable(err) == nil {
			return row, err
		}
	}
}

// objectOf writes a row as a JSON object, with each value as the file spells it.
func objectOf(names []string, row []cell.Cell) string {
	object := []byte{'{'}
	for i, v := range row {
		if v.Form != cell.Absent && (names[i] != "" || !v.IsBlank()) {
			object = jsonrow.AppendPart(object, nameOf(names, i), v)
		}
	}
	return string(append(object, '}'))
}

func (l *cellLoader) badRow(row []cell.Cell, column string, err error) error {
	if events, isEvent := l.rows.(*eventRows); isEvent {
		return l.file.at(l.number()).BadRow(column, events.current.Raw, err)
	}
	return l.file.at(l.number()).BadRow(column, objectOf(l.names(), row), err)
}

// try puts a row in columns of its own, because one that fails half-way spoils the builders.
func (l *cellLoader) try(row []cell.Cell) error {
	if l.unmet != "" {
		return l.badRow(row, l.unmet, conform.ErrNull)
	}
	for i, v := range row {
		if len(l.trial) == i {
			l.trial = append(l.trial, nil)
		}
		if l.trial[i] == nil && l.columns[i] != nil {
			l.trial[i] = l.newColumn(i)
		}
		gaps := len(l.plan.gaps)
		err := l.put(l.trial[i], 0, i, v)
		l.plan.gaps = l.plan.gaps[:gaps]
		if err != nil {
			// Rejected rows fill no batch, so what they leave behind is dropped now and then.
			l.failed++
			if l.failed%1024 == 0 {
				clear(l.trial)
			} else if c := l.trial[i]; c != nil && c.Field.Type.Nested() {
				l.trial[i] = nil
			}
			return l.badRow(row, nameOf(l.names(), i), err)
		}
	}
	return nil
}

// convertGood appends the runs of good rows to parts. It finds the bad ones by halving the batch, whose first row is the file's row first, from 0.
func (l *batchLoader) convertGood(parts []arrow.RecordBatch, foreign arrow.RecordBatch, first int64) ([]arrow.RecordBatch, error) {
	batch, err := l.convert(foreign)
	bad, isRow := errors.AsType[*conform.RowError](err)
	switch rows := foreign.NumRows(); {
	case err == nil:
		for i := int64(0); l.plan.Changes != nil && i < rows; i++ {
			l.plan.trace(l.file, first+i+1)
		}
		for i := int64(0); err == nil && l.plan.refused != nil && i < rows; i++ {
			err = l.plan.yield(func(reason error) error { return l.badRow(foreign, first, i, "", reason) })
		}
		return append(parts, batch), err
	case !isRow:
		return parts, err
	case rows == 1 || l.plan.in.opt.Reject == nil:
		return parts, l.plan.reject(l.badRow(foreign, first, int64(bad.Row), bad.Column, bad.Err))
	default:
		for _, half := range [][2]int64{{0, rows / 2}, {rows / 2, rows}} {
			slice := foreign.NewSlice(half[0], half[1])
			parts, err = l.convertGood(parts, slice, first+half[0])
			slice.Release()
			if err != nil {
				return parts, err
			}
		}
		return parts, nil
	}
}

func (l *batchLoader) badRow(foreign arrow.RecordBatch, first, i int64, column string, err error) error {
	names, row := make([]string, len(l.fields)), make([]cell.Cell, len(l.fields))
	for at, f := range l.fields {
		names[at], row[at].Form = f.Name, cell.Null
		if foreign.Column(at).IsValid(int(i)) {
			row[at] = cell.Written.Of(foreign.Column(at).ValueStr(int(i)))
		}
	}
	return l.file.at(first+i+1).BadRow(column, objectOf(names, row), err)
}

func concatenate(parts []arrow.RecordBatch, column int) (arrow.Array, error) {
	arrays := make([]arrow.Array, len(parts))
	for i, part := range parts {
		arrays[i] = part.Column(column)
	}
	if len(arrays) == 1 {
		arrays[0].Retain()
		return arrays[0], nil
	}
	return array.Concatenate(arrays, memory.DefaultAllocator)
}

// reject returns nil if reading goes on after err.
func (p *plan) reject(err error) error {
	bad := p.in.skippable(err)
	if bad == nil {
		return err
	}
	p.rejected++
	if p.refused != nil || p.Want.Reject == nil {
		return nil
	}
	return stop(p.Want.Reject(bad))
}

// A stopped error is the caller's own, and no fault of the file.
type stopped struct{ error }

func (s stopped) Unwrap() error { return s.error }

func stop(err error) error {
	if err == nil {
		return nil
	}
	return stopped{err}
}

// yield counts a row that the reader yields, and reports it if the table refused it. After the last such row it stops the read.
func (p *plan) yield(badRow func(reason error) error) error {
	p.yielded++
	reason, isRefused := p.refused[p.yielded-1]
	if !isRefused {
		return nil
	}
	delete(p.refused, p.yielded-1)
	bad, _ := errors.AsType[*source.RowError](badRow(reason))
	if err := p.Want.Reject(bad); err != nil || len(p.refused) > 0 {
		return stop(err)
	}
	return stop(io.EOF)
}

// Locate reads the input again, as read did, to find the rows that a table
// refused. They are counted from 0 among those that it yielded, and are taken
// out of refused and given to reject in order.
func (in *Input) Locate(ctx context.Context, read Read, refused map[int64]error, reject func(*source.RowError) error) error {
	read.Want.Reject = reject
	r, err := in.newReader(ctx, read)
	if err != nil {
		return err
	}
	defer r.Release()
	r.plan.refused = refused
	for r.Next() {
	}
	if r.err == stop(io.EOF) {
		return nil
	}
	return r.err
}

// unmetColumn names a column that every row needs and that a JSON file has not had so far.
func (p *plan) unmetColumn(f *file, indexes []int) string {
	for at, field := range p.Fields {
		if p.present[at] && field.Required && !p.mayLack(at) && !slices.Contains(indexes, at) && !p.inPath(f, at) {
			return field.Name
		}
	}
	return ""
}
