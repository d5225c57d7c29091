// Package snapshot runs the rounds that move a table's changelog into the lake,
// and says which snapshot is readable. It is a part of the engine, not a stable API.
package snapshot

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/rowpos"
	"github.com/tarn-db/tarn/tablet/kv"
)

// Config is the table that a coordinator serves.
type Config struct {
	Layout catalog.Layout
	Lake   lake.Table
	Store  store.Store
	// Dir is the folder of Tarn's own files, outside the lake table's (R15).
	Dir    string
	Env    env.Env
	Tablet func(bucket int) Tablet
	// Cluster is nil on one machine.
	Cluster Cluster
	// Settings returns the table's newest. A round asks after its cut, so the
	// codec knows the schema of every row below the cut.
	Settings func() Settings
	// TempDir takes what a sort cannot keep in memory.
	TempDir string
	// KeepPinsUntil is when the leases that an earlier process gave out have all expired (R7).
	KeepPinsUntil time.Time
	// AfterStep, if set, runs between a round's steps. Its error ends the round there.
	AfterStep func(Step) error
}

// Settings is what may change from round to round.
type Settings struct {
	Codec        *row.Codec
	RowGroupRows int
	Zstd         bool
	Lake         catalog.LakeOptions
	// Backfill has a column's default written into the files that are older than the column.
	Backfill bool
	// SortBytes bounds the rows that are sorted at once, and so a new file's rows.
	SortBytes          int
	BucketOf           func(r []byte) int
	Compaction         CompactionPolicy
	TombstoneRetention time.Duration
	// Forgets reports whether a writer will never try a batch again.
	Forgets func(writer string, last kv.LastWrite) bool
}

// AheadOf reports whether the lake needs a commit to take on the settings, even with no new rows.
func (s Settings) AheadOf(head lake.Head) bool {
	return head.SchemaID != s.Codec.Schema.ID || head.FormatVersion < s.Lake.FormatVersion || head.Outdated
}

// Coordinator is safe for concurrent use.
type Coordinator struct {
	Config
	// turn lets one round or gc run at a time, and compacting one compaction.
	turn, compacting turn
	verdict          atomic.Pointer[verdict]
	// expiring is read-locked to lease a snapshot that a gc may be about to expire.
	expiring sync.RWMutex

	mu       sync.Mutex
	readable *Readable
	epoch    uint64
	leases   map[ids.SnapshotID]*lease
	// visited counts the reads of past snapshots, which need no changelog.
	visited map[ids.SnapshotID]int
	// inherited has the pins of an earlier process. It is nil until a head has been seen.
	inherited []ids.SnapshotID
	// opened is the snapshot that was readable at the start. It and inherited stay pinned until keepPinsUntil.
	opened        ids.SnapshotID
	keepPinsUntil time.Time
	waiting       *compaction
}

type lease struct {
	snapshot *Readable
	holders  int
}

// Open reads which snapshot is readable. It leaves an unfinished round to the next one.
func Open(ctx context.Context, config Config) (*Coordinator, error) {
	c := newCoordinator(config)
	published, err := c.loadPublished(ctx)
	if errors.Is(err, errs.ErrCorrupt) {
		return nil, fmt.Errorf("%w. Run tarn recover", err)
	} else if err != nil {
		return nil, err
	}
	c.start(published)
	return c, nil
}

func newCoordinator(config Config) *Coordinator {
	return &Coordinator{
		Config: config, turn: newTurn(), compacting: newTurn(), keepPinsUntil: config.KeepPinsUntil,
		leases: map[ids.SnapshotID]*lease{}, visited: map[ids.SnapshotID]int{},
	}
}

func (c *Coordinator) start(readable *Readable) {
	c.readable, c.epoch, c.opened = readable, readable.epoch+1, readable.ID
}

// Shelf returns where the table's RowPos SSTs lie.
func (c *Coordinator) Shelf() rowpos.Shelf {
	return rowpos.Shelf{Store: c.Store, Dir: path.Join(c.Dir, "rowpos")}
}

// RowIDs returns the RowId at each position of a snapshot's data file.
func (c *Coordinator) RowIDs(ctx context.Context, id ids.SnapshotID, path string) ([]ids.RowID, error) {
	snapshot, err := c.committed(ctx, id)
	if err != nil {
		return nil, err
	}
	return c.rowIDsOf(ctx, snapshot, path)
}

// Readable returns the published snapshot.
func (c *Coordinator) Readable() *Readable {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.readable
}

// Lease returns the published snapshot, which stays pinned until release is called, once.
func (c *Coordinator) Lease() (snapshot *Readable, release func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.readable, c.hold(c.readable)
}

// Retake pins a snapshot that was leased before a restart.
func (c *Coordinator) Retake(ctx context.Context, id ids.SnapshotID) (release func(), err error) {
	c.expiring.RLock()
	defer c.expiring.RUnlock()
	snapshot, err := c.Leased(ctx, id)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.hold(snapshot), nil
}

// LeaseRetained keeps any snapshot of the lake table for a lake-only read. It is ErrNotFound if the table lacks it.
func (c *Coordinator) LeaseRetained(ctx context.Context, id ids.SnapshotID) (release func(), err error) {
	c.expiring.RLock()
	defer c.expiring.RUnlock()
	retained, err := c.Lake.Snapshots(ctx)
	if err != nil {
		return nil, err
	} else if !slices.ContainsFunc(retained, func(s lake.Snapshot) bool { return s.ID == id }) {
		return nil, errs.Newf(errs.ErrNotFound, "the table has no snapshot %d", id)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.visited[id]++
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.visited[id]--; c.visited[id] == 0 {
			delete(c.visited, id)
		}
	}, nil
}

// hold needs mu.
func (c *Coordinator) hold(snapshot *Readable) (release func()) {
	held := c.leases[snapshot.ID]
	if held == nil {
		held = &lease{snapshot: snapshot}
		c.leases[snapshot.ID] = held
	}
	held.holders++
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if held.holders--; held.holders == 0 {
			delete(c.leases, snapshot.ID)
		}
	}
}

// Leased returns a snapshot that a reader was given, perhaps before a switch or a restart (R7).
func (c *Coordinator) Leased(ctx context.Context, id ids.SnapshotID) (*Readable, error) {
	snapshot, err := c.committed(ctx, id)
	if err == nil && snapshot.manifest.Round > c.Readable().manifest.Round {
		return nil, errs.Newf(errs.ErrRetry, "snapshot %d is not readable yet. Start the read again", id)
	}
	return snapshot, err
}

// committed returns any retained snapshot of Tarn's.
func (c *Coordinator) committed(ctx context.Context, id ids.SnapshotID) (*Readable, error) {
	c.mu.Lock()
	published, held := c.readable, c.leases[id]
	c.mu.Unlock()
	switch {
	case id == published.ID:
		return published, nil
	case held != nil:
		return held.snapshot, nil
	case id == ids.NoSnapshot:
		return c.empty(), nil
	}
	retained, err := c.Lake.Snapshots(ctx)
	if err != nil {
		return nil, err
	}
	for _, s := range retained {
		if s.ID == id && s.Properties[ManifestProperty] != "" {
			return c.loadCommitted(ctx, s)
		}
	}
	return nil, errs.Newf(errs.ErrRetry, "the table has no snapshot %d of Tarn's. Start again from the readable one", id)
}

func (c *Coordinator) empty() *Readable {
	return newReadable(pointer{}, manifest{Tablets: make([]tabletManifest, c.Layout.Buckets)})
}

// pins lists the snapshots that readers may be using.
func (c *Coordinator) pins(head lake.Head) []ids.SnapshotID {
	pins := c.leasedIDs(head)
	c.mu.Lock()
	defer c.mu.Unlock()
	pins = slices.AppendSeq(pins, maps.Keys(c.visited))
	slices.Sort(pins)
	return slices.DeleteFunc(slices.Compact(pins), func(id ids.SnapshotID) bool { return id == ids.NoSnapshot })
}

// leasedIDs lists the snapshots that may be read together with the changelog.
func (c *Coordinator) leasedIDs(head lake.Head) []ids.SnapshotID {
	c.mu.Lock()
	defer c.mu.Unlock()
	pins := append(slices.Collect(maps.Keys(c.leases)), c.readable.ID)
	if c.inherited == nil {
		c.inherited = append(slices.Clone(head.Pins), c.opened)
	}
	if c.Env.Now().Before(c.keepPinsUntil) {
		pins = append(pins, c.inherited...)
	}
	return pins
}
