package engine

import (
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// Bucketer tells a client which buckets keys belong to. It needs no open table.
type Bucketer struct{ version *version }

// NewBucketer returns the bucketer of a table, which no alteration changes.
func NewBucketer(d *catalog.Definition) (*Bucketer, error) {
	format := Formats(nil, env.System())[d.Format]
	if format == nil {
		return nil, errs.Invalidf("this release does not know the format %q", d.Format)
	}
	v, err := newVersion(d, format)
	return &Bucketer{v}, err
}

// OfKey returns the bucket of a key, or of a prefix that reaches the bucket key.
func (b *Bucketer) OfKey(key []any) (bucket int, known bool) {
	v := b.version
	if len(key) > len(v.Key) || !slices.Contains(v.Key[:len(key)], v.BucketKey) {
		return 0, false
	}
	probe, err := v.probe(key)
	if err != nil {
		return 0, false
	}
	return v.bucketOf(probe), true
}

// Count returns how many of a batch's rows each bucket has, or nil if their keys cannot be read.
func (b *Bucketer) Count(batch arrow.RecordBatch) []int {
	v := b.version
	var fields []arrow.Field
	var columns []arrow.Array
	for i, f := range batch.Schema().Fields() {
		if slices.ContainsFunc(v.KeyFields(), func(key schema.Field) bool { return strings.EqualFold(key.Name, f.Name) }) {
			fields, columns = append(fields, f), append(columns, batch.Column(i))
		}
	}
	keys := array.NewRecordBatch(arrow.NewSchema(fields, nil), columns, batch.NumRows())
	defer keys.Release()
	e, err := v.newEncoder(keys.Schema(), probe)
	if err != nil {
		return nil
	}
	probes, err := e.encode(keys)
	if err != nil {
		return nil
	}
	defer probes.Release()
	counts := make([]int, v.Buckets)
	for _, r := range probes.Rows {
		counts[v.bucketOf(r)]++
	}
	return counts
}
