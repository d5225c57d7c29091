package local

import (
	"cmp"
	"context"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/tarn-db/tarn/dv"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/changelog"
)

func (h Handler) Get(ctx context.Context, codec *row.Codec, probe []byte) ([]byte, error) {
	target, err := h.confirmed(ctx)
	if err != nil {
		return nil, err
	}
	return target.Get(codec, codec.AppendKey(make([]byte, 0, 16), probe))
}

func (h Handler) Lookup(ctx context.Context, keys [][]byte, tombstones bool) (table.Found, error) {
	target, err := h.confirmed(ctx)
	if err != nil {
		return table.Found{}, err
	}
	h.Table.TabletLock.RLock()
	defer h.Table.TabletLock.RUnlock()
	if err := h.Owner.CheckWhole(); err != nil {
		return table.Found{}, err
	}
	v := h.Table.Version()
	var retention time.Duration
	if tombstones {
		retention = v.Options.TombstoneRetention
	}
	found, err := target.Lookup(v.Codec, keys, retention)
	return table.Found{Found: found, Schema: v.Schema().ID}, err
}

// Prefix has the rows of this moment, however late they are read.
func (h Handler) Prefix(ctx context.Context, schemaID int, prefix []byte) (table.Cursor, error) {
	target, err := h.confirmed(ctx)
	if err != nil {
		return table.Cursor{}, err
	}
	h.Table.TabletLock.RLock()
	defer h.Table.TabletLock.RUnlock()
	v := h.Table.Version()
	if err := h.Owner.CheckWhole(); err != nil {
		return table.Cursor{}, err
	} else if v.Schema().ID != schemaID {
		return table.Cursor{}, table.ErrAltered
	}
	cursor := target.Prefix(v.Codec, prefix)
	each := func(_ context.Context, visit func([][]byte) error) error { return cursor.Each(visit) }
	return table.Cursor{Each: each, Close: cursor.Close}, nil
}

func (h Handler) Trace(ctx context.Context, key []byte) (traced table.Traced, _ error) {
	target, err := h.confirmed(ctx)
	if err != nil {
		return traced, err
	}
	stored, err := target.Trace(key)
	if stored.Live() {
		traced.Row = &api.StoredRow{
			RowID: uint64(stored.RowID), File: stored.File, InRowStore: stored.InRowStore, FirstByte: int64(stored.Ref.At), Bytes: int64(stored.Ref.Bytes),
		}
	} else if stored.Tombstone != nil {
		traced.Tombstone = stored.Tombstone.Time.UTC()
	}
	return traced, err
}

func (h Handler) View(ctx context.Context, base tablet.Base, planned []ids.FileID) (dv.Masks, error) {
	target, err := h.confirmed(ctx)
	if err != nil {
		return dv.Masks{}, err
	}
	masks, err := target.View(ctx, base, planned)
	return masks, cmp.Or(err, h.Owner.CheckWhole()) // A truncate may have begun meanwhile.
}

func (h Handler) MasksFromSSTs(ctx context.Context, from, to ids.Offset, files []ids.FileID) (dv.Masks, error) {
	target, err := h.reached(ctx, to)
	if err != nil {
		return dv.Masks{}, err
	}
	return target.MasksFromSSTs(ctx, from, to, files)
}

func (h Handler) LiveRows(ctx context.Context, from, to ids.Offset, masked dv.LogDV, visit func([][]byte, []ids.RowID) error) error {
	target, err := h.reached(ctx, to)
	if err != nil {
		return err
	}
	return target.LiveRows(ctx, from, to, masked, visit)
}

func (h Handler) BatchHeaders(ctx context.Context, from, to ids.Offset, visit func(*changelog.Batch) error) error {
	target, err := h.reached(ctx, to)
	if err != nil {
		return err
	}
	return target.BatchHeaders(ctx, from, to, visit)
}

func (h Handler) Changes(ctx context.Context, from, to ids.Offset, visit func(tablet.Record) error) error {
	target, err := h.reached(ctx, to)
	if err != nil {
		return err
	}
	return target.Changes(ctx, from, to, visit)
}

func (h Handler) Versions(ctx context.Context, codec *row.Codec, from ids.Offset, wanted *roaring64.Bitmap, visit func([][]byte, []ids.RowID) error) error {
	target, err := h.confirmed(ctx)
	if err != nil {
		return err
	}
	return target.Versions(ctx, codec, from, wanted, visit)
}

// OffsetAt gives the oldest offset for the zero time.
func (h Handler) OffsetAt(ctx context.Context, moment time.Time) (ids.Offset, error) {
	target, err := h.confirmed(ctx)
	if err != nil {
		return 0, err
	} else if moment.IsZero() {
		return target.Oldest(), nil
	}
	return target.OffsetAt(ctx, moment)
}

func (h Handler) End(ctx context.Context) (ids.Offset, error) {
	target, err := h.confirmed(ctx)
	if err != nil {
		return 0, err
	}
	return target.Visible(), nil
}

func (h Handler) Since(ctx context.Context, from ids.Offset) (end ids.Offset, bytes int64, _ error) {
	target, err := h.confirmed(ctx)
	if err != nil {
		return 0, 0, err
	}
	bytes, err = target.BytesFrom(from)
	return target.Visible(), bytes, err
}

func (h Handler) Await(ctx context.Context, offset ids.Offset) error {
	target, err := h.open(ctx)
	if err != nil {
		return err
	}
	return target.Await(ctx, offset)
}
