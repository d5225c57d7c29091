package iceberg

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"strings"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/parallel"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
)

// The properties of a table that a catalog has created for Tarn.
const (
	// creationProperty holds the UUID that Tarn asked for, by which a later try knows what this one left.
	creationProperty = "tarn.creation-id"
	// ownerProperty holds the location of Tarn's own files, so that a copy of them cannot commit too.
	ownerProperty = "tarn.own-files"
)

// cataloged is the format of one table that a REST catalog keeps.
type cataloged struct {
	*format
	layout catalog.Layout
	// lake is format's store without the table's own location.
	lake store.Store
}

func (f *format) In(catalog api.Catalog, layout catalog.Layout) (lake.Cataloged, error) {
	return cataloged{format: &format{env: f.env, cache: f.cache, rest: newRESTClient(catalog)}, lake: f.store}.at(layout)
}

// at returns the format of another table of the same catalog.
func (f cataloged) at(layout catalog.Layout) (_ cataloged, err error) {
	copied := *f.format
	f.format, f.layout = &copied, layout
	f.store = f.lake
	if layout.Hosting.Location != "" {
		f.store, err = store.Mount(f.lake, f.Dir(layout), layout.Hosting.Location, f.access, f.env)
	}
	return f, err
}

func (f cataloged) Store() store.Store { return f.store }

// find returns the table that has the layout's name, or nil.
func (f cataloged) find(ctx context.Context) (*version, error) {
	var found loadResult
	if err := f.rest.call(ctx, http.MethodGet, tableRoute(f.layout), nil, &found); statusOf(err) == http.StatusNotFound {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return found.version()
}

func (f cataloged) Find(ctx context.Context) (string, error) {
	v, err := f.find(ctx)
	if v == nil {
		return "", err
	}
	return v.TableUUID().String(), nil
}

func (f cataloged) Remove(ctx context.Context) error {
	v, err := f.find(ctx)
	if v == nil || v.TableUUID().String() != f.layout.UUID || checkOwner(f.store, f.layout, v) != nil {
		return err
	} else if f.layout.Hosting.Location == "" {
		return f.drop(ctx)
	}
	// The files go while the catalog still says whose they are, and vends credentials
	// for them. Its metadata files go last, since it needs them to drop the table.
	// Any other folder in the location may be that of a table in a nested namespace.
	dir := f.Dir(f.layout)
	if err := f.store.DeleteAll(ctx, path.Join(dir, dataDir)); err != nil {
		return err
	}
	var early, late []string
	err = f.store.Walk(ctx, path.Join(dir, metadataDir), func(key string, _ store.Entry) error {
		if isMetadataFile(key) {
			late = append(late, key)
		} else {
			early = append(early, key)
		}
		return nil
	})
	if err == nil {
		err = f.deleteKeys(ctx, early)
	}
	if err == nil {
		err = f.drop(ctx)
	}
	if err != nil {
		return err
	}
	if err := errors.Join(f.deleteKeys(ctx, late), f.store.Prune(ctx, dir)); err != nil {
		return fmt.Errorf("the table has left its catalog, but metadata files remain in %s: %w", f.layout.Hosting.Location, err)
	}
	return nil
}

func (f cataloged) deleteKeys(ctx context.Context, keys []string) error {
	return parallel.Calls(len(keys), true, func(i int) error { return f.store.Delete(ctx, keys[i]) })
}

// isMetadataFile also takes in the checksums that Hadoop keeps beside such files.
func isMetadataFile(key string) bool { return strings.Contains(path.Base(key), plainSuffix) }

// drop asks for a purge only if it must: Glue and Polaris refuse one, and S3 Tables refuses a drop without.
func (f cataloged) drop(ctx context.Context) error {
	err := f.rest.call(ctx, http.MethodDelete, tableRoute(f.layout)+"?purgeRequested=false", nil, nil)
	if statusOf(err) == http.StatusBadRequest {
		if again := f.rest.call(ctx, http.MethodDelete, tableRoute(f.layout)+"?purgeRequested=true", nil, nil); again == nil {
			return nil
		}
	}
	if statusOf(err) == http.StatusNotFound {
		return nil
	}
	return err
}

func (f cataloged) Abandon(ctx context.Context) error {
	v, err := f.find(ctx)
	if v == nil || v.TableUUID().String() != f.layout.UUID && v.Properties()[creationProperty] != f.layout.UUID {
		return err
	}
	// The folder may hold another table too, so only what this one names is deleted. What stays is in no later table's way.
	var keys []string
	located, unreached := f.atLocationOf(ctx, v)
	if unreached == nil {
		locations := []string{v.location, located.store.Location(located.trialKey())}
		for previous := range v.PreviousFiles() {
			locations = append(locations, previous.MetadataFile)
		}
		for _, location := range locations {
			if key, err := located.store.Key(location); err == nil && strings.HasPrefix(key, f.Dir(f.layout)+"/") {
				keys = append(keys, key, hadoopChecksumKey(key))
			}
		}
		// This first use of the store fetches its credentials, which the catalog vends only while it has the table.
		_ = located.store.Delete(ctx, located.trialKey())
	}
	if err := f.drop(ctx); err != nil {
		return err
	}
	_ = located.deleteKeys(ctx, keys)
	return nil
}
