package warehouse

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/conform"
	"github.com/tarn-db/tarn/internal/errs"
	"github.com/tarn-db/tarn/internal/merge"
	"github.com/tarn-db/tarn/internal/row"
	"github.com/tarn-db/tarn/internal/schema"
	"github.com/tarn-db/tarn/tablet"
)

// MaxKeyBytes limits the values of one primary key.
const MaxKeyBytes = 16 << 10

// Mode says what a write does with its rows.
type Mode int

// The modes.
const (
	Upsert Mode = iota
	Delete
)

// encoder checks batches of one Arrow schema against a table, and turns them into rows.
type encoder struct {
	*version
	mode Mode
	// taken has the places of the input's columns that matter, and fields the table's column for each.
	taken  []int
	fields []schema.Field
}

func (v *version) newEncoder(input *arrow.Schema, mode Mode) (*encoder, error) {
	names := make([]string, input.NumFields())
	for i := range names {
		names[i] = input.Field(i).Name
	}
	matched, err := conform.Match(names, v.Schema().Fields)
	if err != nil {
		return nil, err
	}
	needed := v.Schema().Fields
	if mode == Delete {
		needed = v.KeyFields()
	}
	e := &encoder{version: v, mode: mode}
	for _, f := range needed {
		place := slices.IndexFunc(matched, func(m schema.Field) bool { return m.ID == f.ID })
		if place < 0 {
			return nil, errs.Invalidf("the input has no column %q", f.Name)
		}
		e.taken, e.fields = append(e.taken, place), append(e.fields, f)
	}
	return e, nil
}

// encode returns a conform.RowError for a bad row.
func (e *encoder) encode(batch arrow.RecordBatch) (row.Batch, error) {
	fields, arrays := make([]arrow.Field, len(e.taken)), make([]arrow.Array, len(e.taken))
	for i, place := range e.taken {
		fields[i], arrays[i] = batch.Schema().Field(place), batch.Column(place)
	}
	taken := array.NewRecordBatch(arrow.NewSchema(fields, nil), arrays, batch.NumRows())
	defer taken.Release()
	canonical, err := conform.Batch(taken, e.fields)
	if err != nil {
		return row.Batch{}, err
	}
	defer canonical.Release()
	columns := make([]arrow.Array, len(e.Schema().Fields))
	for i, f := range e.fields {
		columns[e.Schema().Index(f.ID)] = canonical.Column(i)
	}
	if err := e.checkKeySizes(columns); err != nil {
		return row.Batch{}, err
	}
	return e.codec.Encode(columns, int(batch.NumRows())), nil
}

func (e *encoder) checkKeySizes(columns []arrow.Array) error {
	for _, f := range e.KeyFields() {
		values, variable := columns[e.Schema().Index(f.ID)].(array.BinaryLike)
		for i := 0; variable && i < values.Len(); i++ {
			if n := values.ValueLen(i); n > MaxKeyBytes {
				return &conform.RowError{Row: i, Column: f.Name, Err: errs.Invalidf("a key of %d bytes is past the limit of %d", n, MaxKeyBytes)}
			}
		}
	}
	return nil
}

// split sorts rows into their buckets, keeping their order.
func (v *version) split(rows [][]byte) [][][]byte {
	if v.Buckets == 1 {
		return [][][]byte{rows}
	}
	buckets := make([][][]byte, v.Buckets)
	for _, r := range rows {
		bucket := v.bucketOf(r)
		buckets[bucket] = append(buckets[bucket], r)
	}
	return buckets
}

// write returns the tablet's form of a write of rows that e made, under the table's newest version.
func (e *encoder) write(newest *version, rows [][]byte) tablet.Write {
	newest.codec.UpgradeAll(rows)
	w := tablet.Write{Codec: newest.codec, Engine: merge.Last, Rows: rows}
	if e.mode == Delete {
		w.Deletes = slices.Repeat([]bool{true}, len(rows))
	}
	return w
}
