package engine

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/stream"
	"github.com/tarn-db/tarn/internal/data/catalog"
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
			cursor := target.Prefix(v.Codec, key)
			cursors, list = append(cursors, cursor), func(_ context.Context, visit func([][]byte) error) error { return cursor.Each(visit) }
		}
		tasks = append(tasks, func(ctx context.Context, emit stream.Emit) error {
			return list(ctx, func(rows [][]byte) error { return emit(v.Decoder.Decode(rows)) })
		})
	}
	if err != nil {
		done()
		return nil, err
	}
	return stream.Run(ctx, v.Decoder.Schema(), tasks, -1, done), nil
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
	err := at.steadily(func(v *catalog.Version) error {
		if v.Schema().ID != l.Schema {
			return errs.Newf(errs.ErrRetry, "%w. Try again", errAltered)
		}
		cursor = at.target.Prefix(v.Codec, l.Prefix)
		return nil
	})
	if err != nil {
		return err
	}
	defer cursor.Close()
	return cursor.Each(emit)
}
