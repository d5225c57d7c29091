// Package warehouse holds the open tables of one process, and wires each one's
// tablets, rounds and reads together.
package warehouse

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"path"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sync/semaphore"

	"github.com/tarn-db/tarn/internal/catalog"
	"github.com/tarn-db/tarn/internal/changelog"
	"github.com/tarn-db/tarn/internal/disk"
	"github.com/tarn-db/tarn/internal/env"
	"github.com/tarn-db/tarn/internal/errs"
	"github.com/tarn-db/tarn/internal/recent"
	"github.com/tarn-db/tarn/internal/runs"
	"github.com/tarn-db/tarn/internal/store"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/iceberg"
	"github.com/tarn-db/tarn/lake/paimon"
	"github.com/tarn-db/tarn/snapshot"
)

// Config says where a warehouse lives. Only FS, Dir and Env are required.
type Config struct {
	FS vfs.FS
	// Dir is absolute, and holds lake/, changelog/ and state/.
	Dir string
	Env env.Env
	// Lake holds the tables. Nil means Dir/lake.
	Lake store.Store
	// EngineSettings are the Iceberg properties by which other engines reach Lake.
	EngineSettings map[string]string
	// Cluster is nil if the changelogs lie in Dir.
	Cluster *Cluster
	// Lock keeps other processes off a table until the result is closed.
	Lock func(ctx context.Context, name catalog.Name) (io.Closer, error)
	// TempDir takes inputs too large for memory.
	TempDir string
	Limits  Limits
	// Catalog keeps new tables, if it has a URL. Its secrets also serve the tables that remember it.
	Catalog lake.Catalog
	// KeepPinsUntil is when the leases that an earlier server gave out have all expired.
	KeepPinsUntil time.Time
	// LiveTerm is how long a staged snapshot can be read after its last load. Zero means DefaultLiveTerm.
	LiveTerm time.Duration
	// FinishLoadsAtClose keeps a load resumable until its table has closed.
	FinishLoadsAtClose bool
	// OnRound, if set, hears how each round ended.
	OnRound func(table catalog.Name, result snapshot.Result, took time.Duration, err error)
	// AfterStep lets a test act between a round's steps.
	AfterStep func(snapshot.Step) error
}

// Limits sizes buffers and files. Zero means the default.
type Limits struct {
	// MemoryBytes is the budget of the process, of which the caches and buffers here take about half.
	MemoryBytes                                                         int
	SegmentBytes, SortBytes, SpoolBytes, LoadBatchBytes, LoadRoundBytes int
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
		LoadRoundBytes: cmp.Or(l.LoadRoundBytes, 128<<20),
	}
}

// treeBytes is the memory in which each of a table's buckets keeps its newest keys.
func (l Limits) treeBytes(buckets int) int64 {
	const smallest, largest = 1 << 20, 256 << 20
	return int64(min(max(l.MemoryBytes/64/buckets, smallest), largest))
}

// Warehouse is safe for concurrent use.
type Warehouse struct {
	config Config
	store  *store.Counted
	// logs holds the changelogs in a cluster, and always the notes beside them.
	logs    *store.Counted
	catalog catalog.Catalog
	formats map[string]lake.Format
	// cache serves the indexes, sections the KVs, and recent single lookups.
	cache    *pebble.Cache
	sections *runs.Cache
	recent   *recent.Cache
	tails    *tailCache
	// staging is the memory that all tables stage snapshots in.
	staging *semaphore.Weighted
	// These bound the tablets that a node opens, and writes files for, at once.
	takingOver, writingCuts *semaphore.Weighted
	// superseded is set once a node that was to be alone has been fenced.
	superseded atomic.Bool

	mu     sync.Mutex
	slots  map[catalog.Name]*slot
	closed bool
}

// slot is a table's name. Whoever holds turn may open, create or drop the table.
type slot struct {
	turn  chan struct{}
	table *Table
	// users, guarded by the warehouse's mu, counts the calls that hold or await turn.
	users int
}

// Open touches no file: a table's folders are made when it is created.
func Open(config Config) *Warehouse {
	config.Limits = config.Limits.withDefaults()
	if config.Lake == nil {
		config.Lake = store.NewFolder(config.FS, config.FS.PathJoin(config.Dir, "lake"), config.Env)
	}
	lakeStore := store.Count(config.Lake)
	var logs store.Store = store.NewFolder(config.FS, config.FS.PathJoin(config.Dir, "changelog"), config.Env)
	if config.Cluster != nil {
		logs = config.Cluster.Changelog
	}
	const tabletsAtOnce = 2
	return &Warehouse{
		takingOver: semaphore.NewWeighted(tabletsAtOnce), writingCuts: semaphore.NewWeighted(tabletsAtOnce),
		config: config, store: lakeStore, logs: store.Count(logs), catalog: catalog.Catalog{Store: lakeStore},
		formats: Formats(guardedStore{lakeStore}, config.Env), staging: semaphore.NewWeighted(int64(config.Limits.SortBytes)),
		cache: pebble.NewCache(int64(config.Limits.MemoryBytes / 32)), sections: runs.NewCache(config.Limits.MemoryBytes / 12),
		recent: recent.New(config.Limits.MemoryBytes / 32), tails: newTailCache(int64(config.Limits.MemoryBytes / 16)),
		slots: map[catalog.Name]*slot{},
	}
}

// Formats returns the lake formats by name.
func Formats(s store.Store, e env.Env) map[string]lake.Format {
	return map[string]lake.Format{"iceberg": iceberg.New(s, e), "paimon": paimon.New(s, e)}
}

var errClosed = errs.Newf(errs.ErrClosed, "the table has been closed")

// withSlot runs do while no other call can open, create or drop the named table.
func (w *Warehouse) withSlot(ctx context.Context, text string, do func(catalog.Name, *slot) error) error {
	name, err := catalog.ParseName(text)
	if err != nil {
		return err
	}
	w.mu.Lock()
	s := w.slots[name]
	if s == nil {
		s = &slot{turn: make(chan struct{}, 1)}
		w.slots[name] = s
	}
	s.users++
	w.mu.Unlock()
	defer func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if s.users--; s.users == 0 && s.table == nil {
			delete(w.slots, name)
		}
	}()
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	w.mu.Lock()
	closed := w.closed
	w.mu.Unlock()
	if closed {
		return errClosed
	}
	return do(name, s)
}

// Close closes every table. Reads that are still running fail.
func (w *Warehouse) Close() (err error) {
	w.mu.Lock()
	already, slots := w.closed, maps.Clone(w.slots)
	w.closed = true
	w.mu.Unlock()
	if already {
		return nil
	}
	for _, s := range slots {
		s.turn <- struct{}{}
		if s.table != nil {
			err = errors.Join(err, s.table.close(), s.table.lock.Close())
		}
		<-s.turn
	}
	w.cache.Unref()
	return err
}

// LakeRoot returns where the lake lies.
func (w *Warehouse) LakeRoot() string { return w.store.Location("") }

// LakeRequests counts what has been asked of the lake's store.
func (w *Warehouse) LakeRequests() store.Counts { return w.store.Counts() }

// ChangelogRequests counts what has been asked of the changelogs' store.
func (w *Warehouse) ChangelogRequests() store.Counts { return w.logs.Counts() }

// List returns the tables' names.
func (w *Warehouse) List(ctx context.Context) ([]catalog.Name, error) { return w.catalog.List(ctx) }

// Describe returns a table's definition without waiting for its lock.
func (w *Warehouse) Describe(ctx context.Context, text string) (*catalog.Definition, error) {
	name, err := catalog.ParseName(text)
	if err != nil {
		return nil, err
	}
	if open := w.opened(name); open != nil && !open.clustered() {
		return open.Definition(), nil
	}
	return w.catalog.Load(ctx, name)
}

// opened returns the table if it is open and nobody is opening or dropping it.
func (w *Warehouse) opened(name catalog.Name) *Table {
	w.mu.Lock()
	defer w.mu.Unlock()
	if s := w.slots[name]; s != nil && !w.closed && s.users == 0 {
		return s.table
	}
	return nil
}

// Table opens a table, waiting for any other process that holds it, and holds it until Close.
func (w *Warehouse) Table(ctx context.Context, text string) (*Table, error) {
	t, err := w.freshTable(ctx, text)
	if wanted, _ := ctx.Value(uuidKey{}).(string); err == nil && wanted != "" && wanted != t.Definition().UUID {
		return nil, errs.Newf(errs.ErrNotFound, "table %s was dropped, and another has its name now", t.Definition().Name())
	}
	return t, err
}

func (w *Warehouse) table(ctx context.Context, text string) (t *Table, err error) {
	if name, err := catalog.ParseName(text); err == nil {
		if t = w.opened(name); t != nil {
			return t, nil
		}
	}
	err = w.withSlot(ctx, text, func(name catalog.Name, s *slot) error {
		err := w.fill(ctx, name, s)
		t = s.table
		return err
	})
	return t, err
}

func (w *Warehouse) fill(ctx context.Context, name catalog.Name, s *slot) error {
	if s.table != nil {
		return nil
	}
	// Looking first means that a mistyped name or folder leaves no lock file behind.
	if _, err := w.catalog.Load(ctx, name); err != nil {
		return err
	}
	return w.fillLocked(ctx, name, s, func() (*catalog.Definition, error) { return w.loadFollowingCatalog(ctx, name) })
}

// fillLocked takes the table's lock, and opens the definition that find then gives.
func (w *Warehouse) fillLocked(ctx context.Context, name catalog.Name, s *slot, find func() (*catalog.Definition, error)) error {
	lock, err := w.lock(ctx, name)
	if err != nil {
		return err
	}
	definition, err := find()
	var t *Table
	if err == nil {
		t, err = w.openTable(ctx, definition, lock)
	}
	if err != nil {
		return errors.Join(err, lock.Close())
	}
	if !t.clustered() {
		if err := t.openLive(ctx, w.config.KeepPinsUntil); err != nil {
			return errors.Join(err, t.close(), lock.Close())
		}
	}
	s.table = t
	return nil
}

// Create makes a table and opens it.
func (w *Warehouse) Create(ctx context.Context, text string, spec catalog.Spec) (*Table, error) {
	if w.config.Cluster == nil {
		return w.create(ctx, text, spec)
	}
	_, _ = w.Table(ctx, text) // That closes a table of this name that another node has dropped.
	t, err := w.create(ctx, text, spec)
	if err == nil && t.refresh(ctx) == nil {
		_, _ = t.AwaitCoordinator(ctx) // That makes the lake table, now or when it is first used.
	}
	return t, err
}

func (w *Warehouse) create(ctx context.Context, text string, spec catalog.Spec) (t *Table, err error) {
	err = w.withSlot(ctx, text, func(name catalog.Name, s *slot) error {
		definition, err := catalog.Define(name, w.config.Env.UUID().String(), spec)
		if err != nil {
			return err
		}
		save := w.save
		if definition.Catalog = w.givenCatalog(); definition.Catalog != nil {
			save = w.saveInCatalog
		}
		if err := w.check(definition); err != nil {
			return err
		}
		if s.table != nil {
			return existsError(name)
		}
		err = w.fillLocked(ctx, name, s, func() (*catalog.Definition, error) { return definition, save(ctx, definition) })
		t = s.table
		return err
	})
	return t, err
}

func existsError(name catalog.Name) error {
	return errs.Newf(errs.ErrExists, "table %s already exists", name)
}

func (w *Warehouse) format(d *catalog.Definition) (lake.Format, error) {
	format, known := w.formats[d.Format]
	if !known {
		return nil, errs.Invalidf("lake format %q is not supported. Use iceberg or paimon", d.Format)
	} else if d.Catalog != nil {
		return w.inCatalog(d)
	}
	return format, nil
}

func (w *Warehouse) check(d *catalog.Definition) error {
	format, err := w.format(d)
	if err != nil {
		return err
	}
	return format.Check(d.Layout(), d.Schema())
}

// lakeDir needs a definition whose format this build has.
func (w *Warehouse) lakeDir(d *catalog.Definition) string { return w.formats[d.Format].Dir(d.Layout()) }

// save stores a new table's definition. Opening the table then makes its lake
// table, so a crash between the two mends itself.
func (w *Warehouse) save(ctx context.Context, d *catalog.Definition) error {
	old, err := w.catalog.Newest(ctx, d.Name())
	switch {
	case err != nil:
		return err
	case old != nil && !old.Dropped:
		return existsError(d.Name())
	case old != nil:
		if err := w.removeFiles(ctx, old); err != nil {
			return err
		}
	}
	if empty, err := store.IsEmpty(ctx, w.store, w.lakeDir(d)); err != nil {
		return err
	} else if !empty {
		return errs.Newf(errs.ErrExists, "%s holds files that are not Tarn's. Move them, or pick another name", w.store.Location(w.lakeDir(d)))
	}
	return w.catalog.Save(ctx, d)
}

// Drop removes a table and all its files.
func (w *Warehouse) Drop(ctx context.Context, text string) error {
	return w.withSlot(ctx, text, func(name catalog.Name, s *slot) error {
		if err := w.fill(ctx, name, s); err != nil {
			return w.finishDrop(ctx, name, err)
		}
		t := s.table
		if err := w.unregister(ctx, t.Definition()); err != nil {
			return err
		}
		if t.clustered() {
			return w.dropInCluster(ctx, s)
		}
		s.table = nil
		_ = t.close() // What it failed to flush is about to be removed.
		return errors.Join(w.discard(ctx, t.Definition()), t.lock.Close())
	})
}

// dropInCluster marks the table as dropped before it closes it, so that the other nodes stop first.
func (w *Warehouse) dropInCluster(ctx context.Context, s *slot) error {
	t := s.table
	err := t.Alter(ctx, func(d *catalog.Definition) error {
		d.Dropped = true
		return nil
	})
	if !t.Definition().Dropped {
		return err
	}
	s.table = nil
	_ = t.close() // It only has caches.
	return errors.Join(w.removeFiles(context.WithoutCancel(ctx), t.Definition()), t.lock.Close())
}

// discard marks a table that is not open as dropped, and removes its files.
func (w *Warehouse) discard(ctx context.Context, d *catalog.Definition) error {
	dropped := d.Next()
	dropped.Dropped = true
	if err := w.catalog.Save(ctx, dropped); err != nil {
		return err
	}
	return w.removeFiles(context.WithoutCancel(ctx), dropped)
}

// finishDrop removes what an interrupted drop left, or else returns why the table did not open.
func (w *Warehouse) finishDrop(ctx context.Context, name catalog.Name, unopened error) error {
	if old, _ := w.catalog.Newest(ctx, name); old == nil || !old.Dropped {
		return unopened
	}
	lock, err := w.lock(ctx, name)
	if err != nil {
		return err
	}
	old, err := w.catalog.Newest(ctx, name)
	if err == nil && old != nil && old.Dropped {
		err = w.removeFiles(ctx, old)
	}
	return errors.Join(err, lock.Close())
}

func (w *Warehouse) lock(ctx context.Context, name catalog.Name) (io.Closer, error) {
	if w.config.Lock == nil {
		return io.NopCloser(nil), nil
	}
	return w.config.Lock(ctx, name)
}

func (w *Warehouse) removeFiles(ctx context.Context, d *catalog.Definition) error {
	if _, err := w.format(d); err != nil {
		return err
	}
	err := errors.Join(
		w.store.DeleteAll(ctx, w.lakeDir(d)),
		w.logs.DeleteAll(ctx, w.logsDir(d)),
		disk.RemoveAll(w.config.FS, w.localDir("state", d)),
	)
	if err != nil {
		return err
	}
	if err := w.catalog.Remove(ctx, d); err != nil {
		return err
	}
	return w.unplace(ctx, d.Name(), d.UUID)
}

// logsDir is a table's folder in logs.
func (w *Warehouse) logsDir(d *catalog.Definition) string {
	dir := path.Join(d.Namespace, d.Table+"."+d.UUID)
	if c := w.config.Cluster; c != nil {
		return path.Join(c.ID, dir)
	}
	return dir
}

// localDir has the table's UUID in it, so that a new table never meets an old one's files.
func (w *Warehouse) localDir(area string, d *catalog.Definition) string {
	return w.config.FS.PathJoin(w.config.Dir, area, d.Namespace, d.Table+"."+d.UUID)
}
