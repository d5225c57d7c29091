package table

import (
	"cmp"
	"context"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/storage/extsort"
	"github.com/tarn-db/tarn/internal/storage/localdb"
	"github.com/tarn-db/tarn/snapshot"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/checkpoint"
	"github.com/tarn-db/tarn/tablet/kv"
	"github.com/tarn-db/tarn/tablet/runs"
)

// SnapshotConfig describes the table to package snapshot.
func (t *Table) SnapshotConfig() snapshot.Config {
	d, shared := t.Definition(), t.Shared
	return snapshot.Config{
		Layout: d.Layout(), Lake: t.Lake, Store: t.Store, Dir: catalog.Dir(d.Name()), Env: shared.Env, Settings: t.RoundSettings,
		TempDir: shared.TempDir, KeepPinsUntil: shared.KeepPinsUntil, AfterStep: shared.AfterStep, Pinned: t.pinnedSnapshots,
	}
}

// RoundSettings returns what a round takes from the newest version.
func (t *Table) RoundSettings() snapshot.Settings {
	v := t.Version()
	o := v.Options
	return snapshot.Settings{
		Codec: v.Codec, RowGroupRows: int(o.RowGroupRows), Zstd: o.Zstd, SortBytes: t.Shared.Limits.SortBytes,
		Lake: v.LakeOptions(), Backfill: o.BackfillDefaults, BucketOf: v.BucketOf, TombstoneRetention: o.TombstoneRetention,
		Compaction: snapshot.CompactionPolicy{
			TargetBytes: o.CompactionTargetBytes, DeletedShare: o.CompactionDeletedShare,
			MinFiles: int(o.CompactionMinFiles), Parallelism: int(min(o.CompactionParallelism, mostCompactors)),
		},
		Forgets: func(writer string, last kv.LastWrite) bool {
			return strings.HasPrefix(writer, formerLoadPrefix) || strings.HasPrefix(writer, api.LentWriterPrefix) && t.Shared.Env.Now().Sub(last.Time) > lentWriterRetention
		},
	}
}

const (
	mostCompactors      = 64
	lentWriterRetention = 24 * time.Hour
	// formerLoadPrefix starts the writers that loads of earlier releases have left in a table.
	formerLoadPrefix = "#load-"
)

// Checkpoints returns where a bucket's checkpoint lies.
func (t *Table) Checkpoints(bucket int) checkpoint.Store {
	return checkpoint.Store{Store: t.Shared.Store, Dir: path.Join(catalog.Dir(t.Definition().Name()), "checkpoints", strconv.Itoa(bucket))}
}

// TabletConfig describes a bucket to package tablet.
func (t *Table) TabletConfig(bucket int) tablet.Config {
	s, d, number := t.Shared, t.Definition(), strconv.Itoa(bucket)
	fsys, memory := s.FS, s.Limits.treeBytes(d.Buckets)
	return tablet.Config{
		Local:        localdb.Config{FS: fsys, Cache: s.indexes, MemtableBytes: uint64(memory / 4)},
		Tree:         runs.Config{FS: fsys, Cache: s.sections, BlockCache: s.lookups, MemoryBytes: cmp.Or(int64(s.Limits.TreeBytes), memory)},
		Rows:         s.lookups,
		LogDir:       fsys.PathJoin(s.LocalDir("changelog", d), number),
		StateDir:     fsys.PathJoin(s.LocalDir("state", d), number),
		SegmentBytes: int64(s.Limits.SegmentBytes),
		SSTs:         t.Snapshot.Storage.SSTs(), Checkpoints: t.Checkpoints(bucket), Env: s.Env,
		Sort:               extsort.Config{TempDir: s.TempDir, MemoryBytes: s.Limits.SortBytes},
		Codec:              func() *row.Codec { return t.Version().Codec },
		TombstoneRetention: func() time.Duration { return t.Version().Options.TombstoneRetention },
		Seed:               func() tablet.Seed { return t.Snapshot.Leases.Seed(bucket) },
		Tiered:             t.TieredOffset(bucket),
		Commits: func(ctx context.Context, fence uint64) (tablet.Commits, error) {
			return t.Leadership.Claim(ctx, bucket, fence)
		},
		Outcome: func(ctx context.Context, attempt, branch uint64) (tablet.Outcome, error) {
			return t.Leadership.Outcome(ctx, bucket, attempt, branch)
		},
	}
}

// A recovery deletes nothing that is damaged. It renames local files where they lie, and copies the
// lake's to AsideDir. It builds a KV in ScratchDir, under state/, and a changelog beside the old one.
const (
	ScratchDir        = "recovering"
	ReplacementSuffix = "-recovered"
)

// AsideDir is a folder of Store.
func (t *Table) AsideDir() string { return AsideDirOf(t.Definition().Name()) }

// AsideDirOf is AsideDir for a table that is not open.
func AsideDirOf(name catalog.Name) string { return path.Join(catalog.Dir(name), "set-aside") }
