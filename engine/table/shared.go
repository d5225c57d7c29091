package table

import (
	"cmp"
	"context"
	"io"
	"path"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sync/semaphore"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/cache"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/formats"
	"github.com/tarn-db/tarn/snapshot"
	"github.com/tarn-db/tarn/tablet/changelog"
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

// commitsDir lies among a namespace's tables, whose folders all have a dot in their names.
const commitsDir = "transactions"

// CommitsDirOf is the folder of a namespace's commit log, in Logs.
func (s *Shared) CommitsDirOf(namespace string) string {
	return CommitsDirIn(s.ChangelogsDir, namespace)
}

// CommitsDirIn is CommitsDirOf for any ChangelogsDir.
func CommitsDirIn(changelogsDir, namespace string) string {
	return path.Join(changelogsDir, namespace, commitsDir)
}

// LocalCommitLog is where that log's records lie on one machine.
func (s *Shared) LocalCommitLog(namespace string) string {
	return s.FS.PathJoin(s.Dir, "changelog", namespace, commitsDir, "log")
}

// LocalDir is a table's folder under changelog/ or state/. It has the table's UUID in it, so that a new table never meets an old one's files.
func (s *Shared) LocalDir(area string, d *catalog.Definition) string {
	return s.FS.PathJoin(s.Dir, area, d.Namespace, d.Table+"."+d.UUID)
}

// Config says where an engine lives. Only FS, Dir and Env are required.
type Config struct {
	FS vfs.FS
	// Dir is absolute, and holds lake/, changelog/ and state/.
	Dir string
	Env env.Env
	// Lake holds the tables. Nil means Dir/lake.
	Lake store.Store
	// EngineSettings are the Iceberg properties by which other engines reach Lake.
	EngineSettings map[string]string
	// Changelogs holds the changelogs and the records beside them, in its folder ChangelogsDir. Nil means Dir/changelog.
	Changelogs    store.Store
	ChangelogsDir string
	// NoAutoCheckpoints leaves checkpoints to those who ask for them.
	NoAutoCheckpoints bool
	// Lock keeps other processes off a table until the result is closed.
	Lock func(ctx context.Context, name catalog.Name) (io.Closer, error)
	// LockCommitLog does the same for a namespace's commit log, which each process holds only for a moment.
	LockCommitLog func(ctx context.Context, namespace string) (io.Closer, error)
	// TempDir takes inputs too large for memory.
	TempDir string
	Limits  Limits
	// Catalog keeps new tables, if it has a URL. Its secrets also serve the tables that remember it.
	Catalog api.Catalog
	// KeepPinsUntil is when the leases that an earlier server gave out have all expired.
	KeepPinsUntil time.Time
	// LiveTerm is how long a staged snapshot can be read after its last load. Zero means DefaultLiveTerm.
	LiveTerm time.Duration
	// OnRound, if set, hears how each round ended.
	OnRound func(table catalog.Name, result api.TierResult, took time.Duration, err error)
	// AfterStep lets a test act between a round's steps.
	AfterStep func(snapshot.Step) error
}

// LockTable calls Lock, if that is set.
func (c Config) LockTable(ctx context.Context, name catalog.Name) (io.Closer, error) {
	if c.Lock == nil {
		return io.NopCloser(nil), nil
	}
	return c.Lock(ctx, name)
}

// Limits sizes buffers and files. Zero means the default.
type Limits struct {
	// MemoryBytes is the budget of the process, of which the caches and buffers here take about half.
	MemoryBytes                                         int
	SegmentBytes, SortBytes, SpoolBytes, LoadBatchBytes int
	// TreeBytes is the memory in which each bucket keeps its newest keys. By default a table's buckets share a part of the budget.
	TreeBytes int
}

// DefaultMemoryBytes is the budget if none is given.
const DefaultMemoryBytes = 2 << 30

func (l Limits) withDefaults() Limits {
	memory := cmp.Or(l.MemoryBytes, DefaultMemoryBytes)
	return Limits{
		MemoryBytes:    memory,
		SegmentBytes:   cmp.Or(l.SegmentBytes, changelog.DefaultSegmentBytes),
		SortBytes:      cmp.Or(l.SortBytes, min(memory/128*5, 512<<20)),
		SpoolBytes:     cmp.Or(l.SpoolBytes, min(memory/32, 64<<20)),
		LoadBatchBytes: cmp.Or(l.LoadBatchBytes, min(memory/128, 16<<20)),
		TreeBytes:      l.TreeBytes,
	}
}

// treeBytes is the default of TreeBytes.
func (l Limits) treeBytes(buckets int) int64 {
	const smallest, largest = 1 << 20, 256 << 20
	return int64(min(max(l.MemoryBytes/64/buckets, smallest), largest))
}

// DefaultLiveTerm is long, because no engine can renew its lease on a staged snapshot.
const DefaultLiveTerm = time.Hour
