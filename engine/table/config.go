package table

import (
	"cmp"
	"context"
	"io"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/snapshot"
	"github.com/tarn-db/tarn/tablet/changelog"
)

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
	// TempDir takes inputs too large for memory.
	TempDir string
	Limits  Limits
	// Catalog keeps new tables, if it has a URL. Its secrets also serve the tables that remember it.
	Catalog api.Catalog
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

// DefaultLiveTerm is long, because no engine can renew its lease on a staged snapshot.
const DefaultLiveTerm = time.Hour
