package local

import (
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
	key := codec.AppendKey(make([]byte, 0, 16), probe)
	target, err := h.confirmed(ctx, key)
	if err != nil {
		return nil, err
	}
	h.Table.TabletLock.RLock()
	defer h.Table.TabletLock.RUnlock()
	if h.Table.Version().Schema().ID != codec.Schema.ID {
		return nil, table.ErrAltered
	}
	return target.Get(codec, key)
}

func (h Handler) Lookup(ctx context.Context, asked table.Lookup) (found table.Found, _ error) {
	target, err := h.at(ctx, asked.At, asked.Keys...)
	if err != nil {
		return found, err
	}
	h.Table.TabletLock.RLock()
	defer h.Table.TabletLock.RUnlock()
	v, _, err := h.Table.VersionFor(asked.Attempt)
	if err != nil {
		return found, err
	}
	var retention time.Duration
	if asked.Tombstones {
		retention = v.Options.TombstoneRetention
	}
	found.Schema = v.Schema().ID
	if asked.Attempt != 0 {
		found.Found, err = target.LookupStaged(asked.Attempt, v.Codec, asked.Keys, retention)
	} else {
		found.Found, err = target.Lookup(ctx, v.Codec, asked.Keys, asked.At, retention)
	}
	return found, err
}

func (h Handler) Prefix(ctx context.Context, schemaID int, prefix []byte, at ids.Offset) (table.Cursor, error) {
	target, err := h.reached(ctx, at)
	if err != nil {
		return table.Cursor{}, err
	}
	h.Table.TabletLock.RLock()
	defer h.Table.TabletLock.RUnlock()
	v := h.Table.Version()
	if v.Schema().ID != schemaID {
		return table.Cursor{}, table.ErrAltered
	}
	cursor, err := target.Prefix(ctx, v.Codec, prefix, at)
	if err != nil {
		return table.Cursor{}, err
	}
	each := func(_ context.Context, visit func([][]byte) error) error { return cursor.Each(visit) }
	return table.Cursor{Each: each, Close: cursor.Close}, nil
}

func (h Handler) Hold(ctx context.Context, reader uint64, term time.Duration) (tablet.Held, error) {
	target, err := h.open(ctx)
	if err != nil {
		return tablet.Held{}, err
	}
	return target.Hold(ctx, reader, term)
}

func (h Handler) Release(ctx context.Context, reader uint64, held tablet.Held) (unchanged bool, _ error) {
	target, err := h.open(ctx)
	return err == nil && target.Release(reader, held), err
}

func (h Handler) Owned(ctx context.Context, fence uint64) (bool, error) {
	target, err := h.open(ctx)
	if err != nil || target.Fence() != fence {
		return false, err
	}
	return true, target.Confirm(ctx)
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

func (h Handler) View(ctx context.Context, base tablet.Base, planned []ids.FileID, end ids.Offset) (dv.Masks, error) {
	target, err := h.at(ctx, end)
	if err != nil {
		return dv.Masks{}, err
	}
	return target.View(ctx, base, planned, end)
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

func (h Handler) Spans(ctx context.Context, from, to ids.Offset) ([]tablet.Span, error) {
	target, err := h.reached(ctx, to)
	if err != nil {
		return nil, err
	}
	return target.Spans(ctx, from, to)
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
