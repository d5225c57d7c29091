package tarn

import (
	"cmp"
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
// name, and converted if no value changes. The batch is one transaction,
// so one bad row refuses all of it. It may take up to 256 MB.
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

// Load applies an input of any size as one transaction, in bounded memory. Reads go on meanwhile, and
// show none of it before it has committed. Other writes to the table wait once the input has been read.
// To make it safe to repeat after a crash, give it an id.
func (t *Table) Load(ctx context.Context, input array.RecordReader, options LoadOptions) (LoadResult, error) {
	options.Evolve = options.Evolve && !options.Delete
	return t.table.Load(ctx, input, api.LoadRequest{LoadOptions: options})
}

// WhereOptions says how to change the rows that match a filter. Its fields are as in [LoadOptions].
type WhereOptions struct {
	NoTier    bool
	DryRun    bool
	Progress  func(applied, total int64)
	ID        string
	Committed func(LoadResult)
}

func (o WhereOptions) convert() LoadOptions {
	return LoadOptions{NoTier: o.NoTier, DryRun: o.DryRun, Progress: o.Progress, ID: o.ID, Committed: o.Committed}
}

// DeleteWhere deletes the rows that match a filter, written as [Query.Where] is, in one transaction.
// A row that is written after it matched is left alone, and counts as unchanged.
func (t *Table) DeleteWhere(ctx context.Context, where string, options WhereOptions) (LoadResult, error) {
	// An empty filter would stand for a delete by keys. A blank one is refused.
	request := api.LoadRequest{LoadOptions: options.convert(), Where: cmp.Or(where, " ")}
	request.Delete = true
	return t.table.Load(ctx, nil, request)
}

// UpdateWhere gives the rows that match a filter the values in a batch of one row,
// whatever the merge engine. Otherwise it works as [Table.DeleteWhere] does.
func (t *Table) UpdateWhere(ctx context.Context, where string, values arrow.RecordBatch, options WhereOptions) (LoadResult, error) {
	input := readerOf(values)
	defer input.Release()
	return t.table.Load(ctx, input, api.LoadRequest{LoadOptions: options.convert(), Update: true, Where: where})
}

// Truncate deletes every row in one transaction, whatever the merge engine and delete.behavior say, and returns
// how many there were. It runs no round. To give it an id, use [Transaction.Truncate].
func (t *Table) Truncate(ctx context.Context) (int64, error) {
	result, err := byName(ctx, t, func(t backendTable, ctx context.Context) (LoadResult, error) {
		return t.Load(ctx, nil, api.LoadRequest{LoadOptions: LoadOptions{NoTier: true}, Truncate: true})
	})
	return result.Deleted, err
}
