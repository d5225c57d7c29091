package tablet

import (
	"context"
	"errors"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/rowpos"
	"github.com/tarn-db/tarn/tablet/kv"
)

// VisibleRows returns a cursor over all rows, and the offset at which it shows them. The caller closes it.
func (t *Tablet) VisibleRows() (cursor *Cursor, end ids.Offset, codec *row.Codec) {
	t.visibleMu.Lock()
	defer t.visibleMu.Unlock()
	codec = t.config.Codec()
	return t.cursor(codec, nil), t.visible, codec
}

// WriterState visits what the KV holds besides rows: each writer's last batch, and the tombstones.
func (t *Tablet) WriterState(writer func(id string, last kv.LastWrite), tombstone func(TombstoneRecord) error) error {
	gen := t.acquire()
	defer t.release(gen)
	return gen.kv.WriterState(writer, func(found kv.Tombstone) error { return tombstone(TombstoneRecord{Row: found.Row, Time: found.Time}) })
}

// CheckState reads all of the KV and its row store.
func (t *Tablet) CheckState(ctx context.Context) error {
	gen := t.acquire()
	defer t.release(gen)
	if err := gen.rows.Check(ctx, gen.Rows); err != nil {
		return stateError(gen.dir, err)
	}
	return t.WriterState(func(string, kv.LastWrite) {}, func(TombstoneRecord) error { return nil })
}

// CheckLog reads the whole changelog, which must not be trimmed meanwhile.
func (t *Tablet) CheckLog(ctx context.Context) error { return t.log.Check(ctx, t.Visible()) }

// withIndex runs use on the RowPosIndex, under its lock. Unlike a view, it does not replace a damaged one.
func (t *Tablet) withIndex(use func(*rowpos.Index) error) error {
	t.views.mu.Lock()
	defer t.views.mu.Unlock()
	if err := t.openIndex(); err != nil {
		return err
	}
	return use(t.views.index)
}

// CheckIndex compares the index with the SSTs of base's files, as far as those can be read.
func (t *Tablet) CheckIndex(ctx context.Context, base Base) error {
	return t.withIndex(func(index *rowpos.Index) error {
		for _, file := range base.Files {
			sst, err := t.config.SSTs.Read(ctx, file)
			if errors.Is(err, errs.ErrCorrupt) {
				continue
			} else if err != nil {
				return err
			} else if err := index.Check(file, sst); err != nil {
				return err
			}
		}
		return nil
	})
}

// IndexHolds reports whether RestoreSST could write a file's SST.
func (t *Tablet) IndexHolds(file ids.FileID) bool {
	return t.withIndex(func(index *rowpos.Index) error {
		_, err := index.SST(file)
		return err
	}) == nil
}

// RestoreSST writes a file's SST again from the index.
func (t *Tablet) RestoreSST(ctx context.Context, file ids.FileID, fileRows int64) error {
	return t.withIndex(func(index *rowpos.Index) error {
		sst, err := index.SST(file)
		if err != nil {
			return err
		}
		return t.config.SSTs.Restore(ctx, file, sst, fileRows)
	})
}

// CheckLog reads the whole changelog of a tablet that is not open.
func CheckLog(ctx context.Context, config Config) error {
	log, err := OpenLog(ctx, config)
	if err != nil {
		return err
	}
	return errors.Join(log.Check(ctx, log.End()), log.Close())
}
