package tarn

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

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

// Load applies an input of any size in bounded memory. It validates every row
// before it writes the first. If it then fails part-way, or the process dies,
// loading the same rows again resumes and applies nothing twice.
func (t *Table) Load(ctx context.Context, input array.RecordReader, options LoadOptions) (LoadResult, error) {
	options.Evolve = options.Evolve && !options.Delete
	reply, err := t.table.Load(ctx, input, api.LoadRequest{LoadOptions: options})
	return reply.LoadResult, err
}

// WhereOptions says how to change the rows that match a filter. Its fields are as in [LoadOptions].
type WhereOptions struct {
	NoTier   bool
	DryRun   bool
	Progress func(applied, total int64)
}

func (o WhereOptions) convert() LoadOptions {
	return LoadOptions{NoTier: o.NoTier, DryRun: o.DryRun, Progress: o.Progress}
}

// DeleteWhere deletes the rows that match a filter, written as [Query.Where] is.
// A row that is written after it matched is left alone, and counts as unchanged.
// No round runs meanwhile, so the lake gets all the deletes in one commit.
func (t *Table) DeleteWhere(ctx context.Context, where string, options WhereOptions) (LoadResult, error) {
	return t.table.DeleteWhere(ctx, where, options.convert())
}

// UpdateWhere gives the rows that match a filter the values in a batch of one row,
// whatever the merge engine. Otherwise it works as [Table.DeleteWhere] does.
func (t *Table) UpdateWhere(ctx context.Context, where string, values arrow.RecordBatch, options WhereOptions) (LoadResult, error) {
	input, err := array.NewRecordReader(values.Schema(), []arrow.RecordBatch{values})
	if err != nil {
		return LoadResult{}, err
	}
	defer input.Release()
	reply, err := t.table.Load(ctx, input, api.LoadRequest{LoadOptions: options.convert(), Update: true, Where: where})
	return reply.LoadResult, err
}
