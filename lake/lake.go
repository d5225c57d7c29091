// Package lake is what Tarn needs from an open table format, and the Parquet
// files that every such format holds. It is a part of the engine, not a stable API.
package lake

import (
	"context"
	"errors"
	"time"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/tarn-db/tarn/internal/ids"
	"github.com/tarn-db/tarn/internal/schema"
)

// ErrConflict means that a commit lost to another one and did not happen.
var ErrConflict = errors.New("the lake table changed during the commit")

// Layout is what a lake table keeps for its whole life. Columns are named by field id.
type Layout struct {
	Namespace, Name string
	// UUID tells this table from another that had its name.
	UUID       string
	Key        []int
	BucketKey  int
	Buckets    int
	Partitions []schema.Partition
}

// Format makes and opens tables of one format in one store.
type Format interface {
	// Check refuses, with the reason, a table that the format cannot hold.
	Check(layout Layout, columns *schema.Schema) error
	// Create makes an empty table. It succeeds if the table exists with the
	// layout's UUID, and fails with errs.ErrExists if it has another.
	Create(ctx context.Context, layout Layout, columns *schema.Schema) error
	// Open does no I/O.
	Open(layout Layout) Table
	// Bucketer returns the format's hash from a plain value to its bucket.
	Bucketer(key schema.Type, buckets int) func(plain []byte) int
}

// Table is one lake table. It is safe for concurrent use.
type Table interface {
	// Location is where other engines open the table.
	Location() string
	// Head reads the table's newest state from storage. What it returns is durable.
	Head(ctx context.Context) (Head, error)
	// Snapshots lists the retained snapshots, oldest first.
	Snapshots(ctx context.Context) ([]Snapshot, error)
	// Files lists a snapshot's data files, with statistics and partition values
	// in the types that columns gives them. Callers must not change the result.
	Files(ctx context.Context, id ids.SnapshotID, columns *schema.Schema) ([]DataFile, error)
	// ReadDeletes returns the positions that file's deletion vector masks, checked.
	ReadDeletes(ctx context.Context, file DataFile) (*roaring.Bitmap, error)
	// NewDataKey returns an unused store key for a data file.
	NewDataKey(columns *schema.Schema, bucket int, partition []schema.Value) string
	// Commit makes one snapshot, the head and Tarn's newest, or fails with
	// ErrConflict. After any other error only Head can tell whether it happened.
	Commit(ctx context.Context, commit Commit) (Snapshot, error)
}

// Head is the newest state of a table.
type Head struct {
	// Current is the snapshot that other engines read, and Tarn is the newest
	// that Tarn committed. Either has the id NoSnapshot if there is none.
	Current, Tarn Snapshot
	// Pins are those of the last commit.
	Pins []ids.SnapshotID
	// SchemaID is the id of the schema that Tarn last gave the table.
	SchemaID int
	// Altered says how another engine changed the schema, the partitioning or
	// the format version. It is empty if none did.
	Altered string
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
	Path        string
	Bucket      int
	Partition   []schema.Value
	Rows, Bytes int64
	// Stats is keyed by field id. It may lack any column.
	Stats map[int]schema.Stats
	// RowGroupOffsets lets other engines split the file.
	RowGroupOffsets []int64
	// Deletes is the zero value if the file has no deletion vector.
	Deletes DeletionVector
}

// DeletionVector says where a data file's committed mask is stored.
type DeletionVector struct {
	Path          string
	Offset, Bytes int64
	// Rows counts the masked rows.
	Rows int64
}

// Commit is one atomic change to a table.
type Commit struct {
	// Base is the head that the change was worked out from. The commit requires
	// its Current, its Tarn and its schema to be the table's still.
	Base Head
	// Columns is the table's schema from this commit on.
	Columns *schema.Schema
	Added   []DataFile
	// Removed names data files by path. Their deletion vectors go with them.
	Removed []string
	// Deletes gives the whole new deletion vector of data files, by path. They may be among Added.
	Deletes    map[string]*roaring.Bitmap
	Properties map[string]string
	// Pins are the older snapshots that other engines must not expire. Earlier pins are dropped.
	Pins []ids.SnapshotID
}
