package read

import (
	"context"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/base/parallel"
	"github.com/tarn-db/tarn/internal/base/stream"
	"github.com/tarn-db/tarn/tablet"
)

// Get returns the row with this key as a batch of one row, or of none. A value
// is text in the column's spelling, or a Go value that stands for one.
func (r *Reader) Get(ctx context.Context, key []any) (arrow.RecordBatch, error) {
	if err := r.enter(); err != nil {
		return nil, err
	}
	defer r.leave()
	v := r.table.Version()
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
}

// Lookup returns the rows of those keys that have one, in the keys' order.
func (r *Reader) Lookup(ctx context.Context, keys arrow.RecordBatch) (arrow.RecordBatch, error) {
	if err := r.enter(); err != nil {
		return nil, err
	}
	defer r.leave()
	v := r.table.Version()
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
	err = parallel.Calls(len(asked), r.table.Tablets.AtOnce() > 1, func(bucket int) error {
		if len(asked[bucket]) == 0 {
			return nil
		}
		found, err := table.Find(ctx, r.at(bucket), v.Codec, asked[bucket], false)
		if err != nil {
			return err
		}
		answers[bucket] = found
		if size.Add(int64(found.Bytes())) > tablet.MaxBatchBytes {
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

// GetPrefix streams the rows whose leading key columns have these values,
// bucket by bucket, in key order within each.
func (r *Reader) GetPrefix(ctx context.Context, prefix []any) (_ array.RecordReader, err error) {
	ctx, leave, err := r.table.Gate.EnterLong(ctx)
	if err != nil {
		return nil, err
	}
	var cursors []table.Cursor
	done := func() {
		for _, cursor := range cursors {
			cursor.Close()
		}
		leave()
	}
	r.table.SchemaLock.RLock()
	defer r.table.SchemaLock.RUnlock()
	v := r.table.Version()
	asked, oneBucket, err := v.ProbePrefix(prefix)
	if err != nil {
		done()
		return nil, err
	}
	key := v.Codec.AppendKeyPrefix(nil, asked, len(prefix))
	first, last := 0, v.Buckets-1
	if oneBucket {
		first = v.BucketOf(asked)
		last = first
	}
	var tasks []stream.Task
	for bucket := first; bucket <= last; bucket++ {
		cursor, err := r.at(bucket).Prefix(ctx, v.Schema().ID, key)
		if err != nil {
			done()
			return nil, err
		}
		cursors = append(cursors, cursor)
		tasks = append(tasks, func(ctx context.Context, emit stream.Emit) error {
			return cursor.Each(ctx, func(rows [][]byte) error { return emit(v.Decoder.Decode(rows)) })
		})
	}
	return stream.Run(ctx, v.Decoder.Schema(), tasks, -1, done), nil
}
