package parquetio

import (
	"math"

	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"github.com/tarn-db/tarn/internal/data/schema"
)

// The most digits of a decimal that is stored as an integer.
const (
	int32Digits = 9
	int64Digits = 18
)

var physicalTypes = map[schema.Kind]format.Type{
	schema.Boolean: format.Boolean, schema.Int: format.Int32, schema.Long: format.Int64,
	schema.Float: format.Float, schema.Double: format.Double, schema.Date: format.Int32,
	schema.Time: format.Int64, schema.Timestamp: format.Int64, schema.TimestampTZ: format.Int64,
	schema.String: format.ByteArray, schema.Binary: format.ByteArray,
	schema.UUID: format.FixedLenByteArray, schema.Fixed: format.FixedLenByteArray,
}

// schemaElements returns the Parquet schema that Iceberg gives these columns, depth first.
func schemaElements(fields []schema.Field) []format.SchemaElement {
	root := format.SchemaElement{Name: "table", NumChildren: thrift.New(int32(len(fields)))}
	return appendElements([]format.SchemaElement{root}, fields)
}

func appendElements(elements []format.SchemaElement, fields []schema.Field) []format.SchemaElement {
	for _, f := range fields {
		e := format.SchemaElement{Name: f.Name, FieldID: int32(f.ID), RepetitionType: thrift.New(format.Optional)}
		if f.Required {
			e.RepetitionType.Set(format.Required)
		}
		annotate(&e, f.Type)
		parts := thrift.New(int32(len(f.Type.Fields)))
		switch f.Type.Kind {
		case schema.Struct:
			e.NumChildren = parts
			elements = append(elements, e)
		case schema.List, schema.Map:
			e.NumChildren.Set(1)
			entries := format.SchemaElement{Name: "list", RepetitionType: thrift.New(format.Repeated), NumChildren: parts}
			if f.Type.Kind == schema.Map {
				entries.Name = "key_value"
			}
			elements = append(elements, e, entries)
		default:
			physical, length := storedType(f.Type)
			e.Type, e.TypeLength = thrift.New(physical), thrift.Null[int32]{V: int32(length), Valid: length > 0}
			elements = append(elements, e)
		}
		elements = appendElements(elements, f.Type.Fields)
	}
	return elements
}

// storedType also returns the length of a fixed-length type.
func storedType(t schema.Type) (format.Type, int) {
	switch {
	case t.Kind == schema.UUID || t.Kind == schema.Fixed:
		return format.FixedLenByteArray, t.PlainWidth()
	case t.Kind != schema.Decimal:
		return physicalTypes[t.Kind], 0
	case t.Precision <= int32Digits:
		return format.Int32, 0
	case t.Precision <= int64Digits:
		return format.Int64, 0
	default:
		bitsWithSign := float64(t.Precision)*math.Log2(10) + 1
		return format.FixedLenByteArray, int(math.Ceil(bitsWithSign / 8))
	}
}

// annotate sets the logical type, and the older converted type where there is one.
// Parquet requires that of local times too, though it means UTC to a reader that knows no other.
func annotate(e *format.SchemaElement, t schema.Type) {
	both := func(logical format.LogicalTypeValue, converted deprecated.ConvertedType) {
		e.LogicalType.Value = logical
		e.ConvertedType.Set(converted)
	}
	micros := format.TimeUnit{Value: &format.MicroSeconds{}}
	switch t.Kind {
	case schema.Decimal:
		e.Precision.Set(int32(t.Precision))
		e.Scale.Set(int32(t.Scale))
		both(&format.DecimalType{Precision: e.Precision.V, Scale: e.Scale.V}, deprecated.Decimal)
	case schema.Date:
		both(&format.DateType{}, deprecated.Date)
	case schema.Time:
		both(&format.TimeType{Unit: micros}, deprecated.TimeMicros)
	case schema.Timestamp:
		both(&format.TimestampType{Unit: micros}, deprecated.TimestampMicros)
	case schema.TimestampTZ:
		both(&format.TimestampType{IsAdjustedToUTC: true, Unit: micros}, deprecated.TimestampMicros)
	case schema.String:
		both(&format.StringType{}, deprecated.UTF8)
	case schema.UUID:
		e.LogicalType.Value = &format.UUIDType{}
	case schema.List:
		both(&format.ListType{}, deprecated.List)
	case schema.Map:
		both(&format.MapType{}, deprecated.Map)
	}
}

// holds reports whether a leaf's values are of type t, or of one that widens to it.
func holds(e *format.SchemaElement, t schema.Type) bool {
	scale, precision, isDecimal := decimalOf(e)
	if !e.Type.Valid || t.Nested() || isDecimal != (t.Kind == schema.Decimal) || needsRescaling(e) {
		return false
	}
	physical, length := e.Type.V, int(e.TypeLength.V)
	switch {
	case isDecimal:
		return scale == t.Scale && precision <= t.Precision && (physical == format.Int32 || physical == format.Int64 ||
			physical == format.FixedLenByteArray && length <= 16)
	case t.Kind == schema.Long && physical == format.Int32, t.Kind == schema.Double && physical == format.Float:
		return true
	default:
		return physical == physicalTypes[t.Kind] && (physical != format.FixedLenByteArray || length == t.PlainWidth())
	}
}

func decimalOf(e *format.SchemaElement) (scale, precision int, ok bool) {
	if d, ok := e.LogicalType.Value.(*format.DecimalType); ok {
		return int(d.Scale), int(d.Precision), true
	}
	return int(e.Scale.V), int(e.Precision.V), e.ConvertedType == thrift.New(deprecated.Decimal)
}

// needsRescaling reports whether the stored integers mean something else than
// Iceberg's do: times that are not microseconds, or unsigned numbers.
func needsRescaling(e *format.SchemaElement) bool {
	var unit format.TimeUnit
	switch logical := e.LogicalType.Value.(type) {
	case *format.TimeType:
		unit = logical.Unit
	case *format.TimestampType:
		unit = logical.Unit
	case *format.IntType:
		return !logical.IsSigned && logical.BitWidth >= 32
	default:
		converted := e.ConvertedType.V
		return converted == deprecated.TimeMillis || converted == deprecated.TimestampMillis ||
			converted == deprecated.Uint32 || converted == deprecated.Uint64
	}
	_, isMicros := unit.Value.(*format.MicroSeconds)
	return !isMicros
}
