package api

import "time"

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

// CompactOptions changes what Table.Compact rewrites.
type CompactOptions struct {
	// Full rewrites every file that can gain by it, so that the new snapshot holds no deleted row.
	Full bool
}

// CompactResult says what a compaction rewrote.
type CompactResult struct {
	// SnapshotID is the readable snapshot, or 0 if the lake table has none yet.
	SnapshotID  int64 `json:"snapshot_id,string"`
	InputFiles  int   `json:"input_files"`
	InputBytes  int64 `json:"input_bytes"`
	OutputFiles int   `json:"output_files"`
	OutputBytes int64 `json:"output_bytes"`
}

// CheckpointResult says how large a checkpoint is, and how much of it the one before lacked.
type CheckpointResult struct {
	Files    int   `json:"files"`
	Bytes    int64 `json:"bytes"`
	NewFiles int   `json:"new_files"`
	NewBytes int64 `json:"new_bytes"`
}

// Add adds other to r.
func (r *CheckpointResult) Add(other CheckpointResult) {
	*r = CheckpointResult{r.Files + other.Files, r.Bytes + other.Bytes, r.NewFiles + other.NewFiles, r.NewBytes + other.NewBytes}
}

// GCOptions changes what Table.GC removes.
type GCOptions struct {
	// OlderThan, unless it is nil, takes the place of every retention time. What a
	// read is using, a tag or branch names, or the lake lacks, stays all the same.
	OlderThan *time.Duration
	// DryRun removes nothing, and reports what would go.
	DryRun bool
}

// GCResult lists everything that a table had before a gc.
type GCResult struct {
	Removed []StoredItem `json:"removed"`
	// Kept has the strongest rule first.
	Kept []KeptItems `json:"kept"`
}

// KeptItems is what one rule of retention keeps.
type KeptItems struct {
	// Rule is an option such as "snapshot.retention", or a pin such as "leased". Meaning says it for people.
	Rule    string       `json:"rule"`
	Meaning string       `json:"meaning"`
	Items   []StoredItem `json:"items"`
}

// StoredItem is a snapshot or a file.
type StoredItem struct {
	// Kind is such as "snapshot", "data", "deletes", "manifest", "metadata", "rowpos" or "changelog".
	Kind string `json:"kind"`
	// Name is a snapshot's id, or a file's location.
	Name  string `json:"name"`
	Bytes int64  `json:"bytes"`
}

// VerifyOptions changes how DB.Verify runs.
type VerifyOptions struct {
	// Progress, unless it is nil, is given a line for people as each check begins.
	Progress func(line string) `wire:"-"`
}

// Finding is one thing that is wrong with a table.
type Finding struct {
	// Part is "lake", "changelog", "kv", "index", "rowpos", "checkpoint" or "table".
	Part string `json:"part"`
	Text string `json:"text"`
}

// RecoverOptions says how far DB.Recover may go.
type RecoverOptions struct {
	// DryRun only reports.
	DryRun bool
	// Adopt keeps, and Revert undoes, a change of another engine's that has stopped tiering.
	Adopt, Revert bool
	// AcceptLoss allows the losses that a dry run would name. One that comes to light later needs another call.
	AcceptLoss bool
	// Progress, unless it is nil, is given a line for people as each check or step begins.
	Progress func(line string) `wire:"-"`
}

// RecoverResult says what was wrong, what was or would be done, and what that loses.
type RecoverResult struct {
	Problems []string `json:"problems"`
	Steps    []string `json:"steps"`
	Losses   []string `json:"losses"`
	// Done says that the table is sound now. It is false after a dry run, and when Losses need AcceptLoss.
	Done bool `json:"done"`
}
