package engine

import (
	"cmp"
	"context"
	"fmt"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
)

// This file has what differs for a table that someone else's catalog keeps. Its
// definition names the catalog, so no later command can commit to another by mistake.

// givenCatalog returns the catalog for new tables, as a definition holds it, or nil.
func (e *Engine) givenCatalog() *api.Catalog {
	given := e.Shared.Catalog
	if given.URL == "" {
		return nil
	}
	given.Token, given.Credential, given.NoTags = "", "", false
	return &given
}

// saveInCatalog is save for a table that has a catalog. It returns the definition as the catalog's choices leave it.
// That is stored last. Until then the table counts as dropped, so the next create or drop undoes an interrupted try.
func (e *Engine) saveInCatalog(ctx context.Context, d *catalog.Definition) (*catalog.Definition, error) {
	d.Creating, d.Dropped = true, true
	if err := e.clearName(ctx, d); err != nil {
		return nil, err
	}
	format, err := e.Shared.InCatalog(d)
	if err != nil {
		return nil, err
	}
	if id, err := format.Find(ctx); err != nil {
		return nil, err
	} else if id != "" {
		return nil, errs.Newf(errs.ErrExists, "the catalog %s already has a table %s.%s", d.Catalog.URL, d.Namespace, d.Table)
	}
	if err := e.Shared.Definitions.Save(ctx, d); err != nil {
		return nil, err
	}
	made, err := format.Establish(ctx, d.Schema())
	if err == nil {
		established := d.Established(made)
		if err = e.check(established); err == nil {
			return established, e.Shared.Definitions.Save(ctx, established)
		}
	}
	failed := *d
	failed.UUID = cmp.Or(made.UUID, d.UUID)
	if left := e.removeFiles(context.WithoutCancel(ctx), &failed); left != nil {
		err = fmt.Errorf("%w. The next create or drop of %s removes what this try has left", err, d.Name())
	}
	return nil, err
}

// leaveCatalog does the catalog's part of removing a table that counts as dropped. It returns the newest definition.
func (e *Engine) leaveCatalog(ctx context.Context, d *catalog.Definition) (*catalog.Definition, error) {
	if !d.Creating && d.Hosting.Location == "" {
		return d, nil
	}
	format, err := e.Shared.InCatalog(d)
	if err != nil {
		return nil, err
	}
	if d.Creating {
		// Another node may still be at it. This takes the version under which it would store its result.
		d = d.Next()
		if err = e.Shared.Definitions.Save(ctx, d); err == nil {
			err = format.Abandon(ctx)
		}
	} else {
		err = format.Remove(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot finish removing table %s from its catalog: %w. Run tarn drop again", d.Name(), err)
	}
	return d, nil
}

// unregister comes before a table counts as dropped, so that nothing is lost to a drop while its catalog is down.
// A table whose folder the catalog has chosen stays in it until its files are gone.
func (e *Engine) unregister(ctx context.Context, d *catalog.Definition) error {
	if d.Catalog == nil {
		return nil
	}
	format, err := e.Shared.InCatalog(d)
	if err != nil {
		return err
	} else if d.Hosting.Location == "" {
		return format.Remove(ctx)
	}
	_, err = format.Find(ctx)
	return err
}

// loadFollowingCatalog returns a table's definition. If the table has a catalog, and the one that
// was given has other settings but this very table, the catalog has moved, and that is recorded.
func (e *Engine) loadFollowingCatalog(ctx context.Context, name catalog.Name) (*catalog.Definition, error) {
	d, err := e.Shared.Definitions.Load(ctx, name)
	given := e.givenCatalog()
	if err != nil || d.Catalog == nil || given == nil {
		return d, err
	}
	*given = table.Overlaid(*d.Catalog, *given)
	if *given == *d.Catalog {
		return d, nil
	}
	moved := d.Next()
	moved.Catalog = given
	format, err := e.Shared.InCatalog(moved)
	if err != nil {
		return nil, err
	}
	if id, _ := format.Find(ctx); id != d.UUID {
		return d, nil
	}
	return moved, e.Shared.Definitions.Save(ctx, moved)
}
