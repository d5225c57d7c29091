package engine

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tarn-db/tarn/cluster/membership"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/base/singleflight"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/storage/extsort"
	"github.com/tarn-db/tarn/internal/storage/localdb"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/snapshot"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/checkpoint"
	"github.com/tarn-db/tarn/tablet/kv"
	"github.com/tarn-db/tarn/tablet/runs"
)

// Table is an open table. It is safe for concurrent use.
type Table struct {
	engine *Engine
	lock   io.Closer
	format lake.Format
	lake   lake.Table
	// store has the lake table's files, wherever its catalog has put them, and Tarn's own.
	store   store.Store
	rounds  *snapshot.Table
	tablets []lazyTablet
	loads   loadRegistry
	// live holds the snapshots that the table has staged for other engines.
	live atomic.Pointer[snapshot.Stager]

	// In a cluster, placed is the registry's last answer, and office this node's last.
	placed     atomic.Pointer[membership.Table]
	refreshing singleflight.Group[nothing]
	office     atomic.Pointer[office]
	stamps     stamps
	// claimed, guarded by electing, is the last epoch that this node stored.
	electing *semaphore.Weighted
	claimed  uint64

	// checked is set once the lake table has been found to be this table's, in this place.
	checked atomic.Bool
	// settled is set while the stored definition is known to be version, durably. After saveFailed a later one may be stored.
	settled, saveFailed       atomic.Bool
	lastRound, lastCompaction atomic.Pointer[lastRound]
	chores                    atomic.Pointer[chores]
	maintaining               sync.Mutex
	// collecting lets one gc or checkpoint run at a time.
	collecting sync.Mutex
	// tidy is the readable snapshot and version in which no compaction was last found due.
	tidy atomic.Pointer[tidy]
	// tiering is read-locked by each round, so that a pause can wait for them.
	tiering sync.RWMutex

	version atomic.Pointer[catalog.Version]
	// steady is read-locked while a call relies on version knowing the schema of every stored row.
	// In a cluster another node may change the version all the same. Only serving, which a tablet's writes and lookups read-lock, stops that.
	steady, serving sync.RWMutex
	// headSeen is when the lake was last found to need no round.
	headSeen atomic.Pointer[headSeen]

	// life ends when the table starts to close. callsMu orders that with calls.Add.
	life    context.Context
	end     context.CancelCauseFunc
	callsMu sync.Mutex
	calls   sync.WaitGroup
}

// lazyTablet opens on first use, so that a lookup pays for one bucket only.
type lazyTablet struct {
	mu     sync.Mutex
	tablet *tablet.Tablet
	// held takes the place of tablet in a cluster.
	held *holding
	// heldElsewhere is the id of the holding from which another node last replied.
	heldElsewhere atomic.Uint64
}

// newTable returns a table that has yet to be given its coordinator.
func (w *Engine) newTable(ctx context.Context, d *catalog.Definition, lock io.Closer) (*Table, snapshot.Config, error) {
	format, err := w.format(d)
	if err != nil {
		return nil, snapshot.Config{}, err
	}
	v, err := catalog.NewVersion(d, format.Bucketer)
	if err != nil {
		return nil, snapshot.Config{}, err
	}
	if err := w.checkNewestSchema(ctx, d); err != nil {
		return nil, snapshot.Config{}, err
	}
	t := &Table{engine: w, lock: lock, format: format, lake: format.Open(d.Layout()), tablets: make([]lazyTablet, d.Buckets)}
	t.store = w.storeOf(format)
	t.version.Store(v)
	t.electing = semaphore.NewWeighted(1)
	t.loads = loadRegistry{store: w.logs, dir: path.Join(w.logsDir(d), "loads"), random: w.config.Env.Uint64, claims: map[string]claim{}}
	t.life, t.end = context.WithCancelCause(context.Background())
	return t, snapshot.Config{
		Layout: d.Layout(), Lake: t.lake, Store: t.store, Dir: catalog.Dir(d.Name()), Env: w.config.Env,
		Settings: t.roundSettings, TempDir: w.config.TempDir,
		KeepPinsUntil: w.config.KeepPinsUntil, AfterStep: w.config.AfterStep,
	}, nil
}

func (w *Engine) openTable(ctx context.Context, d *catalog.Definition, lock io.Closer) (*Table, error) {
	if d.Recovering {
		return nil, errs.Corruptf("table %s is being recovered. If that was interrupted, run tarn recover again", d.Name())
	}
	t, config, err := w.newTable(ctx, d, lock)
	if err != nil {
		return nil, err
	}
	if t.clustered() {
		t.rounds = snapshot.Follow(config)
		return t, nil
	}
	// No earlier server can have leased anything of a table that has never been written.
	if _, err := w.config.FS.Stat(w.localDir("changelog", d)); errors.Is(err, fs.ErrNotExist) {
		config.KeepPinsUntil = time.Time{}
	}
	if t.rounds, err = snapshot.Open(ctx, config); err == nil && t.rounds.Leases.Readable().ID == ids.NoSnapshot {
		err = t.ensureLake(ctx)
	}
	if err != nil {
		return nil, err
	}
	if d.Truncating {
		if _, err := t.finishTruncate(ctx); err != nil {
			return nil, errors.Join(err, t.close())
		}
	}
	return t, nil
}

// Definition returns the table's newest definition.
func (t *Table) Definition() *catalog.Definition { return t.version.Load().Definition }

func (t *Table) roundSettings() snapshot.Settings {
	v := t.version.Load()
	o, unfinished := v.Options, sync.OnceValues(t.loads.unfinished)
	return snapshot.Settings{
		Codec: v.Codec, RowGroupRows: int(o.RowGroupRows), Zstd: o.Zstd, SortBytes: t.engine.config.Limits.SortBytes,
		Lake: v.LakeOptions(), Backfill: o.BackfillDefaults, BucketOf: v.BucketOf, TombstoneRetention: o.TombstoneRetention,
		Compaction: snapshot.CompactionPolicy{
			TargetBytes: o.CompactionTargetBytes, DeletedShare: o.CompactionDeletedShare,
			MinFiles: int(o.CompactionMinFiles), Parallelism: int(min(o.CompactionParallelism, mostCompactors)),
		},
		Forgets: func(writer string, last kv.LastWrite) bool {
			if isLoadWriter(writer) {
				resumable, err := unfinished()
				return err == nil && !resumable[writer]
			}
			return strings.HasPrefix(writer, api.LentWriterPrefix) && t.engine.config.Env.Now().Sub(last.Time) > lentWriterRetention
		},
	}
}

const (
	mostCompactors      = 64
	lentWriterRetention = 24 * time.Hour
)

func (t *Table) checkpoints(bucket int) checkpoint.Shelf {
	return checkpoint.Shelf{Store: t.engine.store, Dir: path.Join(catalog.Dir(t.Definition().Name()), "checkpoints", strconv.Itoa(bucket))}
}

func (t *Table) tabletConfig(bucket int) tablet.Config {
	w, d, number := t.engine, t.Definition(), strconv.Itoa(bucket)
	fsys, memory := w.config.FS, w.config.Limits.treeBytes(d.Buckets)
	return tablet.Config{
		Local:        localdb.Config{FS: fsys, Cache: w.cache, MemtableBytes: uint64(memory / 4)},
		Tree:         runs.Config{FS: fsys, Cache: w.sections, Recent: w.recent, MemoryBytes: memory},
		Rows:         w.recent,
		LogDir:       fsys.PathJoin(w.localDir("changelog", d), number),
		StateDir:     fsys.PathJoin(w.localDir("state", d), number),
		SegmentBytes: int64(w.config.Limits.SegmentBytes),
		Shelf:        t.rounds.Storage.SSTs(), Checkpoints: t.checkpoints(bucket), Env: w.config.Env,
		Sort:               extsort.Config{TempDir: w.config.TempDir, MemoryBytes: w.config.Limits.SortBytes},
		Codec:              func() *row.Codec { return t.version.Load().Codec },
		TombstoneRetention: func() time.Duration { return t.version.Load().Options.TombstoneRetention },
		Seed:               func() tablet.Seed { return t.rounds.Leases.Seed(bucket) },
		Tiered:             t.rounds.Leases.Readable().Bases[bucket].Tiered,
	}
}

// tablet returns a tablet on one machine.
func (t *Table) tablet(ctx context.Context, bucket int) (*tablet.Tablet, error) {
	return t.openTablet(ctx, bucket, false)
}

// openTablet fails on a damaged KV if strict, and else rebuilds it.
func (t *Table) openTablet(ctx context.Context, bucket int, strict bool) (_ *tablet.Tablet, err error) {
	if err := t.Definition().CheckBucket(bucket); err != nil {
		return nil, err
	}
	lazy := &t.tablets[bucket]
	lazy.mu.Lock()
	defer lazy.mu.Unlock()
	if lazy.tablet == nil {
		config := t.tabletConfig(bucket)
		config.Strict = strict
		lazy.tablet, err = tablet.Open(ctx, config)
	}
	return lazy.tablet, err
}

// enter starts a short call, which close waits for.
func (t *Table) enter() (leave func(), err error) {
	t.callsMu.Lock()
	defer t.callsMu.Unlock()
	if t.life.Err() != nil {
		return nil, errClosed
	}
	t.calls.Add(1)
	return t.calls.Done, nil
}

// enterSteady starts a short call during which the table's version cannot change.
func (t *Table) enterSteady() (leave func(), err error) {
	done, err := t.enter()
	if err != nil {
		return nil, err
	}
	t.steady.RLock()
	return func() {
		t.steady.RUnlock()
		done()
	}, nil
}

// enterLong starts a call that close also cancels.
func (t *Table) enterLong(ctx context.Context) (_ context.Context, leave func(), err error) {
	done, err := t.enter()
	if err != nil {
		return nil, nil, err
	}
	ctx, left := until(ctx, t.life)
	return ctx, func() {
		left()
		done()
	}, nil
}

// stop refuses new calls and cancels long ones.
func (t *Table) stop() {
	t.callsMu.Lock()
	defer t.callsMu.Unlock()
	t.end(errClosed)
}

// close ends all calls and closes the tablets. The lock is still held.
func (t *Table) close() (err error) {
	t.stop()
	t.calls.Wait()
	t.engine.tails.forget(t)
	for i := range t.tablets {
		if open := t.tablets[i].tablet; open != nil {
			err = errors.Join(err, open.Close())
		}
	}
	if err == nil {
		err = t.loads.finishWaiting()
	}
	return err
}
