package warehouse

import (
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/catalog"
	"github.com/tarn-db/tarn/internal/conform"
	"github.com/tarn-db/tarn/internal/errs"
	"github.com/tarn-db/tarn/internal/merge"
	"github.com/tarn-db/tarn/internal/row"
	"github.com/tarn-db/tarn/internal/schema"
	"github.com/tarn-db/tarn/tablet"
)

// MaxKeyBytes limits each value of a primary key.
const MaxKeyBytes = 16 << 10

// Mode says what is done with a batch's rows.
type Mode int

// The modes. The first three have the numbers of tarn.v1.WriteMode.
const (
	Upsert Mode = iota
	// Partial is an upsert that leaves the columns that a row lacks as they are.
	Partial
	Delete
	// probe only names keys.
	probe
)

// encoder checks batches of one Arrow schema against a table, and turns them into rows.
type encoder struct {
	*version
	// stored is the table's version when the write began. It differs from version if the write adds columns.
	stored *version
	mode   Mode
	// divisible says that the caller can retry a write in halves.
	divisible bool
	// taken has the places of the input's columns that matter, and fields the table's column for each.
	taken  []int
	fields []schema.Field
	// absent is the place of the column that says what each row lacks, or -1.
	absent int
}

func (v *version) newEncoder(input *arrow.Schema, mode Mode) (*encoder, error) {
	if err := v.allows(mode); err != nil {
		return nil, err
	}
	e := &encoder{version: v, stored: v, mode: mode, absent: -1}
	var names []string
	var places []int
	for i, f := range input.Fields() {
		if mode == Partial && schema.MarksAbsent(f) {
			e.absent = i
		} else {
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
			f.Required = f.Required && needed
			e.taken, e.fields = append(e.taken, places[i]), append(e.fields, f)
		} else if needed {
			missing = append(missing, strconv.Quote(f.Name))
		}
	}
	if missing != nil {
		hint := ""
		if mode == Upsert {
			hint = ". A partial write leaves the columns that it lacks as they are"
		}
		return nil, errs.Invalidf("the input has no column %s%s", strings.Join(missing, ", "), hint)
	}
	return e, nil
}

func (v *version) allows(mode Mode) error {
	switch {
	case mode == Partial && v.Merge.Kind == merge.First:
		return errs.Invalidf("table %s keeps the first row of each key, so a partial write has no meaning", v.Name())
	case mode == Delete && v.options.Deletes == catalog.RefuseDeletes:
		return errs.Invalidf("table %s refuses deletes: its delete.behavior is error", v.Name())
	}
	return nil
}

// uses says whether a column of the input is read, and whether the input must have it.
func (e *encoder) uses(f schema.Field) (used, needed bool) {
	isKey, isVersion := slices.Contains(e.Key, f.ID), f.ID == e.Merge.Version
	switch e.mode {
	case Upsert:
		return true, true
	case Partial:
		return true, isKey || isVersion
	case Delete:
		return isKey || isVersion, isKey
	default:
		return isKey, isKey
	}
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
	encoded := e.codec.Encode(columns, int(batch.NumRows()))
	if e.mode != Partial {
		return encoded, nil
	}
	defer encoded.Release()
	return e.markAbsent(encoded.Rows, batch)
}

func (e *encoder) checkKeySizes(columns []arrow.Array) error {
	for _, column := range e.codec.KeyColumns() {
		values, variable := columns[column].(array.BinaryLike)
		for i := 0; variable && i < values.Len(); i++ {
			if n := values.ValueLen(i); n > MaxKeyBytes {
				return &conform.RowError{
					Row: i, Column: e.Schema().Fields[column].Name,
					Err: errs.Invalidf("a key of %d bytes is past the limit of %d", n, MaxKeyBytes),
				}
			}
		}
	}
	return nil
}

// markAbsent tells the nulls that the input lacks from those that it gives.
func (e *encoder) markAbsent(rows [][]byte, batch arrow.RecordBatch) (row.Batch, error) {
	columns := e.Schema().Fields
	places := slices.Repeat([]int{-1}, len(columns))
	for i, f := range e.fields {
		places[e.Schema().Index(f.ID)] = e.taken[i]
	}
	var fields [][]byte
	for i, r := range rows {
		var lacks []byte
		if e.absent >= 0 {
			lacks = batch.Column(e.absent).(*array.Binary).Value(i)
		}
		fields = e.codec.Split(fields[:0], r)
		for column, place := range places {
			switch {
			case fields[column] != nil:
			case place < 0 || place/8 < len(lacks) && lacks[place/8]>>(place%8)&1 == 1:
				fields[column] = row.Absent
			case columns[column].Required:
				return row.Batch{}, &conform.RowError{Row: i, Column: columns[column].Name, Err: conform.ErrNull}
			}
		}
		rows[i] = e.codec.Join(fields)
	}
	return row.Pack(rows), nil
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

// canRefuse reports whether the merge engine may find bad input in rows that encode accepted.
func (e *encoder) canRefuse() bool {
	return e.mode != Delete && e.Merge.CanRefuse(e.Schema(), e.Key, e.mode == Partial)
}

// write returns the tablet's form of a write of rows that e made, under a version that is no older.
func (e *encoder) write(newest *version, rows [][]byte) tablet.Write {
	if e.mode == Partial {
		newest.codec.UpgradePartial(rows)
	} else {
		newest.codec.UpgradeAll(rows)
	}
	options := newest.options
	w := tablet.Write{Codec: newest.codec, Rows: rows, Divisible: e.divisible, TombstoneRetention: options.TombstoneRetention}
	w.Engine = newest.Merge.New(newest.codec.Layout, merge.Options{
		Partial: e.mode == Partial, IgnoreDeletes: options.Deletes == catalog.IgnoreDeletes, ListDelimiter: options.ListDelimiter,
	})
	if e.mode == Delete {
		w.Deletes = slices.Repeat([]bool{true}, len(rows))
	}
	return w
}
