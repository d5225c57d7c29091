package api

import "time"

// Status is a table's state.
type Status struct {
	Rows int64 `json:"rows"`
	// SnapshotID is the readable snapshot, or 0 if the lake table has none yet.
	SnapshotID int64 `json:"snapshot_id,string"`
	// LakeLocation is the lake table's folder, and MetadataLocation Iceberg's current metadata file or Paimon's snapshot file.
	LakeLocation     string `json:"lake_location"`
	MetadataLocation string `json:"metadata_location"`
	// Tiering is "running", "paused" or "stopped". TieringReason is why it has stopped, or why its last round failed.
	Tiering       string `json:"tiering"`
	TieringReason string `json:"tiering_reason,omitempty"`
	// RowPosEntries counts the RowIds in the index, and RowPosSSTs its files beside the lake.
	RowPosEntries int64          `json:"rowpos_entries"`
	RowPosSSTs    int            `json:"rowpos_ssts"`
	Tablets       []TabletStatus `json:"tablets"`
	// Compaction is "off", "idle", "queued", "running" or "failing". CompactionReason is why it fails or waits.
	Compaction       string `json:"compaction"`
	CompactionReason string `json:"compaction_reason,omitempty"`
	// GCFailure is why the last background gc or checkpoint failed.
	GCFailure string `json:"gc_failure,omitempty"`
	// Epoch counts the coordinators that the table has had in a cluster.
	Epoch uint64 `json:"-"`
}

// TabletStatus gives the changelog offsets that one bucket's writes have reached:
// durable, in reads, in the lake, and in the index of row positions.
type TabletStatus struct {
	Bucket        int    `json:"bucket"`
	Acknowledged  uint64 `json:"acknowledged"`
	Visible       uint64 `json:"visible"`
	Tiered        uint64 `json:"tiered"`
	Indexed       uint64 `json:"indexed"`
	UntieredBytes int64  `json:"untiered_bytes"`
	// UntieredSeconds is the age of the oldest change that is not in the lake.
	UntieredSeconds float64 `json:"untiered_seconds"`
	// Oldest is the first offset that has not expired.
	Oldest uint64 `json:"oldest"`
}

// File is a Parquet file of the lake table.
type File struct {
	Path   string `json:"path"`
	Bucket int    `json:"bucket"`
	// Rows counts all the file's rows, and Deleted those that its deletion vector masks.
	Rows    int64 `json:"rows"`
	Deleted int64 `json:"deleted"`
	Bytes   int64 `json:"bytes"`
}

// Snapshot is one commit to the lake table.
type Snapshot struct {
	ID        int64     `json:"snapshot_id,string" wire:"snapshot_id"`
	ParentID  int64     `json:"parent_id,string,omitempty"`
	Time      time.Time `json:"time"`
	Operation string    `json:"operation"`
	// ByTarn is false for another engine's commit.
	ByTarn   bool              `json:"by_tarn"`
	Readable bool              `json:"readable"`
	Summary  map[string]string `json:"summary"`
}

// Usage is the stored bytes that one reason accounts for.
type Usage struct {
	// Reason is "live", "masked", "metadata", "state", "checkpoint", "collectable", or a rule of retention.
	Reason string `json:"reason"`
	Bytes  int64  `json:"bytes"`
	// Meaning and FreedBy tell people what the bytes are, and what would free them, if anything.
	Meaning string `json:"meaning"`
	FreedBy string `json:"freed_by,omitempty"`
}

// KeyTrace says where one key's rows lie, at about one moment.
type KeyTrace struct {
	Bucket int `json:"bucket"`
	// SnapshotID is the readable snapshot, or 0, and Tiered the bucket's offset in it. A RowId below that has been tiered.
	SnapshotID int64  `json:"snapshot_id,string"`
	Tiered     uint64 `json:"tiered"`
	// Row is nil if the key has no row.
	Row *StoredRow `json:"row"`
	// Tombstone is when the key was deleted, if a tombstone remembers that.
	Tombstone time.Time `json:"tombstone,omitzero"`
	// LakeRows lists every row of the snapshot's files that has the key, masked or not.
	LakeRows []LakeRow `json:"lake_rows"`
}

// StoredRow is where lookups read a row.
type StoredRow struct {
	RowID uint64 `json:"rowid"`
	// File is one of the changelog, or of the row store, which holds the rows that are older than that.
	File       string `json:"file"`
	InRowStore bool   `json:"in_row_store"`
	FirstByte  int64  `json:"first_byte"`
	Bytes      int64  `json:"bytes"`
}

// LakeRow is one row of a data file, and what masks it.
type LakeRow struct {
	File     string `json:"file"`
	Position int64  `json:"position"`
	// RowID is nil for a row that was already deleted when Tarn adopted the file.
	RowID *uint64 `json:"rowid"`
	// DeletionVector is the file whose committed vector masks the row, if one does.
	DeletionVector string `json:"deletion_vector,omitempty"`
	// InLakeDV says that the untiered changelog masks it.
	InLakeDV bool `json:"in_lake_dv"`
}
