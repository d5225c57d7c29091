package tarn

import (
	"context"

	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

// TierResult says what a round did.
type TierResult struct {
	// SnapshotID is the readable snapshot, or 0 if the lake table has none yet.
	SnapshotID int64 `json:"snapshot_id,string"`
	// Committed is false if the lake was already current.
	Committed    bool `json:"committed"`
	AddedFiles   int  `json:"added_files"`
	RemovedFiles int  `json:"removed_files"`
	// AddedRows went into new files, and MaskedRows were deleted from old ones.
	AddedRows  int64 `json:"added_rows"`
	MaskedRows int64 `json:"masked_rows"`
	// AdoptedFiles were written by another engine, and taken in by the round.
	AdoptedFiles int `json:"adopted_files"`
}

// Tier commits every acknowledged write to the lake, as one snapshot. Writes and reads go on meanwhile.
func (t *Table) Tier(ctx context.Context) (TierResult, error) {
	r, err := t.control.Tier(ctx, &tarnv1.TierRequest{Table: t.name})
	return TierResult{
		SnapshotID: r.GetSnapshotId(), Committed: r.GetCommitted(),
		AddedFiles: int(r.GetAddedFiles()), RemovedFiles: int(r.GetRemovedFiles()), AddedRows: r.GetAddedRows(), MaskedRows: r.GetMaskedRows(),
		AdoptedFiles: int(r.GetAdoptedFiles()),
	}, err
}

// PauseTiering stops the rounds and the upkeep that nobody asks for: [Table.Tier] and [Table.Compact]
// still commit. A pause outlasts a restart, and returns once no round is running.
func (t *Table) PauseTiering(ctx context.Context) error {
	_, err := t.control.PauseTiering(ctx, &tarnv1.PauseTieringRequest{Table: t.name, Paused: true})
	return err
}

// ResumeTiering ends a pause.
func (t *Table) ResumeTiering(ctx context.Context) error {
	_, err := t.control.PauseTiering(ctx, &tarnv1.PauseTieringRequest{Table: t.name})
	return err
}
