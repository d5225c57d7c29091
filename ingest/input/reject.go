package input

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/text"
)

// An unsettled error asks for a flag. It is the whole file's fault, so no row is skipped for it.
type unsettled struct{ error }

// skippable returns the bad row that err is about, if reading may go on after it.
func (in *Input) skippable(err error) *RowError {
	bad, isRow := errors.AsType[*RowError](err)
	if !in.opt.SkipBadRows || !isRow || bad.Text == "" || errors.As(err, new(unsettled)) {
		return nil
	}
	return bad
}

// malformed returns the error for a row that its reader has moved past.
func (f *file) malformed(number int64, column, raw string, err error) error {
	err = f.rowError(number, column, err)
	if bad, isRow := errors.AsType[*RowError](err); isRow && bad.Number == number {
		bad.Text = strings.Clone(strings.TrimRight(raw, "\r\n"))
	}
	return err
}

// nextWellFormed is for the passes that only look: the one that loads reports what they skip.
func (in *Input) nextWellFormed(r rows) ([]cell, error) {
	for {
		if row, err := r.next(); err == nil || in.skippable(err) == nil {
			return row, err
		}
	}
}

// skipLine moves past the first line of a row that cannot be parsed, and returns the row's error.
func (w *window) skipLine(f *file, number int64, cause error) error {
	line, err := w.firstLine()
	if err != nil {
		return f.rowError(number, "", cause)
	}
	w.text = w.text[len(line):]
	return f.malformed(number, "", line, cause)
}

// firstLine returns the window's text up to and with the first line end.
func (w *window) firstLine() (string, error) {
	for {
		end := strings.IndexAny(w.text, "\r\n")
		switch {
		case end >= 0 && strings.HasPrefix(w.text[end:], "\r\n"):
			return w.text[:end+2], nil
		case end >= 0 && (end+1 < len(w.text) || w.atEnd):
			return w.text[:end+1], nil
		case w.atEnd:
			return w.text, nil
		}
		if err := w.fill(); err != nil {
			return "", err
		}
	}
}

func appendCell(dst []byte, v cell) []byte {
	switch v.form {
	case absent, null:
		return append(dst, "null"...)
	case literal, nestedJSON:
		return append(dst, v.text...)
	default:
		return text.AppendJSONString(dst, strings.ToValidUTF8(v.text, "\uFFFD"))
	}
}

// objectOf writes a row as a JSON object, with each value as the file spells it.
func objectOf(names []string, row []cell) string {
	object := []byte{'{'}
	for i, v := range row {
		if v.form == absent || names[i] == "" && v.blank() {
			continue
		} else if len(object) > 1 {
			object = append(object, ',')
		}
		object = appendCell(append(text.AppendJSONString(object, nameOf(names, i)), ':'), v)
	}
	return string(append(object, '}'))
}

func (l *cellLoader) badRow(row []cell, column string, err error) error {
	if events, isEvent := l.rows.(*eventRows); isEvent {
		return l.file.malformed(l.number(), column, events.current.raw, err)
	}
	return l.file.malformed(l.number(), column, objectOf(l.names(), row), err)
}

// try puts a row in columns of its own, because one that fails half-way spoils the builders.
func (l *cellLoader) try(row []cell) error {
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
		if l.plan.gaps = l.plan.gaps[:gaps]; err != nil {
			// Rejected rows fill no batch, so what they leave behind is dropped now and then.
			if l.failed++; l.failed%1024 == 0 {
				clear(l.trial)
			} else if c := l.trial[i]; c != nil && c.isNested {
				l.trial[i] = nil
			}
			return l.badRow(row, nameOf(l.names(), i), err)
		}
	}
	return nil
}

// sift converts the rows from first on, and appends the runs of good ones to parts.
func (l *batchLoader) sift(parts []arrow.RecordBatch, foreign arrow.RecordBatch, first int64) ([]arrow.RecordBatch, error) {
	batch, err := l.convert(foreign)
	bad, isRow := errors.AsType[*conform.RowError](err)
	switch rows := foreign.NumRows(); {
	case err == nil:
		for i := int64(0); l.plan.changes != nil && i < rows; i++ {
			l.plan.note(l.file, first+i+1)
		}
		for i := int64(0); err == nil && l.plan.refused != nil && i < rows; i++ {
			err = l.plan.took(func(reason error) error { return l.badRow(foreign, first, i, "", reason) })
		}
		return append(parts, batch), err
	case !isRow:
		return parts, err
	case rows == 1 || !l.in.opt.SkipBadRows:
		return parts, l.in.reject(l.plan, l.badRow(foreign, first, int64(bad.Row), bad.Column, bad.Err))
	default:
		for _, half := range [][2]int64{{0, rows / 2}, {rows / 2, rows}} {
			slice := foreign.NewSlice(half[0], half[1])
			parts, err = l.sift(parts, slice, first+half[0])
			if slice.Release(); err != nil {
				return parts, err
			}
		}
		return parts, nil
	}
}

func (l *batchLoader) badRow(foreign arrow.RecordBatch, first, i int64, column string, err error) error {
	names, row := make([]string, len(l.fields)), make([]cell, len(l.fields))
	for at, f := range l.fields {
		if names[at], row[at].form = f.Name, null; foreign.Column(at).IsValid(int(i)) {
			row[at] = cell{foreign.Column(at).ValueStr(int(i)), written}
		}
	}
	return l.file.malformed(first+i+1, column, objectOf(names, row), err)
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
func (in *Input) reject(p *plan, err error) error {
	bad := in.skippable(err)
	if bad == nil {
		return err
	} else if p.rejected++; p.refused != nil || p.want.Reject == nil {
		return nil
	}
	return stop(p.want.Reject(bad))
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

// took counts a row that the reader yields, and reports it if the table refused it.
func (p *plan) took(place func(reason error) error) error {
	p.taken++
	reason, isRefused := p.refused[p.taken-1]
	if !isRefused {
		return nil
	}
	delete(p.refused, p.taken-1)
	bad, _ := errors.AsType[*RowError](place(reason))
	if err := p.want.Reject(bad); err != nil || len(p.refused) > 0 {
		return stop(err)
	}
	return stop(io.EOF)
}

// Locate reads the input again, as read did, to find the rows that a table
// refused. They are counted from 0 among those that it yielded, and are taken
// out of refused and given to reject in order.
func (in *Input) Locate(ctx context.Context, read Read, refused map[int64]error, reject func(*RowError) error) error {
	read.Want.Reject = reject
	r, err := in.newReader(ctx, read)
	if err != nil {
		return err
	}
	defer r.Release()
	for r.plan.refused = refused; r.Next(); {
	}
	if r.err == stop(io.EOF) {
		return nil
	}
	return r.err
}

// unmetColumn names a column that every row needs and that a JSON file has not had so far.
func (p *plan) unmetColumn(f *file, places []int) string {
	for at, field := range p.table {
		if p.present[at] && field.Required && !p.mayLack(at) && !slices.Contains(places, at) && !p.inPath(f, at) {
			return field.Name
		}
	}
	return ""
}
