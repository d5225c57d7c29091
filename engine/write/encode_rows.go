package write

import (
	"encoding/binary"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/merge"
	"github.com/tarn-db/tarn/internal/data/row"
)

// annotate adds to a batch's rows what its extra columns say, and leaves out the rows that do nothing.
func (e *encoder) annotate(first int64, rows [][]byte, batch arrow.RecordBatch) (row.Batch, error) {
	places := slices.Repeat([]int{-1}, len(e.Schema().Fields))
	for i, f := range e.fields {
		places[e.Schema().Index(f.ID)] = e.taken[i]
	}
	var made row.Arena
	defer made.Reset()
	var fields [][]byte
	var scratch []byte
	for i, r := range rows {
		t, err := e.readTag(batch, i)
		if err != nil {
			return row.Batch{}, err
		} else if t.Op == change.Retract && e.Merge.Kind != merge.Aggregate {
			continue
		}
		if e.partial() {
			var lacks []byte
			if e.absent >= 0 {
				lacks = batch.Column(e.absent).(*array.Binary).Value(i)
			}
			fields = e.Codec.Split(fields[:0], r)
			if column, err := e.markAbsent(t.Mark, fields, places, lacks); err != nil && e.skip != nil {
				e.skip(first+int64(i), errs.Invalidf("column %q: %w", e.Schema().Fields[column].Name, err))
				continue
			} else if err != nil {
				return row.Batch{}, &conform.RowError{Row: i, Column: e.Schema().Fields[column].Name, Err: err}
			}
			r = e.Codec.Join(fields)
		}
		t.number = first + int64(i)
		if e.tagged {
			scratch = t.appendTo(append(scratch[:0], r...))
			r = scratch
		}
		made.Add(r)
	}
	return row.Pack(made.Rows), nil
}

func (e *encoder) readTag(batch arrow.RecordBatch, i int) (t tag, err error) {
	if e.expected >= 0 {
		t.expected = ids.RowID(batch.Column(e.expected).(*array.Int64).Value(i))
	}
	if e.marks < 0 {
		return t, nil
	}
	if t.Mark, err = change.ParseMark(batch.Column(e.marks).(*array.Binary).Value(i)); err != nil {
		return t, &conform.RowError{Row: i, Column: change.MarkField.Name, Err: err}
	}
	if (t.Op == change.Delete || t.Op == change.Truncate) && e.Options.Deletes == catalog.RefuseDeletes {
		return t, errs.Invalidf("the input deletes rows, and %w", e.allows(api.Delete))
	}
	return t, nil
}

// markAbsent tells the nulls that a row lacks from those that it gives. places has
// the input's place for each of the table's columns. An error comes with its column.
func (e *encoder) markAbsent(mark change.Mark, fields [][]byte, places []int, lacks []byte) (column int, _ error) {
	op := mark.Op
	for column, place := range places {
		f := &e.Schema().Fields[column]
		onlyNames := op == change.Delete || op == change.Origin
		switch isKey, isVersion := slices.Contains(e.Key, f.ID), f.ID == e.Merge.Version; {
		case op == change.Truncate, onlyNames && !isKey && !isVersion && !mark.Verifies():
			fields[column] = nil
		case fields[column] != nil, !isKey && (onlyNames || op == change.Retract):
		case isKey, isVersion && e.mode == mixed:
			return column, conform.ErrNull
		case place < 0 || place/8 < len(lacks) && lacks[place/8]>>(place%8)&1 == 1:
			fields[column] = row.Absent
		case f.Required:
			return column, conform.ErrNull
		}
	}
	if op == change.Retract {
		return e.Merge.Negate(e.Codec.Layout, fields)
	}
	return 0, nil
}

// A tag is what a write knows about a row beside its values. An encoder that is
// tagged puts one after each row, where no reader of the row's fields looks, and
// takes it off again before a tablet sees the row.
type tag struct {
	change.Mark
	// number is the row's place in the input, from 0.
	number   int64
	expected ids.RowID
}

// tagEndBytes is the size of number, expected, and the length of the mark before them.
const tagEndBytes = 8 + 8 + 4

func (t tag) appendTo(r []byte) []byte {
	marked := t.Append(r)
	le := binary.LittleEndian
	return le.AppendUint32(le.AppendUint64(le.AppendUint64(marked, uint64(t.number)), uint64(t.expected)), uint32(len(marked)-len(r)))
}

// untag returns a row whose capacity still covers its tag.
func untag(tagged []byte) (r []byte, t tag) {
	end := len(tagged) - tagEndBytes
	start := end - int(binary.LittleEndian.Uint32(tagged[end+16:]))
	t.Mark, _ = change.ParseMark(tagged[start:end]) // appendTo wrote it.
	t.number, t.expected = int64(binary.LittleEndian.Uint64(tagged[end:])), ids.RowID(binary.LittleEndian.Uint64(tagged[end+8:]))
	return tagged[:start], t
}

// tagOf returns the zero tag, that of an upsert, if the encoder's rows have none.
func (e *encoder) tagOf(r []byte) (t tag) {
	if e.tagged {
		_, t = untag(r)
	}
	return t
}
