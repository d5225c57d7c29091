package write

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/base/parallel"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/merge"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// mixed is the mode of any upsert that has change.MarkField: each row has its own operation.
const mixed = api.Update + 1

// encoder checks batches of one Arrow schema against a table, and turns them into rows.
type encoder struct {
	*catalog.Version
	mode api.Mode
	// divisible says that the rows are a load's, which a tablet may take in several batches.
	divisible bool
	// overwrites says that the rows pass the merge engine by.
	overwrites bool
	// tagged says that each row is followed by a tag.
	tagged bool
	// skip, if set, hears of a row that lacks a value that its operation needs, which is then left out.
	skip func(number int64, reason error)
	// taken has the places of the input's columns that matter, and fields the table's column for each.
	taken  []int
	fields []schema.Field
	// These are the places of schema.AbsentField, change.MarkField and change.ExpectedField, or -1.
	absent, marks, expected int
}

func newEncoder(v *catalog.Version, input *arrow.Schema, mode api.Mode) (*encoder, error) {
	e := &encoder{Version: v, mode: mode, overwrites: mode == api.Update, absent: -1, marks: -1, expected: -1}
	if mode <= api.Partial && slices.ContainsFunc(input.Fields(), change.MarkField.Equal) {
		e.mode = mixed
	}
	if err := e.allows(e.mode); err != nil {
		return nil, err
	}
	var names []string
	var places []int
	for i, f := range input.Fields() {
		switch {
		case e.partial() && schema.MarksAbsent(f):
			e.absent = i
		case e.mode == mixed && f.Equal(change.MarkField):
			e.marks, e.tagged = i, true
		case (mode == api.Update || mode == api.Delete) && f.Equal(change.ExpectedField):
			e.expected, e.tagged = i, true
		default:
			names, places = append(names, f.Name), append(places, i)
		}
	}
	matched, err := conform.Match(names, v.Schema().Fields)
	if err != nil {
		return nil, err
	}
	var missing []string
	for _, f := range v.Schema().Fields {
		used, needed := e.uses(f)
		if i := slices.IndexFunc(matched, func(m schema.Field) bool { return m.ID == f.ID }); i >= 0 && used {
			f.Required = f.Required && needed && e.mode != mixed
			e.taken, e.fields = append(e.taken, places[i]), append(e.fields, f)
		} else if needed {
			missing = append(missing, strconv.Quote(f.Name))
		}
	}
	if missing != nil {
		hint := ""
		if e.mode == api.Upsert {
			hint = ". A partial write leaves the columns that it lacks as they are"
		}
		return nil, errs.Invalidf("the input has no column %s%s", strings.Join(missing, ", "), hint)
	}
	return e, nil
}

func (e *encoder) allows(mode api.Mode) error {
	switch {
	case mode == api.Partial && e.Merge.Kind == merge.First:
		return errs.Invalidf("table %s keeps the first row of each key, so a partial write has no meaning", e.Name())
	case mode == api.Delete && e.Options.Deletes == catalog.RefuseDeletes:
		return errs.Invalidf("table %s refuses deletes: its delete.behavior is error", e.Name())
	}
	return nil
}

// partial reports whether rows may lack columns.
func (e *encoder) partial() bool {
	return e.mode == api.Partial || e.mode == api.Update || e.mode == mixed
}

// uses says whether a column of the input is read, and whether the input must have it.
func (e *encoder) uses(f schema.Field) (used, needed bool) {
	isKey, isVersion := slices.Contains(e.Key, f.ID), f.ID == e.Merge.Version
	switch e.mode {
	case api.Upsert:
		return true, true
	case api.Partial:
		return true, isKey || isVersion
	case api.Update, mixed:
		return true, isKey
	default:
		return isKey || isVersion, isKey
	}
}

// encodeParts encodes one batch's parts on every core. The caller releases the results, also after an error.
func (e *encoder) encodeParts(parts []arrow.RecordBatch) ([]row.Batch, error) {
	var pieces []arrow.RecordBatch
	firsts := []int64{0}
	for _, part := range parts {
		for from, n := int64(0), part.NumRows(); from < n || from == 0; from += row.BatchRows / 2 {
			piece := part
			if n > row.BatchRows/2 {
				piece = part.NewSlice(from, min(from+row.BatchRows/2, n))
				defer piece.Release()
			}
			pieces, firsts = append(pieces, piece), append(firsts, firsts[len(pieces)]+piece.NumRows())
		}
	}
	encoded, failures := make([]row.Batch, len(pieces)), make([]error, len(pieces))
	_ = parallel.Ranges(len(pieces), parallel.Shares(int(firsts[len(pieces)])), func(_, from, to int) error {
		for i := from; i < to; i++ {
			encoded[i], failures[i] = e.encode(firsts[i], pieces[i])
		}
		return nil
	})
	return encoded, cmp.Or(failures...)
}

// encode numbers the rows from first, in their tags and in the conform.RowError for a bad one.
func (e *encoder) encode(first int64, batch arrow.RecordBatch) (_ row.Batch, err error) {
	defer errs.CatchPanic(&err)
	defer func() {
		if bad, isRow := errors.AsType[*conform.RowError](err); isRow {
			bad.Row += int(first)
		}
	}()
	encoded, err := e.Encode(batch, e.taken, e.fields)
	if err != nil {
		return row.Batch{}, err
	} else if !e.partial() && !e.tagged {
		return encoded, nil
	}
	defer encoded.Release()
	return e.annotate(first, encoded.Rows, batch)
}

// canRefuse reports whether the merge engine may find bad input in rows that encode accepted.
func (e *encoder) canRefuse() bool {
	return e.mode != api.Delete && e.Merge.CanRefuse(e.Schema(), e.Key, e.partial() && e.expected < 0)
}

// tabletWrite returns the write of one bucket's rows.
func (e *encoder) tabletWrite(rows [][]byte, id api.Identity) table.Write {
	w := table.Write{Rows: rows, Identity: id, Partial: e.partial(), Overwrite: e.overwrites, Divisible: e.divisible}
	if e.mode == api.Delete || e.mode == mixed {
		w.Deletes = slices.Repeat([]bool{e.mode == api.Delete}, len(rows))
	}
	if e.tagged {
		e.removeTags(&w)
	}
	return w
}

func (e *encoder) removeTags(w *table.Write) {
	tagged := w.Rows
	w.Rows = make([][]byte, len(tagged))
	if e.expected >= 0 {
		w.Expected = make([]ids.RowID, len(tagged))
	}
	var t tag
	for i, r := range tagged {
		w.Rows[i], t = untag(r)
		if t.Op == change.Delete {
			w.Deletes[i] = true
			if t.Verifies() {
				w.Rows[i] = e.withoutValues(w.Rows[i])
			}
		}
		if w.Expected != nil {
			w.Expected[i] = t.expected
		}
	}
}
