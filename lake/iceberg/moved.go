package iceberg

import (
	"context"
	"maps"
	"strings"

	"github.com/apache/iceberg-go/table"

	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/internal/cache"
)

// formerStore finds a table's objects here by the locations that they had before its folder was copied or moved.
type formerStore struct {
	store.Store
	former, present string
}

func plainLocation(location string) string {
	return strings.TrimSuffix(store.WithoutScheme(location), "/")
}

func (s formerStore) here(location string) string {
	if rest, inside := strings.CutPrefix(plainLocation(location)+"/", s.former+"/"); inside {
		return strings.TrimSuffix(s.present+"/"+rest, "/")
	}
	return location
}

func (s formerStore) Key(location string) (string, error) { return s.Store.Key(s.here(location)) }

func (t *lakeTable) Former(ctx context.Context) (lake.Table, func(string) string, error) {
	v, err := t.catalog.load(ctx)
	if err != nil {
		return nil, nil, err
	}
	s := formerStore{t.store, plainLocation(v.Location()), t.newLocation()}
	view := &format{store: s, env: t.env, cache: cache.New(cache.DefaultBytes)}
	return view.open(t.layout), s.here, nil
}

// loadRelocated returns the newest version as if it had been made here, with no snapshot yet.
func (t *lakeTable) loadRelocated(ctx context.Context) (*version, error) {
	v, err := t.catalog.load(ctx)
	if err != nil {
		return nil, err
	}
	properties, fields := maps.Clone(v.Properties()), onlySnapshot(nil)
	delete(properties, table.WriteDataPathKey)
	delete(properties, table.WriteMetadataPathKey)
	fields["location"], fields["properties"] = t.newLocation(), properties
	moved, err := v.with(fields)
	if err != nil {
		return nil, err
	}
	relocated := &version{metadata: moved, number: v.number, location: v.location, mark: v.mark}
	return relocated, t.checkOwn(relocated)
}
