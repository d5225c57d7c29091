package tarn

import (
	"context"
	"time"

	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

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
	// GCFailure is why the last gc or checkpoint that nobody asked for failed.
	GCFailure string `json:"gc_failure,omitempty"`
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

// Status returns the table's state.
func (t *Table) Status(ctx context.Context) (Status, error) {
	s, err := t.control.GetStatus(ctx, &tarnv1.GetStatusRequest{Table: t.name})
	status := Status{
		Rows: s.GetRows(), SnapshotID: s.GetSnapshotId(), LakeLocation: s.GetLakeLocation(), MetadataLocation: s.GetMetadataLocation(),
		Tiering: s.GetTiering(), TieringReason: s.GetTieringReason(), RowPosEntries: s.GetRowposEntries(), RowPosSSTs: int(s.GetRowposSsts()),
		Compaction: s.GetCompaction(), CompactionReason: s.GetCompactionReason(), GCFailure: s.GetGcFailure(),
	}
	for _, tablet := range s.GetTablets() {
		status.Tablets = append(status.Tablets, TabletStatus{
			Bucket: int(tablet.GetBucket()), Acknowledged: tablet.GetAcknowledged(), Visible: tablet.GetVisible(), Tiered: tablet.GetTiered(),
			Indexed: tablet.GetIndexed(), UntieredBytes: tablet.GetUntieredBytes(), UntieredSeconds: tablet.GetUntieredSeconds(), Oldest: tablet.GetOldest(),
		})
	}
	return status, err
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

// Files lists the data files of the readable snapshot.
func (t *Table) Files(ctx context.Context) ([]File, error) {
	found, err := t.control.ListFiles(ctx, &tarnv1.ListFilesRequest{Table: t.name})
	files := make([]File, len(found.GetFiles()))
	for i, f := range found.GetFiles() {
		files[i] = File{Path: f.GetPath(), Bucket: int(f.GetBucket()), Rows: f.GetRows(), Deleted: f.GetDeleted(), Bytes: f.GetBytes()}
	}
	return files, err
}

// Snapshot is one commit to the lake table.
type Snapshot struct {
	ID        int64     `json:"snapshot_id,string"`
	ParentID  int64     `json:"parent_id,string,omitempty"`
	Time      time.Time `json:"time"`
	Operation string    `json:"operation"`
	// ByTarn is false for another engine's commit.
	ByTarn   bool              `json:"by_tarn"`
	Readable bool              `json:"readable"`
	Summary  map[string]string `json:"summary"`
}

// Snapshots lists the lake table's snapshots, oldest first.
func (t *Table) Snapshots(ctx context.Context) ([]Snapshot, error) {
	found, err := t.control.ListSnapshots(ctx, &tarnv1.ListSnapshotsRequest{Table: t.name})
	snapshots := make([]Snapshot, len(found.GetSnapshots()))
	for i, s := range found.GetSnapshots() {
		snapshots[i] = Snapshot{
			ID: s.GetSnapshotId(), ParentID: s.GetParentId(), Time: s.GetTime().AsTime(), Operation: s.GetOperation(),
			ByTarn: s.GetByTarn(), Readable: s.GetReadable(), Summary: s.GetSummary(),
		}
	}
	return snapshots, err
}
