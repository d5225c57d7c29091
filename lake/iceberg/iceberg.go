// Package iceberg keeps lake tables in Apache Iceberg's format versions 2 and 3. It is a part
// of the engine, not a stable API.
//
// iceberg-go encodes metadata, manifests and Puffin files. This package decides
// what goes into a snapshot, and does all I/O through a store.
package iceberg

import (
	"context"
	"errors"
	"path"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/internal/cache"
)

type format struct {
	store store.Store
	env   env.Env
	cache *cache.Cache
	// rest is nil if the tables' own folders are their catalog.
	rest *restClient
}

// New returns the format of the Iceberg tables in s. Each lies at the key
// namespace/name, in the layout of Iceberg's Hadoop catalog.
func New(s store.Store, e env.Env) lake.Format {
	return &format{store: s, env: e, cache: cache.New(cache.DefaultBytes)}
}

type lakeTable struct {
	*format
	layout  catalog.Layout
	dir     string
	catalog tableCatalog
}

func (*format) Dir(layout catalog.Layout) string { return path.Join(layout.Namespace, layout.Name) }

func (f *format) Open(layout catalog.Layout) lake.Table { return f.open(layout) }

func (f *format) open(layout catalog.Layout) *lakeTable {
	dir := f.Dir(layout)
	folder := &metadataFolder{store: f.store, dir: path.Join(dir, metadataDir)}
	catalog := tableCatalog{folder, &folderCatalog{metadataFolder: folder, now: f.env.Now}}
	if f.rest != nil {
		catalog.versionKeeper = &restCatalog{metadataFolder: folder, rest: f.rest, env: f.env, layout: layout}
	} else if layout.Hosting.Location != "" {
		catalog.versionKeeper = hintCatalog{folder, layout}
	}
	return &lakeTable{format: f, layout: layout, dir: dir, catalog: catalog}
}

func (*lakeTable) SystemColumns(*schema.Schema) []lake.SystemColumn { return nil }

func (f *format) Create(ctx context.Context, guard lake.Guard, layout catalog.Layout, columns *schema.Schema) error {
	if err := f.Check(layout, columns); err != nil {
		return err
	}
	t := f.open(layout)
	first, err := firstMetadata(layout, columns, t.newLocation(), f.env.Now())
	if err != nil {
		return err
	}
	existing, err := t.catalog.load(ctx)
	if errors.Is(err, errNoMetadata) && layout.Hosting.Location == "" {
		conflict := t.catalog.swap(ctx, guard, nil, first)
		if !errors.Is(conflict, lake.ErrConflict) {
			return conflict
		}
		if existing, err = t.catalog.load(ctx); errors.Is(err, errNoMetadata) && f.rest != nil {
			return errs.Newf(errs.ErrExists, "%s", conflict.Error())
		}
	}
	if err != nil {
		return err
	}
	if existing.TableUUID() != first.TableUUID() {
		return errs.Newf(errs.ErrExists, "another Iceberg table already exists at %s", t.Location())
	}
	return t.checkOwn(existing)
}
