package tarn

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/engine"
)

// LoadOptions says how to apply a whole input.
type LoadOptions struct {
	// Delete deletes the input's keys instead of writing its rows.
	Delete bool
	// Partial leaves the columns that the input lacks as they are.
	Partial bool
	// Evolve adds the input's new columns to the table, once the input has proved valid.
	Evolve bool
	// NoTier leaves the changes in the changelog. Otherwise, in a folder,
	// the lake is current when the load returns. After [Connect] the server decides when to tier.
	NoTier bool
	// Progress, if set, is called as rows are applied.
	Progress func(applied, total int64)
	// DryRun checks the input and counts what it would change, and changes nothing.
	DryRun bool
	// DeleteMissing makes the table equal to the input, whatever its merge engine, and
	// writes only the difference. A row that is written during the load is not deleted.
	DeleteMissing bool
	// DeleteMost lets DeleteMissing delete more than half of the rows.
	DeleteMost bool
	// Source names where the input is from, and is stored with the write: the same
	// input from the same source is applied once, however often it is loaded.
	Source string
	// Refused, if set, hears of a row, counted from 0, that the table cannot take.
	// After a lost connection it may hear of a row again, or, if the result has
	// Replayed rows, not hear of one among those that SkipRefused left out.
	Refused func(row int64, reason error)
	// SkipRefused leaves out the rows that are bad only for what their key holds,
	// such as one that makes a sum overflow. Otherwise one of them fails the load.
	SkipRefused bool
}

func (o LoadOptions) convert() engine.LoadOptions {
	converted := engine.LoadOptions{
		Evolve: o.Evolve, NoTier: o.NoTier, Progress: o.Progress, DryRun: o.DryRun, DeleteMissing: o.DeleteMissing, DeleteMost: o.DeleteMost,
		Source: o.Source, Refused: o.Refused, SkipRefused: o.SkipRefused,
	}
	if o.Delete {
		converted.Mode, converted.Evolve = engine.Delete, false
	} else if o.Partial {
		converted.Mode = engine.Partial
	}
	return converted
}

// LoadResult says what a load did.
type LoadResult struct {
	WriteResult
	// RepeatedKeys counts the keys that the input has more than once.
	RepeatedKeys int64 `json:"repeated_keys"`
	// TieringStopped, of class ErrStopped, is set if the rows were written but could not go to the lake.
	TieringStopped error `json:"-"`
}

func loadResult(r engine.LoadResult, err error) (LoadResult, error) {
	return LoadResult{WriteResult: writeResult(r.Counts), RepeatedKeys: r.RepeatedKeys, TieringStopped: r.TieringStopped}, err
}

// Load applies an input of any size in bounded memory. It validates every row
// before it writes the first. If it then fails part-way, or the process dies,
// loading the same rows again resumes and applies nothing twice.
func (t *Table) Load(ctx context.Context, input array.RecordReader, options LoadOptions) (LoadResult, error) {
	return loadResult(t.table.Load(ctx, input, options.convert()))
}

// WhereOptions says how to change the rows that match a filter. Its fields are as in [LoadOptions].
type WhereOptions struct {
	NoTier   bool
	DryRun   bool
	Progress func(applied, total int64)
}

func (o WhereOptions) convert() engine.LoadOptions {
	return engine.LoadOptions{NoTier: o.NoTier, DryRun: o.DryRun, Progress: o.Progress}
}

// DeleteWhere deletes the rows that match a filter, written as [Query.Where] is.
// A row that is written after it matched is left alone, and counts as unchanged.
// No round runs meanwhile, so the lake gets all the deletes in one commit.
func (t *Table) DeleteWhere(ctx context.Context, where string, options WhereOptions) (LoadResult, error) {
	return loadResult(t.table.DeleteWhere(ctx, where, options.convert()))
}

// UpdateWhere gives the rows that match a filter the values in a batch of one row,
// whatever the merge engine. Otherwise it works as [Table.DeleteWhere] does.
func (t *Table) UpdateWhere(ctx context.Context, where string, values arrow.RecordBatch, options WhereOptions) (LoadResult, error) {
	input, err := array.NewRecordReader(values.Schema(), []arrow.RecordBatch{values})
	if err != nil {
		return LoadResult{}, err
	}
	defer input.Release()
	update := options.convert()
	update.Mode, update.Where = engine.Update, where
	return loadResult(t.table.Load(ctx, input, update))
}
