// Package snapshot runs the rounds that move a table's changelog into the lake,
// and says which snapshot is readable. It is a part of the engine, not a stable API.
package snapshot

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/tarn-db/tarn/dv"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/merge"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/changelog"
	"github.com/tarn-db/tarn/tablet/kv"
)

// Config describes a table.
type Config struct {
	Layout catalog.Layout
	Lake   lake.Table
	Store  store.Store
	// Dir is the folder of Tarn's own files, outside the lake table's (R15).
	Dir string
	Env env.Env
	// Settings returns the table's newest.
	Settings func() Settings
	// TempDir takes what a sort cannot keep in memory.
	TempDir string
	// KeepPinsUntil is when the leases that an earlier process gave out have all expired (R7).
	KeepPinsUntil time.Time
	// Pinned, if set, returns the snapshot that each unexpired pin holds (R18).
	Pinned func(context.Context) (map[api.PinID]ids.SnapshotID, error)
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

// Tablets reaches a table's tablets, wherever they lie.
type Tablets interface {
	Tablet(bucket int) Tablet
	// EachBucket visits the buckets, perhaps several at once, until a visit fails.
	EachBucket(ctx context.Context, visit func(ctx context.Context, bucket int) error) error
	// ReadPoint returns an offset for each bucket. Together they hold whole transactions only, and every one that had committed before the call (R18).
	ReadPoint(ctx context.Context) ([]ids.Offset, error)
	// Force replaces or deletes rows of any of the table's schemas, past the merge engine.
	// With expected, a row is applied only if that RowId is still its key's.
	Force(ctx context.Context, bucket int, action merge.Action, rows [][]byte, expected []ids.RowID) error
}

// Term is one node's time as a table's leader. Whatever commits, publishes or deletes takes one.
type Term interface {
	Tablets
	// WriteCuts has Storage.WriteCuts run for each cut where its tablet lies. It returns the files in order of bucket.
	WriteCuts(ctx context.Context, cuts []dv.Masks, settings Settings) ([]WrittenFile, error)
	// Confirm returns nil only if no later term had begun when it was called. It is the lake.Guard of every commit.
	Confirm(ctx context.Context) error
	// Announce makes a snapshot the readable one for every node. It only ever moves forward.
	Announce(ctx context.Context, id ids.SnapshotID, manifest string) error
}

// Tablet is what this package asks of a tablet, which may lie on another node.
// Methods that tablet.Tablet also has are described there.
type Tablet interface {
	View(ctx context.Context, base tablet.Base, planned []ids.FileID, end ids.Offset) (dv.Masks, error)
	MasksFromSSTs(ctx context.Context, from, to ids.Offset, files []ids.FileID) (dv.Masks, error)
	LiveRows(ctx context.Context, from, to ids.Offset, masked dv.LogDV, visit func(rows [][]byte, rowIDs []ids.RowID) error) error
	BatchHeaders(ctx context.Context, from, to ids.Offset, visit func(*changelog.Batch) error) error
	Changes(ctx context.Context, from, to ids.Offset, visit func(tablet.Record) error) error
	Versions(ctx context.Context, codec *row.Codec, from ids.Offset, wanted *roaring64.Bitmap, visit func(rows [][]byte, rowIDs []ids.RowID) error) error
	OffsetAt(ctx context.Context, moment time.Time) (ids.Offset, error)
	Forget(ctx context.Context, writers map[string]kv.LastWrite) error
	// Since returns the end of the acknowledged writes, and about how many bytes the changelog holds from an offset on.
	Since(ctx context.Context, from ids.Offset) (end ids.Offset, bytes int64, err error)
	// Advance takes the tablet through Prepare or Switch.
	Advance(ctx context.Context, step Step, to *Readable) error
}

// Storage reads and writes a table's files: those of the lake table, and Tarn's own. It has no state.
type Storage struct{ Config }

func (s *Storage) after(step Step) error {
	if s.AfterStep == nil {
		return nil
	}
	return s.AfterStep(step)
}

func (s *Storage) pinnedSnapshots(ctx context.Context) (map[api.PinID]ids.SnapshotID, error) {
	if s.Pinned == nil {
		return nil, nil
	}
	return s.Pinned(ctx)
}

// Table wires together the parts that serve one table. Each is safe for concurrent use, and uses only those before it.
//
// Locks are taken in this order:
//
//  1. Stager.collecting, then Stager.staging or Stager.pinning; or Compactor.running, which is held while a compaction waits for its round
//  2. Rounds.running
//  3. Leases.expiring
//  4. Leases.mu, which is never held during I/O
type Table struct {
	Storage   *Storage
	Leases    *Leases
	Adopter   *Adopter
	Compactor *Compactor
	Rounds    *Rounds
	Collector *Collector
	Recovery  *Recovery
}

// Follow returns a table that counts as empty until its Leases learn of a snapshot. It does no I/O.
func Follow(config Config) *Table {
	storage := &Storage{config}
	leases := &Leases{
		storage: storage, readable: storage.empty(), keepPinsUntil: config.KeepPinsUntil,
		fresh: map[ids.SnapshotID]*lease{}, lakeOnly: map[ids.SnapshotID]*lease{},
	}
	adopter := &Adopter{storage: storage, leases: leases}
	compactor := &Compactor{storage: storage, leases: leases, running: newMutex()}
	rounds := &Rounds{storage, leases, adopter, compactor, newMutex()}
	return &Table{storage, leases, adopter, compactor, rounds, &Collector{storage, leases, compactor, rounds}, &Recovery{storage, leases}}
}

// Open reads which snapshot is readable. It leaves an unfinished round to the next one.
func Open(ctx context.Context, config Config) (*Table, error) {
	t := Follow(config)
	published, err := t.Storage.loadPublished(ctx)
	if errors.Is(err, errs.ErrCorrupt) {
		return nil, fmt.Errorf("%w. Run tarn recover", err)
	} else if err != nil {
		return nil, err
	}
	t.Leases.start(published)
	return t, nil
}

// mutex is a lock that can be waited for until a context ends.
type mutex chan struct{}

func newMutex() mutex { return make(mutex, 1) }

func (m mutex) lock(ctx context.Context) (unlock func(), err error) {
	select {
	case m <- struct{}{}:
		return func() { <-m }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
