package ingest

import (
	"context"
	"errors"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn"
)

// pastTable is a table under columns that it had.
type pastTable struct {
	*tarn.Table
	description tarn.Description
	schema      *arrow.Schema
}

func (t pastTable) Describe() tarn.Description { return t.description }
func (t pastTable) Schema() *arrow.Schema      { return t.schema }

// repeat is for files that have been refused under an id. If that has committed, it reads them under
// the table's earlier columns, so that no alter keeps them from being known again (R19).
func (f *Files) repeat(ctx context.Context, table *tarn.Table, options tarn.LoadOptions) (_ tarn.LoadResult, isRepeat bool, _ error) {
	again := *f
	if f.options.Reject != nil {
		again.options.Reject = func(Rejection) error { return nil } // The first run has listed them.
	}
	options.Evolve = false
	asked := false
	for description, schema := range table.Past() {
		if !asked {
			if outcome, err := table.Settle(ctx, options.ID); err != nil || !outcome.Committed {
				break
			}
			asked = true
		}
		if result, err := again.load(ctx, pastTable{table, description, schema}, options); !errors.Is(err, tarn.ErrInvalid) {
			return result, true, err
		}
	}
	return tarn.LoadResult{}, false, nil
}
