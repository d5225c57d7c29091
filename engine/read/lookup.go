package read

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/base/parallel"
	"github.com/tarn-db/tarn/internal/base/stream"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/tablet"
)

// underNewest runs a lookup again if the table's columns have changed under it.
func underNewest[T any](ctx context.Context, r *Reader, lookUp func(*catalog.Version) (T, error)) (found T, err error) {
	if err := r.table.Gate.Enter(); err != nil {
		return found, err
	}
	defer r.table.Gate.Leave()
	if err := r.table.CheckNotTruncating(); err != nil {
		return found, err
	}
	for {
		v := r.table.Version()
		if found, err = lookUp(v); !errors.Is(err, table.ErrAltered) || v == r.table.Version() || ctx.Err() != nil {
			return found, err
		}
	}
}

// Get returns the row with this key as a batch of one row, or of none. A value
// is text in the column's spelling, or a Go value that stands for one.
func (r *Reader) Get(ctx context.Context, key []any) (arrow.RecordBatch, error) {
	return underNewest(ctx, r, func(v *catalog.Version) (arrow.RecordBatch, error) {
		asked, err := v.Probe(key)
		if err != nil {
			return nil, err
		}
		found, err := r.at(v.BucketOf(asked)).Get(ctx, v.Codec, asked)
		if err != nil {
			return nil, err
		} else if found == nil {
			return v.Decoder.Decode(nil), nil
		}
		return v.Decoder.DecodeOne(found), nil
	})
}

// readPoint returns the offset at which to read each of the buckets.
func (r *Reader) readPoint(ctx context.Context, v *catalog.Version, buckets []int) ([]ids.Offset, error) {
	cut := &table.Cut{Caller: r.table.Anyone(), Buckets: buckets}
	if err := table.ReadPoint(ctx, cut); err != nil {
		return nil, err
	} else if cut.At.Schema().ID != v.Schema().ID {
		return nil, table.ErrAltered
	}
	return cut.Ends, nil
}

// Lookup returns the rows of those keys that have one, in the keys' order, at one read point.
func (r *Reader) Lookup(ctx context.Context, keys arrow.RecordBatch) (arrow.RecordBatch, error) {
	return underNewest(ctx, r, func(v *catalog.Version) (arrow.RecordBatch, error) {
		probes, err := v.Probes(keys)
		if err != nil {
			return nil, err
		}
		defer probes.Release()
		answers := make([]tablet.Found, v.Buckets)
		defer func() {
			for _, found := range answers {
				found.Release()
			}
		}()
		if err := r.findAll(ctx, v, v.Split(probes.Rows), answers); err != nil {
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
	})
}

// findAll fills in each bucket's answer.
func (r *Reader) findAll(ctx context.Context, v *catalog.Version, asked [][][]byte, answers []tablet.Found) (err error) {
	buckets := slices.DeleteFunc(r.table.AllBuckets(), func(bucket int) bool { return len(asked[bucket]) == 0 })
	ends := []ids.Offset{tablet.Now}
	if len(buckets) > 1 {
		if ends, err = r.readPoint(ctx, v, buckets); err != nil {
			return err
		}
	}
	var size atomic.Int64
	return parallel.Calls(len(buckets), r.table.Tablets.AtOnce() > 1, func(i int) error {
		bucket := buckets[i]
		found, err := table.Find(ctx, r.at(bucket), v.Codec, asked[bucket], table.Lookup{At: ends[i]})
		if err != nil {
			return err
		}
		answers[bucket] = found
		if size.Add(int64(found.Bytes())) > tablet.MaxBatchBytes {
			return tablet.ErrTooLarge
		}
		return nil
	})
}

// GetPrefix streams the rows whose leading key columns have these values, at one
// read point, bucket by bucket, in key order within each.
func (r *Reader) GetPrefix(ctx context.Context, prefix []any) (_ array.RecordReader, err error) {
	ctx, leave, err := r.table.Gate.EnterLong(ctx)
	if err != nil {
		return nil, err
	}
	rows, err := underNewest(ctx, r, func(v *catalog.Version) (array.RecordReader, error) { return r.openPrefix(ctx, v, prefix, leave) })
	if err != nil {
		leave()
	}
	return rows, err
}

// openPrefix has its reader call leave at the end.
func (r *Reader) openPrefix(ctx context.Context, v *catalog.Version, prefix []any, leave func()) (array.RecordReader, error) {
	asked, oneBucket, err := v.ProbePrefix(prefix)
	if err != nil {
		return nil, err
	}
	key, buckets := v.Codec.AppendKeyPrefix(nil, asked, len(prefix)), r.table.AllBuckets()
	if oneBucket {
		buckets = []int{v.BucketOf(asked)}
	}
	ends, err := r.readPoint(ctx, v, buckets)
	if err != nil {
		return nil, err
	}
	var cursors []table.Cursor
	closeAll := func() {
		for _, cursor := range cursors {
			cursor.Close()
		}
	}
	var tasks []stream.Task
	for i, bucket := range buckets {
		cursor, err := r.at(bucket).Prefix(ctx, v.Schema().ID, key, ends[i])
		if err != nil {
			closeAll()
			return nil, err
		}
		cursors = append(cursors, cursor)
		tasks = append(tasks, func(ctx context.Context, emit stream.Emit) error {
			return cursor.Each(ctx, func(rows [][]byte) error { return emit(v.Decoder.Decode(rows)) })
		})
	}
	return stream.Run(ctx, v.Decoder.Schema(), tasks, -1, func() {
		closeAll()
		leave()
	}), nil
}
