package tablet

import (
	"context"
	"errors"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/tablet/changelog"
	"github.com/tarn-db/tarn/tablet/kv"
)

// Frozen returns a cursor over all rows, and the offset at which it shows them. The caller closes it.
func (t *Tablet) Frozen() (cursor *Cursor, end ids.Offset, codec *row.Codec) {
	t.visibleMu.Lock()
	defer t.visibleMu.Unlock()
	codec = t.config.Codec()
	return t.Prefix(codec, nil), t.visible, codec
}

// Remembered visits what the KV holds beyond rows.
func (t *Tablet) Remembered(writer func(id string, last kv.LastWrite), tombstone func(Burial) error) error {
	s := t.acquire()
	defer t.release(s)
	return s.kv.Remembered(writer, func(found kv.Tombstone) error { return tombstone(Burial{Row: found.Row, Time: found.Time}) })
}

// CheckState reads all of the KV and its row store.
func (t *Tablet) CheckState(ctx context.Context) error {
	s := t.acquire()
	defer t.release(s)
	if err := s.rows.Check(ctx, s.Rows); err != nil {
		return stateError(s.dir, err)
	}
	return t.Remembered(func(string, kv.LastWrite) {}, func(Burial) error { return nil })
}

// CheckLog reads the whole changelog, which must not be trimmed meanwhile.
func (t *Tablet) CheckLog(ctx context.Context) error { return t.log.Check(ctx, t.Visible()) }

// CheckIndex compares the index with the SSTs of base's files, as far as those can be read.
func (t *Tablet) CheckIndex(ctx context.Context, base Base) error {
	t.views.mu.Lock()
	defer t.views.mu.Unlock()
	if err := t.openIndex(); err != nil {
		return err
	}
	for _, file := range base.Files {
		sst, err := t.config.Shelf.Read(ctx, file)
		if errors.Is(err, errs.ErrCorrupt) {
			continue
		} else if err == nil {
			err = t.views.index.Check(file, sst)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// IndexHolds reports whether the index could give a file's SST again.
func (t *Tablet) IndexHolds(file ids.FileID) bool {
	t.views.mu.Lock()
	defer t.views.mu.Unlock()
	if t.openIndex() != nil {
		return false
	}
	_, err := t.views.index.SST(file)
	return err == nil
}

// RestoreSST writes a file's SST again from the index.
func (t *Tablet) RestoreSST(ctx context.Context, file ids.FileID, fileRows int64) error {
	t.views.mu.Lock()
	defer t.views.mu.Unlock()
	if err := t.openIndex(); err != nil {
		return err
	}
	sst, err := t.views.index.SST(file)
	if err != nil {
		return err
	}
	return t.config.Shelf.Restore(ctx, file, sst, fileRows)
}

// CheckLog reads the whole changelog of a tablet that is not open.
func CheckLog(ctx context.Context, config Config) error {
	log, err := changelog.Open(config.Local.FS, config.LogDir, config.SegmentBytes)
	if err != nil {
		return err
	}
	return errors.Join(log.Check(ctx, log.End()), log.Close())
}
