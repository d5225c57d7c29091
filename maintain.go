package tarn

import (
	"context"
)

// Compact tiers, merges small files, and rewrites heavily masked ones. Writes and
// reads go on meanwhile. The old files stay until their snapshots expire.
func (t *Table) Compact(ctx context.Context, options CompactOptions) (CompactResult, error) {
	return byName(ctx, t, func(t backendTable, ctx context.Context) (CompactResult, error) { return t.Compact(ctx, options) })
}

// Checkpoint copies the table's KV, which maps keys to rows, beside the lake, so that
// lost local state is rebuilt sooner.
func (t *Table) Checkpoint(ctx context.Context) (CheckpointResult, error) {
	return byName(ctx, t, backendTable.Checkpoint)
}

// GC removes the snapshots, files and changelog that retention no longer keeps.
func (t *Table) GC(ctx context.Context, options GCOptions) (GCResult, error) {
	result, err := byName(ctx, t, func(t backendTable, ctx context.Context) (GCResult, error) { return t.GC(ctx, options) })
	return GCResult{Removed: orEmpty(result.Removed), Kept: orEmpty(result.Kept)}, err
}

// Tier commits every acknowledged write to the lake, as one snapshot. Writes and reads go on meanwhile.
func (t *Table) Tier(ctx context.Context) (TierResult, error) {
	return byName(ctx, t, backendTable.Tier)
}

// PauseTiering stops background rounds and maintenance: [Table.Tier] and [Table.Compact]
// still commit. A pause outlasts a restart, and returns once no round is running.
func (t *Table) PauseTiering(ctx context.Context) error {
	return t.pause(ctx, true)
}

// ResumeTiering ends a pause.
func (t *Table) ResumeTiering(ctx context.Context) error {
	return t.pause(ctx, false)
}

func (t *Table) pause(ctx context.Context, paused bool) error {
	current, err := t.current(ctx)
	if err != nil {
		return err
	}
	return current.Pause(ctx, paused)
}

// Verify checks a table's parts against one another, and changes nothing. It works
// on a table that cannot be opened. An error means that the checks could not be finished.
func (db *DB) Verify(ctx context.Context, name string, options VerifyOptions) ([]Finding, error) {
	findings, err := db.backend.Verify(ctx, name, options)
	return orEmpty(findings), err
}

// Recover mends a table, also one that cannot be opened. It sets damaged files
// aside, and can be interrupted and called again. If another engine's change has
// stopped tiering, and neither Adopt nor Revert is set, it mends the rest and
// fails with [ErrStopped]. The result is filled in also when it fails.
//
// It may close the table and open it again. In a folder, a [Table] from before
// then fails with [ErrClosed]: get a new one from [DB.Table].
func (db *DB) Recover(ctx context.Context, name string, options RecoverOptions) (RecoverResult, error) {
	result, err := db.backend.Recover(ctx, name, options)
	result.Problems, result.Steps, result.Losses = orEmpty(result.Problems), orEmpty(result.Steps), orEmpty(result.Losses)
	return result, err
}
