package warehouse

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/errs"
	"github.com/tarn-db/tarn/internal/schema"
	"github.com/tarn-db/tarn/internal/text"
)

// Get returns the row with this key as a batch of one row, or of none. A value
// is text in the column's spelling, or a Go value that stands for one.
func (t *Table) Get(ctx context.Context, key []any) (arrow.RecordBatch, error) {
	leave, err := t.enter()
	if err != nil {
		return nil, err
	}
	defer leave()
	t.steady.RLock()
	defer t.steady.RUnlock()
	v := t.version.Load()
	if len(key) != len(v.Key) {
		return nil, v.keyCountError(len(key))
	}
	probe, err := v.probe(key)
	if err != nil {
		return nil, err
	}
	target, err := t.tablet(ctx, v.bucketOf(probe))
	if err != nil {
		return nil, err
	}
	found, err := target.Lookup(v.codec, [][]byte{probe})
	if err != nil {
		return nil, err
	}
	defer found.Release()
	if found.Rows[0] == nil {
		return v.decoder.Decode(nil), nil
	}
	return v.decoder.Decode(found.Rows), nil
}

func (v *version) keyCountError(given int) error {
	return errs.Invalidf("the key of table %s is (%s): it takes %d values, not %d",
		v.Name(), schema.FormatColumns(v.KeyFields()), len(v.Key), given)
}

// probe returns a row that has these values in the leading key columns.
func (v *version) probe(key []any) ([]byte, error) {
	columns := v.Schema()
	fields := make([][]byte, len(columns.Fields))
	for i, given := range key {
		column := columns.Index(v.Key[i])
		f := &columns.Fields[column]
		value, err := text.FromGo(f.Type, given)
		if err != nil {
			return nil, errs.Invalidf("key column %q: %w", f.Name, err)
		}
		fields[column] = schema.AppendPlain(make([]byte, 0, 16), f.Type, value)
	}
	return v.codec.Join(fields), nil
}
