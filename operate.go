package tarn

import (
	"context"
	"maps"
	"slices"
	"time"

	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
	"github.com/tarn-db/tarn/snapshot"
	"github.com/tarn-db/tarn/unionread"
)

// TierResult says what a round did.
type TierResult struct {
	// SnapshotID is the readable snapshot, or 0 if the lake table has none yet.
	SnapshotID int64
	// Committed is false if the lake was already current.
	Committed                bool
	AddedFiles, RemovedFiles int
	// AddedRows went into new files, and MaskedRows were deleted from old ones.
	AddedRows, MaskedRows int64
}

// Tier commits every acknowledged write to the lake, as one snapshot. Writes and reads go on meanwhile.
func (t *Table) Tier(ctx context.Context) (TierResult, error) {
	r, err := t.table.Tier(ctx)
	return TierResult{
		SnapshotID: int64(r.Snapshot), Committed: r.Committed,
		AddedFiles: r.AddedFiles, RemovedFiles: r.RemovedFiles, AddedRows: r.AddedRows, MaskedRows: r.MaskedRows,
	}, err
}

// Status is a table's state.
type Status struct {
	Rows int64 `json:"rows"`
	// SnapshotID is the readable snapshot, or 0 if the lake table has none yet.
	SnapshotID int64 `json:"snapshot_id,string"`
	// LakeLocation and MetadataLocation are what other engines open.
	LakeLocation     string `json:"lake_location"`
	MetadataLocation string `json:"metadata_location"`
	// Tiering is "running", or "stopped" for the TieringReason.
	Tiering       string `json:"tiering"`
	TieringReason string `json:"tiering_reason,omitempty"`
	// RowPosEntries counts the RowIds in the index, and RowPosSSTs its files beside the lake.
	RowPosEntries int64          `json:"rowpos_entries"`
	RowPosSSTs    int            `json:"rowpos_ssts"`
	Tablets       []TabletStatus `json:"tablets"`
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
}

// Status returns the table's state.
func (t *Table) Status(ctx context.Context) (Status, error) {
	s, err := t.table.Status(ctx)
	if err != nil {
		return Status{}, err
	}
	status := Status{
		Rows: s.Rows, SnapshotID: int64(s.Snapshot), LakeLocation: s.LakeLocation, MetadataLocation: s.MetadataLocation,
		Tiering: "running", RowPosEntries: s.RowPosEntries, RowPosSSTs: s.RowPosSSTs,
	}
	if s.Stopped != nil {
		status.Tiering, status.TieringReason = "stopped", s.Stopped.Error()
	}
	for bucket, tablet := range s.Tablets {
		// A write is acknowledged only once it is visible.
		status.Tablets = append(status.Tablets, TabletStatus{
			Bucket: bucket, Acknowledged: uint64(tablet.Visible), Visible: uint64(tablet.Visible),
			Tiered: uint64(tablet.Tiered), Indexed: uint64(tablet.Indexed), UntieredBytes: tablet.UntieredBytes,
		})
	}
	return status, nil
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
	found, err := t.table.Files(ctx)
	files := make([]File, len(found))
	for i, f := range found {
		files[i] = File{Path: f.Path, Bucket: f.Bucket, Rows: f.Rows, Deleted: f.Deletes.Rows, Bytes: f.Bytes}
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
	found, err := t.table.Snapshots(ctx)
	snapshots := make([]Snapshot, len(found))
	for i, s := range found {
		snapshots[i] = Snapshot{
			ID: int64(s.ID), ParentID: int64(s.Parent), Time: s.Time.UTC(), Operation: s.Operation,
			ByTarn: s.Properties[snapshot.ManifestProperty] != "", Readable: s.ID == t.table.Readable(), Summary: maps.Clone(s.Properties),
		}
	}
	return snapshots, err
}

// Masks is what the changelog range [StartOffset, EndOffset) of one bucket has
// retracted: the reply of the RPC GetLakeDvSnapshot, decoded.
type Masks struct {
	LakeDV []FileMask `json:"lake_dv"`
	// LogDV lists the retracted RowIds that the range itself made.
	LogDV       []uint64 `json:"log_dv"`
	StartOffset uint64   `json:"start_offset"`
	EndOffset   uint64   `json:"end_offset"`
}

// FileMask lists the positions of a data file's retracted rows.
type FileMask struct {
	File      string   `json:"file"`
	Positions []uint32 `json:"positions"`
}

// Masks returns what a union read of these files of the readable snapshot would
// leave out. It has no LakeDV for any other file.
func (t *Table) Masks(ctx context.Context, bucket int, files []string) (Masks, error) {
	if err := t.table.CheckBucket(bucket); err != nil {
		return Masks{}, err
	}
	request := &tarnv1.GetLakeDvSnapshotRequest{Bucket: uint32(bucket), SnapshotId: int64(t.table.Readable()), Files: files}
	response, err := t.table.GetLakeDvSnapshot(ctx, request)
	if err != nil {
		return Masks{}, err
	}
	decoded, err := unionread.DecodeMasks(response)
	if err != nil {
		return Masks{}, err
	}
	masks := Masks{
		LakeDV: []FileMask{}, LogDV: append([]uint64{}, decoded.Log.RowIDs()...),
		StartOffset: uint64(decoded.Start), EndOffset: uint64(decoded.End),
	}
	for _, file := range slices.Sorted(maps.Keys(decoded.Lake)) {
		masks.LakeDV = append(masks.LakeDV, FileMask{file, decoded.Lake[file].ToArray()})
	}
	return masks, nil
}
