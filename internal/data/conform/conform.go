// Package conform turns Arrow data from anywhere into the one Arrow form that
// each table type has, and refuses whatever would lose something on the way.
package conform

import (
	"errors"
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// RowError is a value that its column cannot take. Its class is errs.ErrInvalid.
type RowError struct {
	// Row is the index in the batch. The message counts from 1.
	Row    int
	Column string
	Err    error
}

func (e *RowError) Error() string {
	return fmt.Sprintf("row %d, column %q: %v", e.Row+1, e.Column, e.Err)
}

// Unwrap returns the class and the cause.
func (e *RowError) Unwrap() []error { return []error{errs.ErrInvalid, e.Err} }

// ErrNull is the cause of a RowError for a null where a value is required.
var ErrNull = errors.New("a value is required, and this one is null")

// MaxKeyBytes limits each value of a primary key.
const MaxKeyBytes = 16 << 10

// KeyTooLong is the cause of a RowError for a key past MaxKeyBytes.
func KeyTooLong(bytes int) error {
	return errs.Invalidf("a key of %d bytes is past the limit of %d", bytes, MaxKeyBytes)
}

// Batch returns the batch with column i as fields[i], sharing the memory of
// every column that needs no change. The caller releases both batches. A value
// that does not fit gives a *RowError.
func Batch(batch arrow.RecordBatch, fields []schema.Field) (arrow.RecordBatch, error) {
	if int(batch.NumCols()) != len(fields) {
		return nil, errs.Invalidf("the batch has %d columns, and %d are expected", batch.NumCols(), len(fields))
	}
	target := schema.ArrowSchema(fields)
	columns := make([]arrow.Array, len(fields))
	var first *RowError
	for i, f := range fields {
		values := batch.Column(i)
		if int64(values.Len()) < batch.NumRows() {
			return nil, errs.Invalidf("column %q has %d values for %d rows", f.Name, values.Len(), batch.NumRows())
		}
		converted, row, err := convert(values, int(batch.NumRows()), f, target.Field(i).Type)
		if err == nil {
			defer converted.Release()
			columns[i] = converted
			row, err = check(converted, f, 0, converted.Len())
		}
		if err != nil && (first == nil || row < first.Row) {
			first = &RowError{Row: row, Column: f.Name, Err: err}
		}
	}
	if first != nil {
		return nil, first
	}
	return array.NewRecordBatch(target, columns, batch.NumRows()), nil
}

func convert(values arrow.Array, rows int, f schema.Field, target arrow.DataType) (arrow.Array, int, error) {
	if sameLayout(values.DataType(), target) {
		data := relabel(values.Data(), target, rows)
		defer data.Release()
		return array.MakeFromData(data), 0, nil
	}
	builder := array.NewBuilder(memory.DefaultAllocator, target)
	defer builder.Release()
	builder.Reserve(rows)
	copyValue := newCopier(values, f, builder)
	for row := range rows {
		if err := copyValue(row); err != nil {
			return nil, row, err
		}
	}
	return builder.NewArray(), 0, nil
}

// sameLayout reports whether the same buffers mean the same values in both
// types, provided that they pass check.
func sameLayout(from, to arrow.DataType) bool {
	switch from := from.(type) {
	case *arrow.TimestampType:
		to, ok := to.(*arrow.TimestampType)
		return ok && from.Unit == to.Unit && (to.TimeZone != "" || isUTC(from.TimeZone))
	case *arrow.Decimal128Type:
		to, ok := to.(*arrow.Decimal128Type)
		return ok && from.Scale == to.Scale
	case *arrow.BinaryType:
		return to.ID() == arrow.BINARY || to.ID() == arrow.STRING
	case *arrow.ListType, *arrow.MapType, *arrow.StructType:
		if from.ID() != to.ID() {
			return false
		}
		have, want := from.(arrow.NestedType).Fields(), to.(arrow.NestedType).Fields()
		same := len(have) == len(want)
		for i := 0; same && i < len(have); i++ {
			same = (from.ID() != arrow.STRUCT || have[i].Name == want[i].Name) && sameLayout(have[i].Type, want[i].Type)
		}
		return same
	default:
		return arrow.TypeEqual(from, to)
	}
}

// relabel gives the first rows of data a type of the same layout.
func relabel(data arrow.ArrayData, to arrow.DataType, rows int) arrow.ArrayData {
	var children []arrow.ArrayData
	for i, child := range data.Children() {
		child = relabel(child, to.(arrow.NestedType).Fields()[i].Type, child.Len())
		defer child.Release()
		children = append(children, child)
	}
	nulls := data.NullN()
	if rows != data.Len() && nulls != 0 {
		nulls = array.UnknownNullCount
	}
	return array.NewData(to, rows, data.Buffers(), children, nulls, data.Offset())
}

// isUTC reports whether a timestamp's clock time in this zone is its stored value.
func isUTC(zone string) bool {
	return zone == "" || zone == "UTC" || zone == "Etc/UTC" || zone == "Z" || zone == "+00:00"
}
