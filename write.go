package tarn

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/api"
)

// WriteOption changes how one batch is written.
type WriteOption func(*writeOptions)

type writeOptions struct {
	partial  bool
	identity api.Identity
}

// WithSequence makes a write safe to retry, across restarts too: it is skipped
// unless sequence is above the writer's last. Number each writer's batches from
// 1, and send the next only when the last has succeeded.
func WithSequence(writer string, sequence uint64) WriteOption {
	return func(o *writeOptions) { o.identity = api.Identity{Writer: writer, Sequence: sequence} }
}

// WithPartial makes an upsert leave the columns that the batch lacks as they are. A null is still a value.
func WithPartial() WriteOption { return func(o *writeOptions) { o.partial = true } }

// Upsert writes rows, later ones after earlier ones. Columns are matched by
// name, and converted if no value changes. One bad row refuses the batch. The
// batch is atomic within each bucket, and may take up to 256 MB.
func (t *Table) Upsert(ctx context.Context, rows arrow.RecordBatch, options ...WriteOption) (WriteResult, error) {
	return t.write(ctx, rows, api.Upsert, options)
}

// Delete deletes the rows that have the keys in a batch. In a versioned table the
// batch may also have the version column.
func (t *Table) Delete(ctx context.Context, keys arrow.RecordBatch, options ...WriteOption) (WriteResult, error) {
	return t.write(ctx, keys, api.Delete, options)
}

func (t *Table) write(ctx context.Context, batch arrow.RecordBatch, mode api.Mode, options []WriteOption) (WriteResult, error) {
	var chosen writeOptions
	for _, option := range options {
		option(&chosen)
	}
	if chosen.partial && mode == api.Upsert {
		mode = api.Partial
	}
	return t.table.Write(ctx, batch, mode, chosen.identity)
}
