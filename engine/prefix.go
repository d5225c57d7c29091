package engine

import (
	"context"
	"slices"

	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/stream"
	"github.com/tarn-db/tarn/tablet"
)

// GetPrefix streams the rows whose leading key columns have these values,
// bucket by bucket, in key order within each.
func (t *Table) GetPrefix(ctx context.Context, prefix []any) (_ array.RecordReader, err error) {
	ctx, leave, err := t.enterLong(ctx)
	if err != nil {
		return nil, err
	}
	var cursors []*tablet.Cursor
	done := func() {
		for _, cursor := range cursors {
			cursor.Close()
		}
		leave()
	}
	t.steady.RLock()
	defer t.steady.RUnlock()
	v := t.version.Load()
	key, first, last, err := v.keyPrefix(prefix)
	var tasks []stream.Task
	for bucket := first; bucket <= last && err == nil; bucket++ {
		list := func(ctx context.Context, visit func([][]byte) error) error {
			return each(ctx, t, bucket, listPrefix{v.Schema().ID, key}, visit)
		}
		// On one machine the rows are those of this moment, however late they are read.
		if !t.clustered() {
			var target *tablet.Tablet
			if target, err = t.tablet(ctx, bucket); err != nil {
				break
			}
			cursor := target.Prefix(v.codec, key)
			cursors, list = append(cursors, cursor), func(_ context.Context, visit func([][]byte) error) error { return cursor.Each(visit) }
		}
		tasks = append(tasks, func(ctx context.Context, emit stream.Emit) error {
			return list(ctx, func(rows [][]byte) error { return emit(v.decoder.Decode(rows)) })
		})
	}
	if err != nil {
		done()
		return nil, err
	}
	return stream.Run(ctx, v.decoder.Schema(), tasks, -1, done), nil
}

// keyPrefix returns how the keys with these leading values start, and the first and last bucket that can have one.
func (v *version) keyPrefix(prefix []any) (key []byte, first, last int, _ error) {
	if len(prefix) == 0 || len(prefix) > len(v.Key) {
		return nil, 0, 0, v.keyCountError(len(prefix))
	}
	asked, err := v.probe(prefix)
	if err != nil {
		return nil, 0, 0, err
	}
	if last = v.Buckets - 1; slices.Contains(v.Key[:len(prefix)], v.BucketKey) {
		first = v.bucketOf(asked)
		last = first
	}
	return v.codec.AppendKeyPrefix(nil, asked, len(prefix)), first, last, nil
}

type listPrefix struct {
	Schema int
	Prefix []byte
}

func (l listPrefix) List(ctx context.Context, at site, emit func([][]byte) error) error {
	if err := at.confirm(ctx); err != nil {
		return err
	}
	var cursor *tablet.Cursor
	err := at.steadily(func(v *version) error {
		if v.Schema().ID != l.Schema {
			return errs.Newf(errs.ErrRetry, "%w. Try again", errAltered)
		}
		cursor = at.target.Prefix(v.codec, l.Prefix)
		return nil
	})
	if err != nil {
		return err
	}
	defer cursor.Close()
	return cursor.Each(emit)
}
