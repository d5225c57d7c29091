package tarn

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/tablet"
)

// WriteResult says what became of a write's rows. After an error, the error says how many were applied.
type WriteResult struct {
	Inserted int64 `json:"inserted"`
	Updated  int64 `json:"updated"`
	Deleted  int64 `json:"deleted"`
	// Unchanged counts rows that left their key as it was: an equal row, one that
	// the merge engine passed over, or a delete of an absent key.
	Unchanged int64 `json:"unchanged"`
	// Ignored counts deletes that the option delete.behavior dropped.
	Ignored int64 `json:"ignored"`
	// Replayed counts rows left out because an earlier try had applied them.
	Replayed int64 `json:"replayed"`
}

func writeResult(c tablet.Counts) WriteResult {
	return WriteResult{Inserted: c.Inserted, Updated: c.Updated, Deleted: c.Deleted, Unchanged: c.Unchanged, Ignored: c.Ignored, Replayed: c.Replayed}
}

// WriteOption changes how one batch is written.
type WriteOption func(*writeOptions)

type writeOptions struct {
	partial  bool
	identity engine.Identity
}

// WithSequence makes a write safe to retry, across restarts too: it is skipped
// unless sequence is above the writer's last. Number each writer's batches from
// 1, and send the next only when the last has succeeded.
func WithSequence(writer string, sequence uint64) WriteOption {
	return func(o *writeOptions) { o.identity = engine.Identity{Writer: writer, Sequence: sequence} }
}

// WithPartial makes an upsert leave the columns that the batch lacks as they are. A null is still a value.
func WithPartial() WriteOption { return func(o *writeOptions) { o.partial = true } }

// Upsert writes rows, later ones after earlier ones. Columns are matched by
// name, and converted if no value changes. One bad row refuses the batch. The
// batch is atomic within each bucket, and may take up to 256 MB.
func (t *Table) Upsert(ctx context.Context, rows arrow.RecordBatch, options ...WriteOption) (WriteResult, error) {
	return t.write(ctx, rows, engine.Upsert, options)
}

// Delete deletes the rows that have the keys in a batch. In a versioned table the
// batch may also have the version column.
func (t *Table) Delete(ctx context.Context, keys arrow.RecordBatch, options ...WriteOption) (WriteResult, error) {
	return t.write(ctx, keys, engine.Delete, options)
}

func (t *Table) write(ctx context.Context, batch arrow.RecordBatch, mode engine.Mode, options []WriteOption) (WriteResult, error) {
	var chosen writeOptions
	for _, option := range options {
		option(&chosen)
	}
	if chosen.partial && mode == engine.Upsert {
		mode = engine.Partial
	}
	counts, err := t.table.Write(ctx, batch, mode, chosen.identity)
	return writeResult(counts), err
}
