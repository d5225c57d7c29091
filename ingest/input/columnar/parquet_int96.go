package columnar

import (
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
)

// An INT96 timestamp is the nanoseconds of a day, and then that day's Julian number.
const (
	int96Bytes    = 12
	julianDay1970 = 2_440_588
)

func (b *parquetBatches) hasInt96(field pqarrow.SchemaField) bool {
	return len(b.int96) > 0 && slices.ContainsFunc(appendLeaves(nil, field), func(leaf int) bool { return b.int96[leaf] })
}

// withTimestamps turns the INT96 bytes in a column, at any depth, into timestamps. It releases values.
func (b *parquetBatches) withTimestamps(values arrow.Array, field pqarrow.SchemaField) (arrow.Array, error) {
	defer values.Release()
	if raw, isLeaf := values.(*array.FixedSizeBinary); isLeaf {
		return timestampsOf(raw)
	}
	data := values.Data()
	children, parts := slices.Clone(data.Children()), data.DataType().(arrow.NestedType).Fields()
	for i, part := range field.Children {
		if b.hasInt96(part) {
			converted, err := b.withTimestamps(array.MakeFromData(children[i]), part)
			if err != nil {
				return nil, err
			}
			defer converted.Release()
			children[i], parts[i].Type = converted.Data(), converted.DataType()
		}
	}
	data = array.NewData(withParts(data.DataType(), parts), data.Len(), data.Buffers(), children, data.NullN(), data.Offset())
	defer data.Release()
	return array.MakeFromData(data), nil
}

func withParts(nested arrow.DataType, parts []arrow.Field) arrow.DataType {
	switch t := nested.(type) {
	case *arrow.MapType:
		pair := parts[0].Type.(*arrow.StructType)
		return arrow.MapOfFields(pair.Field(0), pair.Field(1))
	case *arrow.ListType:
		return arrow.ListOfField(parts[0])
	case *arrow.LargeListType:
		return arrow.LargeListOfField(parts[0])
	case *arrow.FixedSizeListType:
		return arrow.FixedSizeListOfField(t.Len(), parts[0])
	default:
		return arrow.StructOf(parts...)
	}
}

// timestampsOf gives microseconds, or nanoseconds if a value needs them, so that package conform refuses that value's row.
func timestampsOf(raw *array.FixedSizeBinary) (arrow.Array, error) {
	unit := arrow.Microsecond
	for i := range raw.Len() {
		if raw.IsValid(i) && int64(binary.LittleEndian.Uint64(raw.Value(i)))%1000 != 0 {
			unit = arrow.Nanosecond
		}
	}
	builder := array.NewTimestampBuilder(memory.DefaultAllocator, &arrow.TimestampType{Unit: unit, TimeZone: "UTC"})
	defer builder.Release()
	builder.Reserve(raw.Len())
	perDay := int64(24 * time.Hour / unit.Multiplier())
	for i := range raw.Len() {
		if raw.IsNull(i) {
			builder.AppendNull()
			continue
		}
		// Some writers count back from the day's start for a time before 1970.
		ticks := int64(binary.LittleEndian.Uint64(raw.Value(i))) / int64(unit.Multiplier())
		days := int64(int32(binary.LittleEndian.Uint32(raw.Value(i)[8:]))) - julianDay1970
		if max(days, -days) >= math.MaxInt64/perDay || max(ticks, -ticks) >= perDay {
			return nil, errors.New("the INT96 timestamps are out of range, or finer than a microsecond. Write them as Parquet timestamps in microseconds")
		}
		builder.Append(arrow.Timestamp(days*perDay + ticks))
	}
	return builder.NewArray(), nil
}
