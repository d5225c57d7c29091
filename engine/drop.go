package engine

import (
	"context"
	"errors"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/internal/storage/store"
)

// Drop removes a table and all its files.
func (e *Engine) Drop(ctx context.Context, text string) error {
	// Opening the table gives it a leader, if no call has yet. Any other failure comes again below.
	if _, err := e.Table(ctx, text); errors.Is(err, errs.ErrRetry) {
		return err
	}
	return e.withSlot(ctx, text, func(name catalog.Name, s *slot) error {
		if err := e.fill(ctx, name, s); err != nil {
			return e.finishDrop(ctx, name, err)
		}
		t := s.table
		if err := e.unregister(ctx, t.Definition()); err != nil {
			return err
		}
		dropped, err := t.Leadership.MarkDropped(ctx)
		if err != nil && !t.Gate.IsShut() {
			return err
		}
		s.table = nil
		_ = t.close() // What it failed to flush is in its changelog, or about to be removed.
		if err == nil {
			err = e.removeFiles(context.WithoutCancel(ctx), dropped)
		}
		return errors.Join(err, t.lock.Close())
	})
}

// FinishDrop removes what an interrupted drop left. gone is false if a table has the name.
func (e *Engine) FinishDrop(ctx context.Context, text string) (gone bool, err error) {
	err = e.withSlot(ctx, text, func(name catalog.Name, _ *slot) error {
		d, err := e.Shared.Definitions.Newest(ctx, name)
		gone = err == nil && (d == nil || d.Dropped)
		if !gone {
			return err
		}
		return e.finishDrop(ctx, name, nil)
	})
	return gone, err
}

// finishDrop removes what an interrupted drop left, or else returns why the table did not open.
func (e *Engine) finishDrop(ctx context.Context, name catalog.Name, unopened error) error {
	if old, _ := e.Shared.Definitions.Newest(ctx, name); old == nil || !old.Dropped {
		return unopened
	}
	lock, err := e.Shared.LockTable(ctx, name)
	if err != nil {
		return err
	}
	old, err := e.Shared.Definitions.Newest(ctx, name)
	if err == nil && old != nil && old.Dropped {
		err = e.removeFiles(ctx, old)
	}
	return errors.Join(err, lock.Close())
}

func (e *Engine) removeFiles(ctx context.Context, d *catalog.Definition) error {
	shared := e.Shared
	if _, err := shared.Format(d); err != nil {
		return err
	}
	d, err := e.leaveCatalog(ctx, d)
	if err != nil {
		return err
	}
	if err := e.forgetCommits(ctx, d); err != nil {
		return err
	}
	return e.host.Remove(ctx, d, shared.Store, func(lake store.Store) error {
		err := errors.Join(
			lake.DeleteAll(ctx, shared.LakeDirOf(d)),
			shared.Logs.DeleteAll(ctx, shared.LogsDirOf(d)),
			disk.RemoveAll(shared.FS, shared.LocalDir("state", d)),
		)
		if err != nil {
			return err
		}
		return catalog.Catalog{Store: lake}.Remove(ctx, d)
	})
}
