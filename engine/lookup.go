package engine

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/parallel"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/row"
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
	asked, err := v.Probe(key)
	if err != nil {
		return nil, err
	}
	found, err := t.get(ctx, v, asked)
	if err != nil {
		return nil, err
	} else if found == nil {
		return v.Decoder.Decode(nil), nil
	}
	return v.Decoder.DecodeOne(found), nil
}

func (t *Table) get(ctx context.Context, v *catalog.Version, probe []byte) ([]byte, error) {
	if t.clustered() {
		found, err := t.bucket(v.BucketOf(probe)).lookUp(ctx, v.Codec, [][]byte{probe}, false)
		if err != nil {
			return nil, err
		}
		defer found.Release()
		return slices.Clone(found.Rows[0]), nil
	}
	target, err := t.tablet(ctx, v.BucketOf(probe))
	if err != nil {
		return nil, err
	}
	return target.Get(v.Codec, v.Codec.AppendKey(make([]byte, 0, 16), probe))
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
	err = at.steadily(func(v *catalog.Version) (err error) {
		var retention time.Duration
		if q.Tombstones {
			retention = v.Options.TombstoneRetention
		}
		found.Schema = v.Schema().ID
		found.Found, err = at.target.Lookup(v.Codec, q.Keys, retention)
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

// Lookup returns the rows of those keys that have one, in the keys' order.
func (t *Table) Lookup(ctx context.Context, keys arrow.RecordBatch) (arrow.RecordBatch, error) {
	leave, err := t.enterSteady()
	if err != nil {
		return nil, err
	}
	defer leave()
	v := t.version.Load()
	probes, err := v.Probes(keys)
	if err != nil {
		return nil, err
	}
	defer probes.Release()
	asked := v.Split(probes.Rows)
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
		found, err := t.bucket(bucket).lookUp(ctx, v.Codec, asked[bucket], false)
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
		bucket := v.BucketOf(probe)
		if found := answers[bucket].Rows[taken[bucket]]; found != nil {
			rows = append(rows, found)
		}
		taken[bucket]++
	}
	return v.Decoder.Decode(rows), nil
}
