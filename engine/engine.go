// Package engine holds the open tables of one process, and wires each one's parts together.
// It and the packages under it are not a stable API.
package engine

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/engine/datadir"
	"github.com/tarn-db/tarn/engine/introspect"
	"github.com/tarn-db/tarn/engine/local"
	"github.com/tarn-db/tarn/engine/read"
	"github.com/tarn-db/tarn/engine/repair"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/engine/txn"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// Config says where an engine's tables lie, and Limits how much they may use.
type (
	Config = table.Config
	Limits = table.Limits
)

// FolderConfig returns the configuration for a real folder, once that has been given its lake.
func FolderConfig(f *datadir.Folder) Config {
	return Config{
		FS: vfs.Default, Dir: f.Dir, Env: env.System(), TempDir: filepath.Join(f.Dir, "tmp"),
		Lake: f.Lake, EngineSettings: f.EngineSettings, Lock: f.Lock, LockCommitLog: f.LockCommitLog,
	}
}

// Engine is safe for concurrent use.
type Engine struct {
	Shared *table.Shared
	host   Host
	tails  *read.TailCache

	mu    sync.Mutex
	slots map[catalog.Name]*slot
	// coordinators has one for each namespace that has been used.
	coordinators map[string]*txn.Coordinator
	closed       bool
}

// Host gives an engine's tables their tablets and their leadership. It is one machine, or a node of a cluster.
type Host interface {
	// Attach sets the fields Tablets, Leadership and Snapshot of a table that is being opened.
	Attach(ctx context.Context, t *Table) error
	// Remove calls removeFrom with the lake, as a dropped table's files may be deleted from it, and then forgets the table.
	Remove(ctx context.Context, d *catalog.Definition, lake store.Store, removeFrom func(store.Store) error) error
	RepairMethod() repair.Method
	// OpenCommitLog is commitlog.Config's Open.
	OpenCommitLog(life context.Context, shared *table.Shared, namespace string) (*changelog.Log, error)
}

type oneMachine struct{}

func (oneMachine) Attach(ctx context.Context, t *Table) error {
	return local.Open(ctx, t.Table, t)
}

func (oneMachine) Remove(_ context.Context, _ *catalog.Definition, lake store.Store, removeFrom func(store.Store) error) error {
	return removeFrom(lake)
}

func (oneMachine) RepairMethod() repair.Method { return repair.Offline{} }

func (oneMachine) OpenCommitLog(_ context.Context, shared *table.Shared, namespace string) (*changelog.Log, error) {
	return changelog.Open(shared.FS, shared.LocalCommitLog(namespace), changelog.DefaultSegmentBytes)
}

// Open returns an engine for one machine. It touches no file: a table's folders are made when it is created.
func Open(config Config) *Engine { return OpenOn(config, oneMachine{}) }

// OpenOn is Open for any host.
func OpenOn(config Config, host Host) *Engine {
	shared := table.NewShared(config)
	return &Engine{
		Shared: shared, host: host, tails: read.NewTailCache(int64(shared.Limits.MemoryBytes / 16)),
		slots: map[catalog.Name]*slot{}, coordinators: map[string]*txn.Coordinator{},
	}
}

// Close closes every table. Reads that are still running fail.
func (e *Engine) Close() (err error) {
	for _, log := range e.commitLogs() {
		log.Tidy()
	}
	e.mu.Lock()
	already, slots := e.closed, maps.Clone(e.slots)
	e.closed = true
	for _, s := range slots {
		s.users++ // Else the last call to leave the slot would read its table while that is being closed.
	}
	e.mu.Unlock()
	if already {
		return nil
	}
	for _, log := range e.commitLogs() {
		log.Close()
	}
	for _, s := range slots {
		s.turn <- struct{}{}
		err = errors.Join(err, s.empty())
		<-s.turn
	}
	e.Shared.Close()
	return err
}

// LakeRoot returns where the lake lies.
func (e *Engine) LakeRoot() string { return e.Shared.Store.Location("") }

// List returns the tables' names.
func (e *Engine) List(ctx context.Context) ([]catalog.Name, error) {
	return e.Shared.Definitions.List(ctx)
}

// Tables returns them as text.
func (e *Engine) Tables(ctx context.Context) (tables []string, _ error) {
	names, err := e.List(ctx)
	for _, name := range names {
		tables = append(tables, name.String())
	}
	return tables, err
}

// Describe says what a table is, without opening it.
func (e *Engine) Describe(ctx context.Context, name string) (api.Description, error) {
	d, err := e.Definition(ctx, name)
	if err != nil {
		return api.Description{}, err
	}
	return d.Describe(), nil
}

// Definition returns a table's definition without waiting for its lock.
func (e *Engine) Definition(ctx context.Context, text string) (*catalog.Definition, error) {
	name, err := catalog.ParseName(text)
	if err != nil {
		return nil, err
	}
	if open := e.opened(name); open != nil && open.Leadership.Confirm(ctx, table.NoEpoch) == nil {
		return open.Definition(), nil
	}
	d, err := e.Shared.Definitions.Load(ctx, name)
	if err != nil || d.Proposal == nil {
		return d, err
	}
	// Its columns depend on a transaction's outcome.
	outcome, err := e.coordinator(d.Namespace).Log.ProposalOutcome(ctx, d.UUID, d.Proposal.Attempt)
	if err == nil && outcome == tablet.Committed {
		d = d.Concluded(true)
	}
	return d, errs.Ignore(err, table.ErrUnreached)
}

// Reader opens the table T, or a system table such as T$files.
func (e *Engine) Reader(ctx context.Context, name string) (api.Reader, error) {
	return e.ReaderByUUID(ctx, name, "")
}

// ReaderByUUID is to Reader as TableByUUID is to Table.
func (e *Engine) ReaderByUUID(ctx context.Context, name, uuid string) (api.Reader, error) {
	name, kind, isSystem := strings.Cut(name, "$")
	systemTableOf, err := introspect.SystemTable(kind)
	if isSystem && err != nil {
		return nil, err
	}
	t, err := e.TableByUUID(ctx, name, uuid)
	if err != nil {
		return nil, err
	} else if isSystem {
		return systemTableOf(t.Inspector), nil
	}
	return t, nil
}
