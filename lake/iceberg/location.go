package iceberg

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/apache/iceberg-go/table"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/internal/cache"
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
	_, err := t.amend(ctx, guard, func(base *version) (*metadata, error) {
		if store.WithScheme(base.Location()) == base.Location() {
			return nil, nil
		}
		if err := t.checkWritable(base); err != nil {
			return nil, err
		}
		return base.with(map[string]any{
			"location":        store.WithScheme(base.Location()),
			"metadata-log":    t.metadataLogWithout(base, nil),
			"last-updated-ms": max(t.env.Now().UnixMilli(), base.LastUpdatedMillis()),
		})
	})
	return err
}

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

const (
	metadataDir = "metadata"
	dataDir     = "data"
	// Folders only help a person to browse, so they may be cut short: manifests hold the real values.
	maxSlugBytes       = 32
	maxPartitionLevels = 4
)

// NewDataKey returns a key such as data/region-north_east/bucket-3/UUID.parquet.
// It has no percent sign, which only some readers decode, and no equals sign,
// from which some would infer a column.
func (t *lakeTable) NewDataKey(columns *schema.Schema, bucket int, partition []schema.Value) string {
	parts := []string{t.dir, dataDir}
	for i, p := range t.layout.Partitions[:min(len(t.layout.Partitions), len(partition), maxPartitionLevels)] {
		if at := columns.Index(p.FieldID); at >= 0 {
			f := columns.Fields[at]
			parts = append(parts, slug(f.Name, "")+"-"+slug(partitionText(p, f.Type, partition[i]), "-"))
		}
	}
	if t.layout.Buckets > 1 {
		parts = append(parts, "bucket-"+strconv.Itoa(bucket))
	}
	return path.Join(append(parts, lake.FileUUID(t.env).String()+".parquet")...)
}

func partitionText(p schema.Partition, source schema.Type, v schema.Value) string {
	n, _ := v.(int64)
	switch {
	case v == nil:
		return "null"
	case p.Transform == schema.Year:
		return strconv.FormatInt(1970+n, 10)
	case p.Transform == schema.Month:
		return time.Date(1970, time.Month(1+n), 1, 0, 0, 0, 0, time.UTC).Format("2006-01")
	case p.Transform == schema.Hour:
		return time.Unix(n*60*60, 0).UTC().Format("2006-01-02-15")
	default:
		return fmt.Sprint(defaultJSON(p.ResultType(source), v))
	}
}

// slug returns a short word for text, of ASCII letters, digits, underscores and the characters in extra.
func slug(text, extra string) string {
	word := strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || strings.ContainsRune(extra, r) {
			return r
		}
		return '_'
	}, text[:min(len(text), maxSlugBytes)])
	return cmp.Or(word, "_")
}
