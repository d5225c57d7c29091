package engine

import (
	"context"
	"errors"
	"io/fs"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/parallel"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/internal/storage/store"
)

// Drop removes a table and all its files.
func (w *Engine) Drop(ctx context.Context, text string) error {
	if w.config.Cluster != nil {
		// That places a table that no call has used yet.
		if _, err := w.Table(ctx, text); errors.Is(err, errs.ErrRetry) {
			return err
		}
	}
	return w.withSlot(ctx, text, func(name catalog.Name, s *slot) error {
		if err := w.fill(ctx, name, s); err != nil {
			return w.finishDrop(ctx, name, err)
		}
		t := s.table
		if err := w.unregister(ctx, t.Definition()); err != nil {
			return err
		}
		if t.clustered() {
			return w.dropInCluster(ctx, s)
		}
		s.table = nil
		_ = t.close() // What it failed to flush is about to be removed.
		return errors.Join(w.discard(ctx, t.Definition()), t.lock.Close())
	})
}

// dropInCluster marks the table as dropped before it closes it, so that the other nodes stop first.
func (w *Engine) dropInCluster(ctx context.Context, s *slot) error {
	t := s.table
	err := t.Redefine(ctx, func(d *catalog.Definition) error {
		d.Dropped = true
		return nil
	})
	if !t.Definition().Dropped {
		return err
	}
	s.table = nil
	_ = t.close() // It only has caches.
	return errors.Join(w.removeFiles(context.WithoutCancel(ctx), t.Definition()), t.lock.Close())
}

// discard marks a table that is not open as dropped, and removes its files.
func (w *Engine) discard(ctx context.Context, d *catalog.Definition) error {
	dropped := d.Next()
	dropped.Dropped = true
	if err := w.catalog.Save(ctx, dropped); err != nil {
		return err
	}
	return w.removeFiles(context.WithoutCancel(ctx), dropped)
}

// finishDrop removes what an interrupted drop left, or else returns why the table did not open.
func (w *Engine) finishDrop(ctx context.Context, name catalog.Name, unopened error) error {
	if old, _ := w.catalog.Newest(ctx, name); old == nil || !old.Dropped {
		return unopened
	}
	lock, err := w.lock(ctx, name)
	if err != nil {
		return err
	}
	old, err := w.catalog.Newest(ctx, name)
	if err == nil && old != nil && old.Dropped {
		err = w.removeFiles(ctx, old)
	}
	return errors.Join(err, lock.Close())
}

func (w *Engine) removeFiles(ctx context.Context, d *catalog.Definition) error {
	if _, err := w.format(d); err != nil {
		return err
	}
	d, err := w.leaveCatalog(ctx, d)
	if err != nil {
		return err
	}
	var lakeStore store.Store = w.store
	if w.config.Cluster != nil && store.IsURL(w.LakeRoot()) {
		lakeStore = leftovers{w.store, d}
	}
	err = errors.Join(
		lakeStore.DeleteAll(ctx, w.lakeDir(d)),
		w.logs.DeleteAll(ctx, w.logsDir(d)),
		disk.RemoveAll(w.config.FS, w.localDir("state", d)),
	)
	if err == nil {
		err = catalog.Catalog{Store: lakeStore}.Remove(ctx, d)
	}
	if err != nil && !errors.Is(err, errRemoved) {
		return err
	}
	return w.unplace(ctx, d.Name(), d.UUID)
}

var errRemoved = errors.New("another node has finished the drop")

// leftovers is a cluster's bucket, as a drop deletes from it. No lock keeps another node from finishing
// the drop and using the name again, so it deletes only what it has listed before it last saw the mark.
type leftovers struct {
	store.Store
	dropped *catalog.Definition
}

func (l leftovers) DeleteAll(ctx context.Context, dir string) error {
	const keysAtOnce = 32
	var keys []string
	deleteListed := func() error {
		defer func() { keys = keys[:0] }()
		newest, err := catalog.Catalog{Store: l.Store}.Newest(ctx, l.dropped.Name())
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		} else if newest == nil || newest.UUID != l.dropped.UUID {
			return errRemoved
		}
		return parallel.Calls(len(keys), true, func(i int) error { return l.Delete(ctx, keys[i]) })
	}
	err := l.Walk(ctx, dir, func(key string, _ store.Entry) error {
		if keys = append(keys, key); len(keys) < keysAtOnce {
			return nil
		}
		return deleteListed()
	})
	if err != nil {
		return err
	}
	keys = append(keys, dir)
	return deleteListed()
}
