// Package lake is what Tarn needs from an open table format, and the Parquet
// files that every such format holds. It is a part of the engine, not a stable API.
package lake

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// ErrConflict means that a commit lost to another one and did not happen.
var ErrConflict = errors.New("the lake table changed during the commit")

// Guard fails if its caller may no longer commit. A commit calls it just before each conditional
// write, once it has chosen the version that it follows, and ends with its error. A new leader commits
// before it does anything else. So an old leader that stalls after its guard has passed fails in the store.
type Guard func(context.Context) error

// Unguarded is the Guard of a caller that nobody can replace: a test, a fork, or the holder of the table's only lock.
func Unguarded(context.Context) error { return nil }

// MovedError says that a table's folder is not where its metadata says.
type MovedError struct{ From, To string }

func (e *MovedError) Error() string {
	return fmt.Sprintf("the table at %s was copied or moved from %s, and its metadata holds absolute paths. Run tarn recover to make it stand alone here", e.To, e.From)
}

// Unwrap returns the error's class.
func (e *MovedError) Unwrap() error { return errs.ErrCorrupt }

// Format makes and opens tables of one format in one store.
type Format interface {
	// Check refuses, with the reason, a table that the format cannot hold.
	Check(layout catalog.Layout, columns *schema.Schema) error
	// CheckChange refuses, with the reason, a change of columns that the format cannot make.
	CheckChange(layout catalog.Layout, from, to *schema.Schema) error
	// Dir returns the store's folder for the table.
	Dir(layout catalog.Layout) string
	// Create makes an empty table. It succeeds if the table exists with the
	// layout's UUID, and fails with errs.ErrExists if it has another.
	Create(ctx context.Context, guard Guard, layout catalog.Layout, columns *schema.Schema) error
	// Open does no I/O.
	Open(layout catalog.Layout) Table
	// Bucketer returns the format's hash from a plain value to its bucket.
	Bucketer(key schema.Type, buckets int) func(plain []byte) int
}

// Table is one lake table. It is safe for concurrent use.
type Table interface {
	// Location is where other engines open the table.
	Location() string
	// Head reads the table's newest state from storage. What it returns is durable.
	// Callers must not change the result.
	Head(ctx context.Context) (Head, error)
	// Snapshots lists the retained snapshots, oldest first.
	Snapshots(ctx context.Context) ([]Snapshot, error)
	// Timeline lists the snapshots in the order in which they became current, each with
	// that Time. It goes back as far as none is missing. A rollback repeats a snapshot.
	Timeline(ctx context.Context) ([]Snapshot, error)
	// Files lists a snapshot's data files, with statistics and partition values
	// in the types that columns gives them. Callers must not change the result.
	Files(ctx context.Context, id ids.SnapshotID, columns *schema.Schema) ([]DataFile, error)
	// Foreign is Files for a snapshot that may hold what Tarn never writes, and
	// lists the oldest files first. If Files would stop, objection says why, and
	// each file's Deletes stands for all the deletes that apply to it, of any kind.
	// It fails with errs.ErrStopped only for files that Tarn cannot read at all.
	Foreign(ctx context.Context, id ids.SnapshotID, columns *schema.Schema) (files []DataFile, objection string, err error)
	// LineageFields are the format's own columns, which a rewrite of rows must carry
	// along: a row's id, and the sequence number of its last change. There may be none,
	// until a commit raises the format version, so a rewrite asks once.
	LineageFields() []schema.Field
	// SystemColumns are what each data file has before the table's columns. WriteFile adds them.
	SystemColumns(columns *schema.Schema) []SystemColumn
	// ReadDeletes returns the positions that file's deletion vector masks, checked.
	ReadDeletes(ctx context.Context, file DataFile) (*roaring.Bitmap, error)
	// NewDataKey returns an unused store key for a data file.
	NewDataKey(columns *schema.Schema, bucket int, partition []schema.Value) string
	// Commit makes one snapshot, the head and Tarn's newest, or fails with
	// ErrConflict. After any other error only Head can tell whether it happened.
	Commit(ctx context.Context, guard Guard, commit Commit) (Snapshot, error)
	// Former returns, after a MovedError, the table under its former paths, to be read
	// only. It takes every object from the new place, to which here translates a path.
	Former(ctx context.Context) (former Table, here func(path string) string, err error)
	// History says what the table retains, and which objects that takes.
	History(ctx context.Context) (History, error)
	// KindOf says whether a key under History.Dirs is "data", "deletes", "manifest" or "metadata",
	// or "stream" for a changelog file.
	KindOf(key string) string
	// Expire changes metadata alone. Even if it has nothing to expire, a commit that is under
	// way must afterwards load the table again before it can land. It deletes no file that a retained snapshot needs.
	// It fails with ErrConflict if the table has changed since the expiry's Base.
	Expire(ctx context.Context, guard Guard, expiry Expiry) error
}

// Head is the newest state of a table.
type Head struct {
	// Current is the snapshot that other engines read, and Tarn is the newest
	// that Tarn committed. Either has the id NoSnapshot if there is none.
	Current, Tarn Snapshot
	// RolledBack is set if Current is known not to descend from Tarn.
	RolledBack bool
	// RestoreExpires is set if a commit that restores a snapshot also expires those before Current that have no tag.
	RestoreExpires bool
	// Pins are those of the last commit.
	Pins []ids.SnapshotID
	// SchemaID is the id of the schema that Tarn last gave the table.
	SchemaID int
	// LastFieldID is the highest that any engine has given out.
	LastFieldID int
	// FormatVersion is as in Options.
	FormatVersion int
	// Altered says how another engine changed the schema, the partitioning or
	// the format version. It is empty if none did.
	Altered string
	// Outdated is set if the table lacks a setting that readers need. Any commit gives it that.
	Outdated bool
	// MetadataLocation is the file that holds this state.
	MetadataLocation string
}

// Snapshot describes one commit.
type Snapshot struct {
	ID, Parent ids.SnapshotID
	Time       time.Time
	Operation  string
	// Properties holds the commit's properties and the format's own summary.
	Properties map[string]string
}

// DataFile is a Parquet file whose rows all belong to one bucket and partition.
type DataFile struct {
	// Path is the file's location, as the format's metadata spells it.
	Path string
	// Bucket is -1, and Partition is nil, where Table.Foreign cannot tell them.
	Bucket      int
	Partition   []schema.Value
	Rows, Bytes int64
	// SchemaID is that of the columns that it was written under. FirstKey and LastKey are its
	// first and last rows' system columns that copy the key. A format need not keep them.
	SchemaID          int
	FirstKey, LastKey []schema.Value
	// Names, if the format has them, give ids to the columns of a file that has none.
	Names *schema.Schema `json:"-" wire:"-"`
	// Stats is keyed by field id. It may lack any column.
	Stats map[int]schema.Stats
	// RowGroupOffsets lets other engines split the file.
	RowGroupOffsets []int64
	// Deletes is the zero value if the file has no deletion vector.
	Deletes DeletionVector `wire:"-"`
	// Sorted tells the commit that adds the file that its rows are in key order.
	Sorted bool
	// Outdated is set if the table no longer writes files as this one was, so a full compaction rewrites it.
	Outdated bool `wire:"-"`
	// Lineage is given by the commit that adds the file.
	Lineage Lineage `wire:"-"`
}

// SystemColumn is a column that the format requires of data files, and that Tarn reads only to check it.
type SystemColumn struct {
	schema.Field
	// CopyOf is the field id of the key column whose values it repeats. If that is 0, it holds zeros.
	CopyOf int
}

// Lineage is what a null in a file's lineage columns stands for: FirstRow plus
// the row's position, and Sequence. Unless Known is set, it stays null.
type Lineage struct {
	Known              bool
	FirstRow, Sequence int64
}

// DeletionVector says where a data file's committed mask is stored.
type DeletionVector struct {
	Path          string
	Offset, Bytes int64
	// Rows counts the masked rows.
	Rows int64
	// Parquet is set if the mask is a whole file of position deletes, as in Iceberg's format version 2.
	Parquet bool
	// Resolved is the mask itself, if it was worked out from other engines' delete
	// files. Path then names one of them. Read it through Table.ReadDeletes.
	Resolved *roaring.Bitmap `json:"-"`
}

// Commit is one atomic change to a table.
type Commit struct {
	// Base is the head that the change was worked out from. The commit requires
	// its Current, its Tarn and its schema to be the table's still.
	Base Head
	// Restore, if set, takes the place of Base.Current as the snapshot that is changed, and
	// as the parent. NoSnapshot is the empty table. Later snapshots are left behind, unread.
	Restore *ids.SnapshotID
	// Relocate ignores Base, and makes this the only snapshot of a table that has been moved.
	Relocate bool
	// Replace says that the commit changes no row.
	Replace bool
	// Columns is the table's schema from this commit on.
	Columns *schema.Schema
	// Earlier has the table's schemas before that, in order. Added files may have been written under any.
	Earlier []*schema.Schema
	Options catalog.LakeOptions
	Added   []DataFile
	// Removed names data files by path. Their deletion vectors go with them.
	Removed []string
	// Deletes gives the whole new deletion vector of data files, by path. They may be among Added.
	Deletes    map[string]*roaring.Bitmap
	Properties map[string]string
	// Changelog, for a Streamed table, has the records that take its streaming readers to the commit's rows.
	Changelog []ChangelogFile
	// Pins are the older snapshots that other engines must not expire. Earlier pins are dropped.
	Pins []ids.SnapshotID
}

// History is one state of a table, as retention needs to know it.
type History struct {
	Head Head
	// Snapshots has the oldest first.
	Snapshots []Retained
	// Dirs are the store's folders that the format owns.
	Dirs []string
	// Needed are the keys that the table needs whatever its snapshots. Superseded
	// are those of its older metadata files, oldest first. Not all need exist.
	Needed, Superseded []string
	// Replaced is the one of Needed that an Expire supersedes, if there is one.
	Replaced string
	// Frozen is set if the table's owner has forbidden the deletion of its files.
	Frozen bool
}

// Retained is a snapshot, and what it holds on to.
type Retained struct {
	Snapshot
	// Refs names the users' tags and branches that keep the snapshot.
	Refs []string
	// Keys are those of every object in the store that the snapshot needs. One may occur twice.
	Keys []string
	// Unreadable says why Keys is incomplete, or is nil.
	Unreadable error
}

// Expiry is what a table is to forget.
type Expiry struct {
	Base Head
	// Snapshots are removed. None may be current, pinned, or named by a tag or a branch.
	// Pins replace the earlier ones.
	Snapshots, Pins []ids.SnapshotID
	// Metadata holds keys of superseded metadata files, which the table no longer lists.
	Metadata []string
	// Fence expires nothing, and only makes the commits that are under way fail, even in someone else's catalog.
	Fence bool
}
