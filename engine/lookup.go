package engine

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/parallel"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/tablet"
)

// Get returns the row with this key as a batch of one row, or of none. A value
// is text in the column's spelling, or a Go value that stands for one.
func (t *Table) Get(ctx context.Context, key []any) (arrow.RecordBatch, error) {
	leave, err := t.enterSteady()
	if err != nil {
		return nil, err
	}
	defer leave()
	v := t.version.Load()
	if len(key) != len(v.Key) {
		return nil, v.keyCountError(len(key))
	}
	asked, err := v.probe(key)
	if err != nil {
		return nil, err
	}
	found, err := t.get(ctx, v, asked)
	if err != nil {
		return nil, err
	} else if found == nil {
		return v.decoder.Decode(nil), nil
	}
	return v.decoder.DecodeOne(found), nil
}

func (t *Table) get(ctx context.Context, v *version, probe []byte) ([]byte, error) {
	if t.clustered() {
		found, err := t.bucket(v.bucketOf(probe)).lookUp(ctx, v.codec, [][]byte{probe}, false)
		if err != nil {
			return nil, err
		}
		defer found.Release()
		return slices.Clone(found.Rows[0]), nil
	}
	target, err := t.tablet(ctx, v.bucketOf(probe))
	if err != nil {
		return nil, err
	}
	return target.Get(v.codec, v.codec.AppendKey(make([]byte, 0, 16), probe))
}

// lookUp finds what some keys hold, in the tablet's newest schema.
type lookUp struct {
	Keys       [][]byte
	Tombstones bool
}

type lookedUp struct {
	tablet.Found
	Schema int
}

func (q lookUp) answer(ctx context.Context, at site) (found lookedUp, err error) {
	if err := at.confirm(ctx); err != nil {
		return found, err
	}
	err = at.steadily(func(v *version) (err error) {
		var retention time.Duration
		if q.Tombstones {
			retention = v.options.TombstoneRetention
		}
		found.Schema = v.Schema().ID
		found.Found, err = at.target.Lookup(v.codec, q.Keys, retention)
		return err
	})
	return found, err
}

// lookUp returns what the key of each of probes holds, in codec's newest schema, which need not be stored yet.
func (b bucket) lookUp(ctx context.Context, codec *row.Codec, probes [][]byte, tombstones bool) (tablet.Found, error) {
	q := lookUp{make([][]byte, len(probes)), tombstones}
	keys := make([]byte, 0, 16*len(probes))
	for i, probe := range probes {
		start := len(keys)
		keys = codec.AppendKey(keys, probe)
		q.Keys[i] = keys[start:]
	}
	found, err := ask(ctx, b.table, b.number, q)
	if err != nil || found.Schema == codec.Schema.ID {
		return found.Found, err
	} else if found.Schema > codec.Schema.ID {
		found.Release()
		return tablet.Found{}, errs.Newf(errs.ErrRetry, "%w. Try again", errAltered)
	}
	for i, r := range found.Rows {
		if r != nil {
			found.Rows[i] = codec.Upgrade(r)
		}
	}
	for i, r := range found.Tombstones {
		found.Tombstones[i] = codec.Upgrade(r)
	}
	return found.Found, nil
}

func (v *version) keyCountError(given int) error {
	return errs.Invalidf("the key of table %s is (%s): it takes a value for each of these columns, and got %d",
		v.Name(), schema.FormatColumns(v.KeyFields()), given)
}

// KeyValue converts what a caller gave for a key column.
func KeyValue(f schema.Field, given any) (schema.Value, error) {
	value, err := text.FromGo(f.Type, given)
	if err != nil {
		return nil, errs.Invalidf("key column %q: %w", f.Name, err)
	}
	return value, nil
}

// probe returns a row that has these values in the leading key columns.
func (v *version) probe(key []any) ([]byte, error) {
	columns := v.Schema()
	fields := make([][]byte, len(columns.Fields))
	for i, given := range key {
		column := columns.Index(v.Key[i])
		f := &columns.Fields[column]
		value, err := KeyValue(*f, given)
		if err != nil {
			return nil, err
		}
		fields[column] = schema.AppendPlain(make([]byte, 0, 16), f.Type, value)
	}
	return v.codec.Join(fields), nil
}

// Lookup returns the rows of those keys that have one, in the keys' order.
func (t *Table) Lookup(ctx context.Context, keys arrow.RecordBatch) (arrow.RecordBatch, error) {
	leave, err := t.enterSteady()
	if err != nil {
		return nil, err
	}
	defer leave()
	v := t.version.Load()
	e, err := v.newEncoder(keys.Schema(), probe)
	if err != nil {
		return nil, err
	}
	probes, err := e.encode(keys)
	if err != nil {
		return nil, err
	}
	defer probes.Release()
	asked := v.split(probes.Rows)
	answers := make([]tablet.Found, len(asked))
	defer func() {
		for _, found := range answers {
			found.Release()
		}
	}()
	var size atomic.Int64
	err = parallel.Calls(len(asked), t.clustered(), func(bucket int) error {
		if len(asked[bucket]) == 0 {
			return nil
		}
		found, err := t.bucket(bucket).lookUp(ctx, v.codec, asked[bucket], false)
		if err != nil {
			return err
		} else if answers[bucket] = found; size.Add(int64(found.Bytes())) > tablet.MaxBatchBytes {
			return tablet.ErrTooLarge
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	var rows [][]byte
	taken := make([]int, len(answers))
	for _, probe := range probes.Rows {
		bucket := v.bucketOf(probe)
		if found := answers[bucket].Rows[taken[bucket]]; found != nil {
			rows = append(rows, found)
		}
		taken[bucket]++
	}
	return v.decoder.Decode(rows), nil
}
