package write

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/util"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/stream"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// openMatches returns the input of an update, or of a delete that has a filter: the rows that match when the call
// starts, each of which is changed unless it is written meanwhile. It is nil if the transaction has committed already.
func (l *load) openMatches(ctx context.Context, input array.RecordReader) (_ array.RecordReader, err error) {
	if strings.TrimSpace(l.Where) == "" {
		return nil, errs.Invalidf("the filter is empty. To change every row, use the filter TRUE")
	}
	l.Evolve, l.DeleteMissing, l.SkipRefused, l.Source, l.Refused = false, false, false, "", nil
	values := array.NewRecordBatch(arrow.NewSchema(nil, nil), nil, 1)
	if l.Update {
		if values, err = l.readValues(input); err != nil {
			return nil, err
		}
	}
	for i, column := range values.Columns() {
		_, _ = fmt.Fprintf(l.tx.digest, "%q%t%q", values.ColumnName(i), column.IsNull(0), column.ValueStr(0))
	}
	if l.tx.earlier != nil {
		return nil, nil
	}
	return l.matches(ctx, l.Where, values)
}

// readValues returns an update's one row. Its memory is the garbage collector's.
func (l *load) readValues(input array.RecordReader) (values arrow.RecordBatch, err error) {
	errOneRow := errs.Invalidf("an update needs one row of new values")
	for input != nil && input.Next() {
		switch given := input.RecordBatch(); {
		case given.NumRows() == 0:
		case values != nil || given.NumRows() > 1 || given.NumCols() == 0:
			return nil, errOneRow
		default:
			if values, err = newValues(l.table.Version(), given); err != nil {
				return nil, err
			}
		}
	}
	if input != nil && input.Err() != nil {
		return nil, input.Err()
	} else if values == nil {
		return nil, errOneRow
	}
	return values, nil
}

func newValues(v *catalog.Version, given arrow.RecordBatch) (arrow.RecordBatch, error) {
	names := make([]string, given.NumCols())
	for i := range names {
		names[i] = given.ColumnName(i)
	}
	fields, err := conform.Match(names, v.Schema().Fields)
	if err != nil {
		return nil, err
	}
	if at := slices.IndexFunc(fields, func(f schema.Field) bool { return slices.Contains(v.Key, f.ID) }); at >= 0 {
		return nil, errs.Invalidf("column %q is in the primary key, which an update cannot change", fields[at].Name)
	}
	values, err := conform.Batch(given, fields)
	if bad, isRow := errors.AsType[*conform.RowError](err); isRow {
		return nil, errs.Invalidf("column %q: %w", bad.Column, bad.Err)
	}
	return values, err
}

// matches returns the key and the change.ExpectedField of each row that a filter matches, and then values' one row.
func (w *Writer) matches(ctx context.Context, where string, values arrow.RecordBatch) (array.RecordReader, error) {
	keys, err := w.reader.Scan(ctx, api.Query{Columns: schema.Names(w.table.Definition().KeyFields()), Where: where, RowID: true})
	if err != nil {
		return nil, err
	}
	fields := keys.Schema().Fields()
	fields[len(fields)-1] = change.ExpectedField
	for _, f := range values.Schema().Fields() {
		f.Type = &arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int32, ValueType: f.Type}
		fields = append(fields, f)
	}
	layout, step := arrow.NewSchema(fields, nil), row.BatchBytes/(util.TotalRecordSize(values)+1)+1
	task := func(_ context.Context, emit stream.Emit) error {
		for keys.Next() {
			for batch, from := keys.RecordBatch(), int64(0); from < batch.NumRows(); from += step {
				if err := emit(withValues(layout, batch.NewSlice(from, min(from+step, batch.NumRows())), values)); err != nil {
					return err
				}
			}
		}
		return keys.Err()
	}
	return stream.Run(ctx, layout, []stream.Task{task}, -1, keys.Release), nil
}

// withValues takes over keys, and repeats values beside each as a dictionary of one entry.
func withValues(layout *arrow.Schema, keys, values arrow.RecordBatch) arrow.RecordBatch {
	defer keys.Release()
	columns := slices.Clone(keys.Columns())
	if values.NumCols() > 0 {
		zeros := schema.Repeat(schema.Type{Kind: schema.Int}, int64(0), int(keys.NumRows()))
		defer zeros.Release()
		for _, value := range values.Columns() {
			repeated := array.NewDictionaryArray(layout.Field(len(columns)).Type, zeros, value)
			defer repeated.Release()
			columns = append(columns, repeated)
		}
	}
	return array.NewRecordBatch(layout, columns, keys.NumRows())
}
