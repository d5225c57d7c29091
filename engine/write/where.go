package write

import (
	"context"
	"errors"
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

// DeleteWhere deletes the rows that match a filter when the call starts, unless they are written meanwhile.
func (w *Writer) DeleteWhere(ctx context.Context, where string, options api.LoadOptions) (api.LoadResult, error) {
	options.Delete = true
	none := array.NewRecordBatch(arrow.NewSchema(nil, nil), nil, 1)
	reply, err := w.changeMatches(ctx, none, api.LoadRequest{LoadOptions: options, Where: where})
	return reply.LoadResult, err
}

// update gives the rows that match options.Where the values of input's one row, unless they are written meanwhile.
func (w *Writer) update(ctx context.Context, input array.RecordReader, options api.LoadRequest) (api.LoadReply, error) {
	errOneRow := errs.Invalidf("an update needs one row of new values")
	var values arrow.RecordBatch
	for input.Next() {
		switch given := input.RecordBatch(); {
		case given.NumRows() == 0:
		case values != nil || given.NumRows() > 1 || given.NumCols() == 0:
			return api.LoadReply{}, errOneRow
		default:
			var err error
			if values, err = newValues(w.table.Version(), given); err != nil {
				return api.LoadReply{}, err
			}
			defer values.Release()
		}
	}
	if err := input.Err(); err != nil {
		return api.LoadReply{}, err
	} else if values == nil {
		return api.LoadReply{}, errOneRow
	}
	return w.changeMatches(ctx, values, options)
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

func (w *Writer) changeMatches(ctx context.Context, values arrow.RecordBatch, o api.LoadRequest) (api.LoadReply, error) {
	if strings.TrimSpace(o.Where) == "" {
		return api.LoadReply{}, errs.Invalidf("the filter is empty. To change every row, use the filter TRUE")
	}
	// A second try works its keys out again.
	options := api.LoadRequest{
		LoadOptions: api.LoadOptions{Delete: o.Delete, NoTier: o.NoTier, Progress: o.Progress, DryRun: o.DryRun},
		Update:      o.Update, Fresh: true, ID: o.ID, EarlierTries: o.EarlierTries,
	}
	return w.load(ctx, options, func(ctx context.Context) (array.RecordReader, error) { return w.matches(ctx, o.Where, values) })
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
