package engine

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
)

// This file has what differs for a table that someone else's catalog keeps. Its
// definition names the catalog, so no later command can commit to another by mistake.

func sameCatalog(a, b api.Catalog) bool {
	return strings.TrimRight(a.URL, "/") == strings.TrimRight(b.URL, "/") && a.Warehouse == b.Warehouse
}

// overlaid returns the remembered settings with those that were given. Another catalog inherits none.
func overlaid(remembered, given api.Catalog) api.Catalog {
	if given.Warehouse == "" && sameCatalog(api.Catalog{URL: remembered.URL}, given) {
		given.Warehouse = remembered.Warehouse
	}
	if sameCatalog(remembered, given) {
		given.TokenURL, given.Scope = cmp.Or(given.TokenURL, remembered.TokenURL), cmp.Or(given.Scope, remembered.Scope)
		given.SigningName, given.SigningRegion = cmp.Or(given.SigningName, remembered.SigningName), cmp.Or(given.SigningRegion, remembered.SigningRegion)
	}
	return given
}

// givenCatalog returns the catalog for new tables, as a definition holds it, or nil.
func (w *Engine) givenCatalog() *api.Catalog {
	given := w.config.Catalog
	if given.Token, given.Credential, given.NoTags = "", "", false; given.URL == "" {
		return nil
	}
	return &given
}

// inCatalog returns the format of a table that has a catalog. Secrets that were given with one catalog go to no other.
func (w *Engine) inCatalog(d *catalog.Definition) (lake.Cataloged, error) {
	format, can := w.formats[d.Format].(lake.Catalogable)
	if !can {
		return nil, errs.Invalidf("an Iceberg catalog cannot keep a table of the format %q", d.Format)
	}
	settings, given := *d.Catalog, overlaid(*d.Catalog, w.config.Catalog)
	if given.URL == "" {
		settings.Token, settings.Credential = given.Token, given.Credential
	} else if sameCatalog(given, settings) {
		settings = given
	}
	return format.In(settings, d.Layout())
}

// storeOf returns the store that has both a table's lake files and Tarn's own.
func (w *Engine) storeOf(format lake.Format) store.Store {
	if cataloged, is := format.(lake.Cataloged); is {
		return cataloged.Store()
	}
	return w.store
}

// saveInCatalog is save for a table that has a catalog. It returns the definition as the catalog's choices leave it.
// That is stored last. Until then the table counts as dropped, so the next create or drop undoes an interrupted try.
func (w *Engine) saveInCatalog(ctx context.Context, d *catalog.Definition) (*catalog.Definition, error) {
	d.Creating, d.Dropped = true, true
	if err := w.clearName(ctx, d); err != nil {
		return nil, err
	}
	format, err := w.inCatalog(d)
	if err != nil {
		return nil, err
	}
	if id, err := format.Find(ctx); err != nil {
		return nil, err
	} else if id != "" {
		return nil, errs.Newf(errs.ErrExists, "the catalog %s already has a table %s.%s", d.Catalog.URL, d.Namespace, d.Table)
	}
	if err := w.catalog.Save(ctx, d); err != nil {
		return nil, err
	}
	made, err := format.Establish(ctx, d.Schema())
	if err == nil {
		established := d.Established(made)
		if err = w.check(established); err == nil {
			return established, w.catalog.Save(ctx, established)
		}
	}
	failed := *d
	failed.UUID = cmp.Or(made.UUID, d.UUID)
	if left := w.removeFiles(context.WithoutCancel(ctx), &failed); left != nil {
		err = fmt.Errorf("%w. The next create or drop of %s removes what this try has left", err, d.Name())
	}
	return nil, err
}

// leaveCatalog does the catalog's part of removing a table that counts as dropped. It returns the newest definition.
func (w *Engine) leaveCatalog(ctx context.Context, d *catalog.Definition) (*catalog.Definition, error) {
	if !d.Creating && d.Hosting.Location == "" {
		return d, nil
	}
	format, err := w.inCatalog(d)
	if err != nil {
		return nil, err
	}
	if d.Creating {
		// Another node may still be at it. This takes the version under which it would store its result.
		d = d.Next()
		if err = w.catalog.Save(ctx, d); err == nil {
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
func (w *Engine) unregister(ctx context.Context, d *catalog.Definition) error {
	if d.Catalog == nil {
		return nil
	}
	format, err := w.inCatalog(d)
	if err != nil {
		return err
	} else if d.Hosting.Location == "" {
		return format.Remove(ctx)
	}
	_, err = format.Find(ctx)
	return err
}

// ensureLake makes the lake table, unless it exists. One whose folder a catalog has chosen cannot be made again.
func (t *Table) ensureLake(ctx context.Context) error {
	if d := t.Definition(); d.Hosting.Location == "" {
		return t.format.Create(ctx, confirmOffice, d.Layout(), d.Schemas[0])
	}
	return nil
}

// checkLowering lets a table take back an upgrade of its format version that its catalog has not made.
func (t *Table) checkLowering(ctx context.Context, next *catalog.Definition) error {
	if next.LakeOptions().FormatVersion >= t.Definition().LakeOptions().FormatVersion {
		return nil
	}
	head, err := t.lake.Head(ctx)
	if err != nil {
		return err
	}
	return next.CheckFormatVersion(head.FormatVersion)
}

// loadFollowingCatalog returns a table's definition. If the table has a catalog, and the one that
// was given has other settings but this very table, the catalog has moved, and that is recorded.
func (w *Engine) loadFollowingCatalog(ctx context.Context, name catalog.Name) (*catalog.Definition, error) {
	d, err := w.catalog.Load(ctx, name)
	given := w.givenCatalog()
	if err != nil || d.Catalog == nil || given == nil {
		return d, err
	} else if *given = overlaid(*d.Catalog, *given); *given == *d.Catalog {
		return d, nil
	}
	moved := d.Next()
	moved.Catalog = given
	format, err := w.inCatalog(moved)
	if err != nil {
		return nil, err
	}
	if id, _ := format.Find(ctx); id != d.UUID {
		return d, nil
	}
	return moved, w.catalog.Save(ctx, moved)
}
