package schema

import (
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/arrow/extensions"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

var arrowTypes = map[Kind]arrow.DataType{
	Boolean:     arrow.FixedWidthTypes.Boolean,
	Int:         arrow.PrimitiveTypes.Int32,
	Long:        arrow.PrimitiveTypes.Int64,
	Float:       arrow.PrimitiveTypes.Float32,
	Double:      arrow.PrimitiveTypes.Float64,
	Date:        arrow.FixedWidthTypes.Date32,
	Time:        arrow.FixedWidthTypes.Time64us,
	Timestamp:   &arrow.TimestampType{Unit: arrow.Microsecond},
	TimestampTZ: &arrow.TimestampType{Unit: arrow.Microsecond, TimeZone: "UTC"},
	String:      arrow.BinaryTypes.String,
	UUID:        extensions.NewUUIDType(),
	Binary:      arrow.BinaryTypes.Binary,
}

// Arrow returns the one Arrow type that holds t everywhere inside Tarn.
func (t Type) Arrow() arrow.DataType {
	switch t.Kind {
	case Decimal:
		return &arrow.Decimal128Type{Precision: int32(t.Precision), Scale: int32(t.Scale)}
	case Fixed:
		return &arrow.FixedSizeBinaryType{ByteWidth: t.Length}
	case List:
		return arrow.ListOfField(arrowFields(t.Fields)[0])
	case Map:
		return arrow.MapOf(t.Fields[0].Type.Arrow(), t.Fields[1].Type.Arrow())
	case Struct:
		return arrow.StructOf(arrowFields(t.Fields)...)
	default:
		return arrowTypes[t.Kind]
	}
}

func arrowFields(fields []Field) []arrow.Field {
	converted := make([]arrow.Field, len(fields))
	for i, f := range fields {
		converted[i] = arrow.Field{Name: f.Name, Type: f.Type.Arrow(), Nullable: !f.Required}
	}
	return converted
}

// ArrowSchema returns the schema of batches that hold these fields.
func ArrowSchema(fields []Field) *arrow.Schema { return arrow.NewSchema(arrowFields(fields), nil) }

// ValueAt returns a value of an array whose type came from Type.Arrow and is not
// nested. A string shares the array's memory.
func ValueAt(values arrow.Array, i int) Value {
	if values.IsNull(i) {
		return nil
	}
	switch a := values.(type) {
	case *array.Boolean:
		return a.Value(i)
	case *array.Int32:
		return int64(a.Value(i))
	case *array.Int64:
		return a.Value(i)
	case *array.Date32:
		return int64(a.Value(i))
	case *array.Time64:
		return int64(a.Value(i))
	case *array.Timestamp:
		return int64(a.Value(i))
	case *array.Float32:
		return float64(a.Value(i))
	case *array.Float64:
		return a.Value(i)
	case *array.Decimal128:
		return a.Value(i)
	case *array.String:
		return a.Value(i)
	case *array.Binary:
		return a.ValueString(i)
	case *array.FixedSizeBinary:
		return string(a.Value(i))
	default:
		return ValueAt(values.(array.ExtensionArray).Storage(), i)
	}
}

// AppendValue appends a value to a builder whose type came from Type.Arrow.
func AppendValue(builder array.Builder, v Value) {
	if v == nil {
		builder.AppendNull()
		return
	}
	switch b := builder.(type) {
	case *array.BooleanBuilder:
		b.Append(v.(bool))
	case *array.Int32Builder:
		b.Append(int32(v.(int64)))
	case *array.Int64Builder:
		b.Append(v.(int64))
	case *array.Date32Builder:
		b.Append(arrow.Date32(v.(int64)))
	case *array.Time64Builder:
		b.Append(arrow.Time64(v.(int64)))
	case *array.TimestampBuilder:
		b.Append(arrow.Timestamp(v.(int64)))
	case *array.Float32Builder:
		b.Append(float32(v.(float64)))
	case *array.Float64Builder:
		b.Append(v.(float64))
	case *array.Decimal128Builder:
		b.Append(v.(decimal128.Num))
	case *array.StringBuilder:
		b.Append(v.(string))
	case *array.BinaryBuilder:
		b.AppendString(v.(string))
	case *array.FixedSizeBinaryBuilder:
		b.Append([]byte(v.(string)))
	default:
		builder.(*extensions.UUIDBuilder).AppendBytes([16]byte([]byte(v.(string))))
	}
}

// Repeat returns an array of n copies of v.
func Repeat(t Type, v Value, n int) arrow.Array {
	builder := array.NewBuilder(memory.DefaultAllocator, t.Arrow())
	defer builder.Release()
	builder.Reserve(n)
	for range n {
		AppendValue(builder, v)
	}
	return builder.NewArray()
}

const absentKey = "tarn.absent"

// AbsentField describes the extra column of a partial write whose rows lack
// different columns. Bit i of a value is set if the row lacks the batch's column i.
var AbsentField = arrow.Field{
	Name: absentKey, Type: arrow.BinaryTypes.Binary, Metadata: arrow.NewMetadata([]string{absentKey}, []string{"bitmap"}),
}

// MarksAbsent reports whether f is AbsentField, rather than a user's column of that name.
func MarksAbsent(f arrow.Field) bool { return f.Equal(AbsentField) }
