// Package engine holds the open tables of one process, and wires each one's
// tablets, rounds and reads together.
package engine

import (
	"context"
	"errors"
	"io"
	"maps"
	"path"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"golang.org/x/sync/semaphore"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/cache"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/singleflight"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/formats"
	"github.com/tarn-db/tarn/tablet/runs"
)

// Engine is safe for concurrent use.
type Engine struct {
	config Config
	store  *store.Counted
	// logs holds the changelogs in a cluster, and always the notes beside them.
	logs    *store.Counted
	catalog catalog.Catalog
	formats map[string]lake.Format
	// cache serves the indexes, sections the KVs, and recent single lookups.
	cache    *pebble.Cache
	sections *runs.Cache
	recent   *cache.Cache
	tails    *tailCache
	// staging is the memory that all tables stage snapshots in.
	staging *semaphore.Weighted
	// These bound the tablets that a node opens, and writes files for, at once.
	takingOver, writingCuts *semaphore.Weighted
	// superseded is set once a node that was to be alone has noticed another.
	superseded  atomic.Bool
	newestStart singleflight.Group[start]

	mu     sync.Mutex
	slots  map[catalog.Name]*slot
	closed bool
}

// slot is a table's name. Whoever holds turn may open, create or drop the table.
type slot struct {
	turn  chan struct{}
	table *Table
	// users, guarded by the engine's mu, counts the calls that hold or await turn.
	users int
}

// Open touches no file: a table's folders are made when it is created.
func Open(config Config) *Engine {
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
	return &Engine{
		takingOver: semaphore.NewWeighted(tabletsAtOnce), writingCuts: semaphore.NewWeighted(tabletsAtOnce),
		config: config, store: lakeStore, logs: store.Count(logs), catalog: catalog.Catalog{Store: lakeStore},
		formats: formats.All(lakeStore, config.Env), staging: semaphore.NewWeighted(int64(config.Limits.SortBytes)),
		cache: pebble.NewCache(int64(config.Limits.MemoryBytes / 32)), sections: runs.NewCache(config.Limits.MemoryBytes / 12),
		recent: cache.New(config.Limits.MemoryBytes / 32), tails: newTailCache(int64(config.Limits.MemoryBytes / 16)),
		slots: map[catalog.Name]*slot{},
	}
}

var errClosed = errs.Newf(errs.ErrClosed, "the table has been closed")

// withSlot runs do while no other call can open, create or drop the named table.
func (w *Engine) withSlot(ctx context.Context, text string, do func(catalog.Name, *slot) error) error {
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
func (w *Engine) Close() (err error) {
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
func (w *Engine) LakeRoot() string { return w.store.Location("") }

// LakeRequests counts what has been asked of the lake's store.
func (w *Engine) LakeRequests() store.Counts { return w.store.Counts() }

// ChangelogRequests counts what has been asked of the changelogs' store.
func (w *Engine) ChangelogRequests() store.Counts { return w.logs.Counts() }

// List returns the tables' names.
func (w *Engine) List(ctx context.Context) ([]catalog.Name, error) { return w.catalog.List(ctx) }

// Describe says what a table is, without opening it.
func (w *Engine) Describe(ctx context.Context, name string) (api.Description, error) {
	d, err := w.Definition(ctx, name)
	if err != nil {
		return api.Description{}, err
	}
	return d.Describe(), nil
}

// Definition returns a table's definition without waiting for its lock.
func (w *Engine) Definition(ctx context.Context, text string) (*catalog.Definition, error) {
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
func (w *Engine) opened(name catalog.Name) *Table {
	w.mu.Lock()
	defer w.mu.Unlock()
	if s := w.slots[name]; s != nil && !w.closed && s.users == 0 {
		return s.table
	}
	return nil
}

// Table opens a table, waiting for any other process that holds it, and holds it until Close.
func (w *Engine) Table(ctx context.Context, text string) (*Table, error) {
	return w.freshTable(ctx, text)
}

// TableByUUID is Table, but refuses a table that has another UUID, unless uuid is empty.
func (w *Engine) TableByUUID(ctx context.Context, text, uuid string) (*Table, error) {
	t, err := w.freshTable(ctx, text)
	if err == nil && uuid != "" && uuid != t.Definition().UUID {
		return nil, errs.Newf(errs.ErrNotFound, "table %s was dropped, and another has its name now", t.Definition().Name())
	}
	return t, err
}

func (w *Engine) table(ctx context.Context, text string) (t *Table, err error) {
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

func (w *Engine) fill(ctx context.Context, name catalog.Name, s *slot) error {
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
func (w *Engine) fillLocked(ctx context.Context, name catalog.Name, s *slot, find func() (*catalog.Definition, error)) error {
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

func (w *Engine) format(d *catalog.Definition) (lake.Format, error) {
	format, known := w.formats[d.Format]
	if !known {
		return nil, errs.Invalidf("lake format %q is not supported. Use iceberg or paimon", d.Format)
	} else if d.Catalog != nil {
		return w.inCatalog(d)
	}
	return format, nil
}

// lakeDir needs a definition whose format this build has.
func (w *Engine) lakeDir(d *catalog.Definition) string { return w.formats[d.Format].Dir(d.Layout()) }

func (w *Engine) lock(ctx context.Context, name catalog.Name) (io.Closer, error) {
	if w.config.Lock == nil {
		return io.NopCloser(nil), nil
	}
	return w.config.Lock(ctx, name)
}

// logsDir is a table's folder in logs.
func (w *Engine) logsDir(d *catalog.Definition) string {
	dir := path.Join(d.Namespace, d.Table+"."+d.UUID)
	if c := w.config.Cluster; c != nil {
		return path.Join(c.ID, dir)
	}
	return dir
}

// localDir has the table's UUID in it, so that a new table never meets an old one's files.
func (w *Engine) localDir(area string, d *catalog.Definition) string {
	return w.config.FS.PathJoin(w.config.Dir, area, d.Namespace, d.Table+"."+d.UUID)
}
