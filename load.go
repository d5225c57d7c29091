package tarn

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/api"
)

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
