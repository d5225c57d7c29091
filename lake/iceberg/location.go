package iceberg

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
)

// A table in a folder spells its new files as it does its own location: as a URL, or as a bare path if it is old.

// Location is spelled as in the newest metadata seen.
func (t *lakeTable) Location() string {
	if v := t.catalog.last.Load(); v != nil {
		return v.spell(t.store.Location(t.dir))
	}
	return t.newLocation()
}

func (t *lakeTable) newLocation() string { return store.WithScheme(t.store.Location(t.dir)) }

func isBare(location string) bool { return strings.HasPrefix(location, "/") }

// spell writes a location from the store as the table's own is written: with a scheme, or without.
func (m *metadata) spell(location string) string { return store.SpellLike(m.Location(), location) }

func (t *lakeTable) AddScheme(ctx context.Context, guard lake.Guard) error {
	for range maxAttempts {
		base, err := t.load(ctx)
		if err != nil || store.WithScheme(base.Location()) == base.Location() {
			return err
		}
		if err := t.checkWritable(base); err != nil {
			return err
		}
		next, err := base.with(map[string]any{
			"location":        store.WithScheme(base.Location()),
			"metadata-log":    t.metadataLogWithout(base, nil),
			"last-updated-ms": max(t.env.Now().UnixMilli(), base.LastUpdatedMillis()),
		})
		if err != nil {
			return err
		}
		if err := t.catalog.swap(ctx, guard, base, next); !errors.Is(err, lake.ErrConflict) {
			return err
		}
	}
	return fmt.Errorf("%w, %d times in a row", lake.ErrConflict, maxAttempts)
}
