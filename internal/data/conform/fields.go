package conform

import (
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/extensions"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// Fields returns the table columns, without ids, that hold a foreign schema's
// values. Nanoseconds become microseconds: Batch refuses a value that needs more.
func Fields(s *arrow.Schema) ([]schema.Field, error) {
	fields, err := fieldsOf(s.Fields(), "column")
	if err != nil {
		return nil, err
	}
	if err := schema.Check(fields); err != nil {
		return nil, err
	}
	return fields, nil
}

func fieldsOf(foreign []arrow.Field, label string) ([]schema.Field, error) {
	fields := make([]schema.Field, len(foreign))
	for i, f := range foreign {
		t, err := TypeOf(f.Type)
		if err != nil {
			return nil, fmt.Errorf("%s %q: %w", label, f.Name, err)
		}
		fields[i] = schema.Field{Name: f.Name, Type: t, Required: !f.Nullable && f.Type.ID() != arrow.NULL}
	}
	return fields, nil
}

var kinds = map[arrow.Type]schema.Kind{
	arrow.BOOL: schema.Boolean,
	arrow.INT8: schema.Int, arrow.INT16: schema.Int, arrow.INT32: schema.Int, arrow.UINT8: schema.Int, arrow.UINT16: schema.Int,
	arrow.INT64: schema.Long, arrow.UINT32: schema.Long,
	arrow.FLOAT16: schema.Float, arrow.FLOAT32: schema.Float, arrow.FLOAT64: schema.Double,
	arrow.DATE32: schema.Date, arrow.DATE64: schema.Date,
	arrow.TIME32: schema.Time, arrow.TIME64: schema.Time,
	arrow.STRING: schema.String, arrow.LARGE_STRING: schema.String, arrow.STRING_VIEW: schema.String, arrow.NULL: schema.String,
	arrow.BINARY: schema.Binary, arrow.LARGE_BINARY: schema.Binary, arrow.BINARY_VIEW: schema.Binary,
}

// TypeOf returns the type that Fields gives a column. It does not check the type against the limits of a table.
func TypeOf(foreign arrow.DataType) (schema.Type, error) {
	switch t := foreign.(type) {
	case *extensions.UUIDType:
		return schema.Type{Kind: schema.UUID}, nil
	case *extensions.Bool8Type:
		return schema.Type{Kind: schema.Boolean}, nil
	case arrow.ExtensionType:
		return TypeOf(t.StorageType())
	case *arrow.DictionaryType:
		return TypeOf(t.ValueType)
	case *arrow.RunEndEncodedType:
		return TypeOf(t.Encoded())
	case *arrow.Uint64Type:
		return schema.Type{Kind: schema.Decimal, Precision: len("18446744073709551615")}, nil
	case arrow.DecimalType:
		whole, scale := max(int(t.GetPrecision()-t.GetScale()), 0), max(int(t.GetScale()), 0)
		return schema.Type{Kind: schema.Decimal, Precision: whole + scale, Scale: scale}, nil
	case *arrow.FixedSizeBinaryType:
		return schema.Type{Kind: schema.Fixed, Length: t.ByteWidth}, nil
	case *arrow.TimestampType:
		if t.TimeZone == "" {
			return schema.Type{Kind: schema.Timestamp}, nil
		}
		return schema.Type{Kind: schema.TimestampTZ}, nil
	case *arrow.MapType:
		key, value := t.KeyField(), t.ItemField()
		key.Name, key.Nullable, value.Name = "key", false, "value"
		return nested(schema.Map, key, value)
	case arrow.ListLikeType:
		element := t.ElemField()
		element.Name = "element"
		return nested(schema.List, element)
	case *arrow.StructType:
		return nested(schema.Struct, t.Fields()...)
	}
	if kind, ok := kinds[foreign.ID()]; ok {
		return schema.Type{Kind: kind}, nil
	}
	return schema.Type{}, errs.Invalidf("no table type holds the Arrow type %s. Cast it to a number or a string first", foreign)
}

func nested(kind schema.Kind, parts ...arrow.Field) (schema.Type, error) {
	fields, err := fieldsOf(parts, "in")
	return schema.Type{Kind: kind, Fields: fields}, err
}

// Widens reports whether a column of the first type can become the second, which holds more.
func Widens(from, to schema.Type) bool {
	moreDigits := from.Kind == schema.Decimal && to.Kind == schema.Decimal && to.Scale == from.Scale && to.Precision > from.Precision
	return moreDigits || from.Kind == schema.Int && to.Kind == schema.Long || from.Kind == schema.Float && to.Kind == schema.Double
}
