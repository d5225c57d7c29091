package engine

import (
	"cmp"
	"context"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/store"
)

// Create makes a table and opens it.
func (e *Engine) Create(ctx context.Context, text string, spec api.Description) (*Table, error) {
	t, err := e.create(ctx, text, spec)
	if err == nil && t.Leadership.Refresh(ctx) == nil {
		_ = t.Leadership.AwaitLeader(ctx) // The leader makes the lake table, now or when it is first used.
	}
	return t, err
}

func (e *Engine) create(ctx context.Context, text string, spec api.Description) (t *Table, err error) {
	err = e.withSlot(ctx, text, func(name catalog.Name, s *slot) error {
		definition, err := catalog.Define(name, e.Shared.Env.UUID().String(), spec)
		if err != nil {
			return err
		}
		save := e.save
		definition.Catalog = e.givenCatalog()
		if definition.Catalog != nil {
			save = e.saveInCatalog
		}
		if err := e.check(definition); err != nil {
			return err
		}
		if open := s.table; open != nil {
			// Another node may have dropped it. Whichever call learns of that shuts its gate.
			if err := open.Leadership.Refresh(ctx); !open.Gate.IsShut() {
				return cmp.Or(err, existsError(name))
			} else if err := s.empty(); err != nil {
				return err
			}
		}
		err = e.fillLocked(ctx, name, s, func() (*catalog.Definition, error) { return save(ctx, definition) })
		t = s.table
		return err
	})
	return t, err
}

func existsError(name catalog.Name) error {
	return errs.Newf(errs.ErrExists, "table %s already exists", name)
}

func (e *Engine) check(d *catalog.Definition) error {
	format, err := e.Shared.Format(d)
	if err != nil {
		return err
	}
	return format.Check(d.Layout(), d.Schema())
}

// save stores a new table's definition. Opening the table then makes its lake
// table, so a crash between the two mends itself.
func (e *Engine) save(ctx context.Context, d *catalog.Definition) (*catalog.Definition, error) {
	if err := e.clearName(ctx, d); err != nil {
		return nil, err
	}
	return d, e.Shared.Definitions.Save(ctx, d)
}

// clearName finishes the drop of an earlier table of a new one's name, and refuses a name that is in use.
func (e *Engine) clearName(ctx context.Context, d *catalog.Definition) error {
	old, err := e.Shared.Definitions.Newest(ctx, d.Name())
	switch {
	case err != nil:
		return err
	case old != nil && !old.Dropped:
		return existsError(d.Name())
	case old != nil:
		if err := e.removeFiles(ctx, old); err != nil {
			return err
		}
	}
	if empty, err := store.IsEmpty(ctx, e.Shared.Store, e.Shared.LakeDirOf(d)); err != nil {
		return err
	} else if !empty {
		return errs.Newf(errs.ErrExists, "%s holds files that are not Tarn's. Move them, or pick another name", e.Shared.Store.Location(e.Shared.LakeDirOf(d)))
	}
	return nil
}
