package catalog

import (
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
)

// Version is one definition of a table, and what follows from it. It is safe for concurrent use.
//
// A probe is a row that has values only in its key columns, or in the leading ones.
type Version struct {
	*Definition
	// Options are the definition's, parsed.
	Options Options
	Codec   *row.Codec
	// Decoder gives every column of the newest schema.
	Decoder *row.Decoder

	hash         func(plain []byte) int
	bucketColumn int
}

// NewVersion takes the Bucketer method of the table's lake format.
func NewVersion(d *Definition, bucketer func(key schema.Type, buckets int) func(plain []byte) int) (*Version, error) {
	options, err := d.ParseOptions()
	codec := row.NewCodec(d.Schemas, d.Key)
	return &Version{
		Definition: d, Options: options, Codec: codec, Decoder: codec.NewDecoder(d.Schema().Fields),
		hash: bucketer(d.Field(d.BucketKey).Type, d.Buckets), bucketColumn: d.Schema().Index(d.BucketKey),
	}, err
}

// BucketOf returns the bucket of a row or a probe.
func (v *Version) BucketOf(r []byte) int { return v.hash(v.Codec.Field(r, v.bucketColumn)) }

// Split sorts rows into their buckets, keeping their order.
func (v *Version) Split(rows [][]byte) [][][]byte {
	if v.Buckets == 1 {
		return [][][]byte{rows}
	}
	buckets := make([][][]byte, v.Buckets)
	for _, r := range rows {
		bucket := v.BucketOf(r)
		buckets[bucket] = append(buckets[bucket], r)
	}
	return buckets
}

// Probe returns the probe of a whole key. A value is text in the column's spelling, or a Go value that stands for one.
func (v *Version) Probe(key []any) ([]byte, error) {
	if len(key) != len(v.Key) {
		return nil, v.keyCountError(len(key))
	}
	probe, _, err := v.ProbePrefix(key)
	return probe, err
}

// ProbePrefix returns the probe of a key's leading values, and whether they decide its bucket.
func (v *Version) ProbePrefix(prefix []any) (probe []byte, oneBucket bool, _ error) {
	if len(prefix) == 0 || len(prefix) > len(v.Key) {
		return nil, false, v.keyCountError(len(prefix))
	}
	columns := v.Schema()
	fields := make([][]byte, len(columns.Fields))
	for i, given := range prefix {
		column := columns.Index(v.Key[i])
		f := &columns.Fields[column]
		value, err := keyValue(*f, given)
		if err != nil {
			return nil, false, err
		}
		fields[column] = schema.AppendPlain(make([]byte, 0, 16), f.Type, value)
	}
	return v.Codec.Join(fields), slices.Contains(v.Key[:len(prefix)], v.BucketKey), nil
}

func (v *Version) keyCountError(given int) error {
	return errs.Invalidf("the key of table %s is (%s): it takes a value for each of these columns, and got %d",
		v.Name(), schema.FormatColumns(v.KeyFields()), given)
}

// keyValue converts what a caller gave for a key column.
func keyValue(f schema.Field, given any) (schema.Value, error) {
	value, err := text.FromGo(f.Type, given)
	if err != nil {
		return nil, errs.Invalidf("key column %q: %w", f.Name, err)
	}
	return value, nil
}

// KeyText spells a key's values for the wire. It leaves it to the server to refuse the wrong number of them.
func (d *Definition) KeyText(key []any) ([]string, error) {
	spelled := make([]string, len(key))
	for i, given := range key[:min(len(key), len(d.Key))] {
		f := d.Field(d.Key[i])
		value, err := keyValue(f, given)
		if err != nil {
			return nil, err
		}
		spelled[i] = string(text.Append(nil, f.Type, value))
	}
	return spelled, nil
}

// Probes returns the probes of a batch of keys. It ignores the batch's other columns, which the table must have.
func (v *Version) Probes(keys arrow.RecordBatch) (row.Batch, error) {
	matched, err := conform.Match(conform.Names(keys.Schema().Fields()), v.Schema().Fields)
	if err != nil {
		return row.Batch{}, err
	}
	var places []int
	var fields []schema.Field
	var missing []string
	for _, f := range v.Schema().Fields {
		if !slices.Contains(v.Key, f.ID) {
			continue
		}
		place := slices.IndexFunc(matched, func(m schema.Field) bool { return m.ID == f.ID })
		places, fields = append(places, place), append(fields, f)
		if place < 0 {
			missing = append(missing, strconv.Quote(f.Name))
		}
	}
	if missing != nil {
		return row.Batch{}, errs.Invalidf("the input has no column %s", strings.Join(missing, ", "))
	}
	return v.Encode(keys, places, fields)
}

// Encode turns a batch into rows. The batch's column at places[i] is the table's fields[i], and
// the table's other columns are null. A bad value gives a conform.RowError.
func (v *Version) Encode(batch arrow.RecordBatch, places []int, fields []schema.Field) (_ row.Batch, err error) {
	defer errs.CatchPanic(&err)
	given, arrays := make([]arrow.Field, len(places)), make([]arrow.Array, len(places))
	for i, place := range places {
		given[i], arrays[i] = batch.Schema().Field(place), batch.Column(place)
	}
	taken := array.NewRecordBatch(arrow.NewSchema(given, nil), arrays, batch.NumRows())
	defer taken.Release()
	canonical, err := conform.Batch(taken, fields)
	if err != nil {
		return row.Batch{}, err
	}
	defer canonical.Release()
	columns := make([]arrow.Array, len(v.Schema().Fields))
	for i, f := range fields {
		columns[v.Schema().Index(f.ID)] = canonical.Column(i)
	}
	if err := v.checkKeySizes(columns); err != nil {
		return row.Batch{}, err
	}
	return v.Codec.Encode(columns, int(batch.NumRows())), nil
}

func (v *Version) checkKeySizes(columns []arrow.Array) error {
	for _, column := range v.Codec.KeyColumns() {
		values, variable := columns[column].(array.BinaryLike)
		for i := 0; variable && i < values.Len(); i++ {
			if n := values.ValueLen(i); n > conform.MaxKeyBytes {
				return &conform.RowError{Row: i, Column: v.Schema().Fields[column].Name, Err: conform.KeyTooLong(n)}
			}
		}
	}
	return nil
}
