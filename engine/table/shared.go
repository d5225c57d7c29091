package table

import (
	"cmp"
	"path"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"golang.org/x/sync/semaphore"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/cache"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/formats"
	"github.com/tarn-db/tarn/tablet/runs"
)

// Shared is what the tables of one process share.
type Shared struct {
	Config
	// Store is Lake, and Logs is Changelogs, with their requests counted.
	Store, Logs *store.Counted
	Definitions catalog.Catalog
	formats     map[string]lake.Format
	// indexes serves the RowPosIndexes, sections the KVs, and lookups the rows of single keys.
	indexes  *pebble.Cache
	sections *runs.Cache
	lookups  *cache.Cache
	// staging is the memory that all tables stage snapshots in.
	staging *semaphore.Weighted
}

// NewShared touches no file.
func NewShared(config Config) *Shared {
	config.Limits = config.Limits.withDefaults()
	folder := func(name string) store.Store {
		return store.NewFolder(config.FS, config.FS.PathJoin(config.Dir, name), config.Env)
	}
	lakeStore, memory := store.Count(cmp.Or(config.Lake, folder("lake"))), config.Limits.MemoryBytes
	return &Shared{
		Config: config, Store: lakeStore, Logs: store.Count(cmp.Or(config.Changelogs, folder("changelog"))),
		Definitions: catalog.Catalog{Store: lakeStore}, formats: formats.All(lakeStore, config.Env),
		indexes: pebble.NewCache(int64(memory / 32)), sections: runs.NewCache(memory / 12), lookups: cache.New(memory / 32),
		staging: semaphore.NewWeighted(int64(config.Limits.SortBytes)),
	}
}

// Close frees the caches, once every table is closed.
func (s *Shared) Close() { s.indexes.Unref() }

// Format returns a table's lake format, in its catalog if it has one.
func (s *Shared) Format(d *catalog.Definition) (lake.Format, error) {
	format, known := s.formats[d.Format]
	if !known {
		return nil, errs.Invalidf("lake format %q is not supported. Use iceberg or paimon", d.Format)
	} else if d.Catalog != nil {
		return s.InCatalog(d)
	}
	return format, nil
}

// InCatalog returns the format of a table that has a catalog. Secrets that were given with one catalog go to no other.
func (s *Shared) InCatalog(d *catalog.Definition) (lake.Cataloged, error) {
	format, can := s.formats[d.Format].(lake.Catalogable)
	if !can {
		return nil, errs.Invalidf("an Iceberg catalog cannot keep a table of the format %q", d.Format)
	}
	settings, given := *d.Catalog, Overlaid(*d.Catalog, s.Catalog)
	if given.URL == "" {
		settings.Token, settings.Credential = given.Token, given.Credential
	} else if sameCatalog(given, settings) {
		settings = given
	}
	return format.In(settings, d.Layout())
}

func sameCatalog(a, b api.Catalog) bool {
	return strings.TrimRight(a.URL, "/") == strings.TrimRight(b.URL, "/") && a.Warehouse == b.Warehouse
}

// Overlaid returns the remembered settings with those that were given. Another catalog inherits none.
func Overlaid(remembered, given api.Catalog) api.Catalog {
	if given.Warehouse == "" && sameCatalog(api.Catalog{URL: remembered.URL}, given) {
		given.Warehouse = remembered.Warehouse
	}
	if sameCatalog(remembered, given) {
		given.TokenURL, given.Scope = cmp.Or(given.TokenURL, remembered.TokenURL), cmp.Or(given.Scope, remembered.Scope)
		given.SigningName, given.SigningRegion = cmp.Or(given.SigningName, remembered.SigningName), cmp.Or(given.SigningRegion, remembered.SigningRegion)
	}
	return given
}

// LakeDirOf is a table's folder in Store. It needs a definition whose format this build has.
func (s *Shared) LakeDirOf(d *catalog.Definition) string { return s.formats[d.Format].Dir(d.Layout()) }

// LogsDirOf is a table's folder in Logs.
func (s *Shared) LogsDirOf(d *catalog.Definition) string {
	return path.Join(s.ChangelogsDir, d.Namespace, d.Table+"."+d.UUID)
}

// LocalDir is a table's folder under changelog/ or state/. It has the table's UUID in it, so that a new table never meets an old one's files.
func (s *Shared) LocalDir(area string, d *catalog.Definition) string {
	return s.FS.PathJoin(s.Dir, area, d.Namespace, d.Table+"."+d.UUID)
}
