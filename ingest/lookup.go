package ingest

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/ingest/input"
	"github.com/tarn-db/tarn/source"
)

// lookupKeys keeps one call's rows within a table's limit, unless they average over 64 KB.
const lookupKeys = 4096

// Lookup emits the rows of the files' keys, in the files' order, and returns how
// many keys had none. A batch is valid only during emit.
func (f *Files) Lookup(ctx context.Context, table *tarn.Table, emit func(arrow.RecordBatch) error) (missing int64, err error) {
	columns, err := source.ColumnsOf(table)
	if err != nil {
		return 0, err
	}
	keys, err := f.input.Read(ctx, input.Read{Columns: source.Columns{Fields: columns.Fields}, Want: input.Want{Required: columns.Key, Only: columns.Key}})
	if err != nil {
		return 0, err
	}
	defer keys.Release()
	lookup := func(some arrow.RecordBatch) error {
		defer some.Release()
		rows, err := table.Lookup(ctx, some)
		if err != nil {
			return err
		}
		defer rows.Release()
		missing += some.NumRows() - rows.NumRows()
		return emit(rows)
	}
	for keys.Next() {
		batch := keys.RecordBatch()
		for start := int64(0); start < batch.NumRows(); start += lookupKeys {
			if err := lookup(batch.NewSlice(start, min(start+lookupKeys, batch.NumRows()))); err != nil {
				return missing, err
			}
		}
	}
	return missing, keys.Err()
}
