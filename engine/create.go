package engine

import (
	"context"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/store"
)

// Create makes a table and opens it.
func (w *Engine) Create(ctx context.Context, text string, spec api.Description) (*Table, error) {
	if w.config.Cluster == nil {
		return w.create(ctx, text, spec)
	}
	if err := w.confirmNewest(ctx); err != nil {
		return nil, err
	}
	_, _ = w.Table(ctx, text) // That closes a table of this name that another node has dropped.
	t, err := w.create(ctx, text, spec)
	if err == nil && t.refresh(ctx) == nil {
		_, _ = t.AwaitCoordinator(ctx) // That makes the lake table, now or when it is first used.
	}
	return t, err
}

func (w *Engine) create(ctx context.Context, text string, spec api.Description) (t *Table, err error) {
	err = w.withSlot(ctx, text, func(name catalog.Name, s *slot) error {
		definition, err := catalog.Define(name, w.config.Env.UUID().String(), spec)
		if err != nil {
			return err
		}
		save := w.save
		if definition.Catalog = w.givenCatalog(); definition.Catalog != nil {
			save = w.saveInCatalog
		}
		if err := w.check(definition); err != nil {
			return err
		}
		if s.table != nil {
			return existsError(name)
		}
		err = w.fillLocked(ctx, name, s, func() (*catalog.Definition, error) { return save(ctx, definition) })
		t = s.table
		return err
	})
	return t, err
}

func existsError(name catalog.Name) error {
	return errs.Newf(errs.ErrExists, "table %s already exists", name)
}

func (w *Engine) check(d *catalog.Definition) error {
	format, err := w.format(d)
	if err != nil {
		return err
	}
	return format.Check(d.Layout(), d.Schema())
}

// save stores a new table's definition. Opening the table then makes its lake
// table, so a crash between the two mends itself.
func (w *Engine) save(ctx context.Context, d *catalog.Definition) (*catalog.Definition, error) {
	if err := w.clearName(ctx, d); err != nil {
		return nil, err
	}
	return d, w.catalog.Save(ctx, d)
}

// clearName finishes the drop of an earlier table of a new one's name, and refuses a name that is in use.
func (w *Engine) clearName(ctx context.Context, d *catalog.Definition) error {
	old, err := w.catalog.Newest(ctx, d.Name())
	switch {
	case err != nil:
		return err
	case old != nil && !old.Dropped:
		return existsError(d.Name())
	case old != nil:
		if err := w.removeFiles(ctx, old); err != nil {
			return err
		}
	}
	if empty, err := store.IsEmpty(ctx, w.store, w.lakeDir(d)); err != nil {
		return err
	} else if !empty {
		return errs.Newf(errs.ErrExists, "%s holds files that are not Tarn's. Move them, or pick another name", w.store.Location(w.lakeDir(d)))
	}
	return nil
}
