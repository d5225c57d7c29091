package text

import (
	"math"
	"strconv"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"

	"github.com/tarn-db/tarn/internal/data/schema"
)

const hexDigits = "0123456789abcdef"

// Append appends the canonical text of a value, which Parse reads back as the
// same value. It appends nothing for null.
func Append(dst []byte, t schema.Type, v schema.Value) []byte {
	switch v := v.(type) {
	case int64:
		return appendInt(dst, t.Kind, v)
	case string:
		return appendBytes(dst, t.Kind, v)
	case float64:
		return appendFloat(dst, t.Kind, v)
	case decimal128.Num:
		return appendDecimal(dst, t.Scale, v)
	case bool:
		return strconv.AppendBool(dst, v)
	default:
		return dst
	}
}

// AppendAt is Append for a value of a canonical array, without the allocation
// that a schema.Value costs. A nested value is written as JSON.
func AppendAt(dst []byte, t schema.Type, values arrow.Array, i int) []byte {
	if values.IsNull(i) {
		return dst
	}
	switch a := values.(type) {
	case *array.Int32:
		return appendInt(dst, t.Kind, int64(a.Value(i)))
	case *array.Int64:
		return appendInt(dst, t.Kind, a.Value(i))
	case *array.Date32:
		return appendInt(dst, t.Kind, int64(a.Value(i)))
	case *array.Timestamp:
		return appendInt(dst, t.Kind, int64(a.Value(i)))
	case *array.Float64:
		return appendFloat(dst, t.Kind, a.Value(i))
	case *array.Decimal128:
		return appendDecimal(dst, t.Scale, a.Value(i))
	case *array.String:
		return append(dst, a.Value(i)...)
	case *array.List, *array.Map, *array.Struct:
		return AppendJSON(dst, t, values, i)
	default:
		return Append(dst, t, schema.ValueAt(values, i))
	}
}

func appendInt(dst []byte, kind schema.Kind, v int64) []byte {
	switch kind {
	case schema.Date:
		return appendDate(dst, v)
	case schema.Time:
		return appendTime(dst, v)
	case schema.Timestamp:
		return appendTimestamp(dst, v)
	case schema.TimestampTZ:
		return append(appendTimestamp(dst, v), 'Z')
	default:
		return strconv.AppendInt(dst, v, 10)
	}
}

func appendBytes(dst []byte, kind schema.Kind, v string) []byte {
	if kind == schema.String {
		return append(dst, v...)
	}
	dashed := kind == schema.UUID
	for i := range len(v) {
		if dashed && i >= 4 && i <= 10 && i%2 == 0 {
			dst = append(dst, '-')
		}
		dst = append(dst, hexDigits[v[i]>>4], hexDigits[v[i]&15])
	}
	return dst
}

// AppendJSON appends a value of a canonical array as JSON. Decimals are numbers,
// NaN and the infinities are strings, and a map is an object.
func AppendJSON(dst []byte, t schema.Type, values arrow.Array, i int) []byte {
	return AppendJSONWith(AppendJSONString, dst, t, values, i)
}

// A Quoter appends a string as JSON.
type Quoter func(dst []byte, s string) []byte

// AppendJSONWith is AppendJSON with another way to write the values of the string type.
func AppendJSONWith(quote Quoter, dst []byte, t schema.Type, values arrow.Array, i int) []byte {
	if values.IsNull(i) {
		return append(dst, "null"...)
	}
	switch t.Kind {
	case schema.Boolean, schema.Int, schema.Long, schema.Decimal:
		return AppendAt(dst, t, values, i)
	case schema.Float, schema.Double:
		if v := floatAt(values, i); !math.IsNaN(v) && !math.IsInf(v, 0) {
			return appendFloat(dst, t.Kind, v)
		}
	case schema.String:
		return quote(dst, values.(*array.String).Value(i))
	case schema.List:
		return appendList(quote, dst, t, values.(*array.List), i)
	case schema.Map:
		return appendMap(quote, dst, t, values.(*array.Map), i)
	case schema.Struct:
		return appendStruct(quote, dst, t, values.(*array.Struct), i)
	}
	return append(AppendAt(append(dst, '"'), t, values, i), '"')
}

func floatAt(values arrow.Array, i int) float64 {
	if narrow, ok := values.(*array.Float32); ok {
		return float64(narrow.Value(i))
	}
	return values.(*array.Float64).Value(i)
}

func appendList(quote Quoter, dst []byte, t schema.Type, list *array.List, i int) []byte {
	dst = append(dst, '[')
	start, end := list.ValueOffsets(i)
	for j := start; j < end; j++ {
		if j > start {
			dst = append(dst, ',')
		}
		dst = AppendJSONWith(quote, dst, t.Fields[0].Type, list.ListValues(), int(j))
	}
	return append(dst, ']')
}

func appendMap(quote Quoter, dst []byte, t schema.Type, entries *array.Map, i int) []byte {
	dst = append(dst, '{')
	start, end := entries.ValueOffsets(i)
	pairs := entries.ListValues().(*array.Struct)
	var key []byte
	for j := start; j < end; j++ {
		if j > start {
			dst = append(dst, ',')
		}
		key = AppendAt(key[:0], t.Fields[0].Type, pairs.Field(0), int(j))
		dst = append(AppendJSONString(dst, string(key)), ':')
		dst = AppendJSONWith(quote, dst, t.Fields[1].Type, pairs.Field(1), int(j))
	}
	return append(dst, '}')
}

func appendStruct(quote Quoter, dst []byte, t schema.Type, members *array.Struct, i int) []byte {
	dst = append(dst, '{')
	for j, member := range t.Fields {
		if j > 0 {
			dst = append(dst, ',')
		}
		dst = append(AppendJSONString(dst, member.Name), ':')
		dst = AppendJSONWith(quote, dst, member.Type, members.Field(j), i)
	}
	return append(dst, '}')
}

// AppendJSONString appends valid UTF-8 as a JSON string.
func AppendJSONString(dst []byte, s string) []byte {
	dst = append(dst, '"')
	plainFrom := 0
	for i := range len(s) {
		c := s[i]
		if c >= ' ' && c != '"' && c != '\\' {
			continue
		}
		dst = append(append(dst, s[plainFrom:i]...), '\\')
		plainFrom = i + 1
		switch c {
		case '"', '\\':
			dst = append(dst, c)
		case '\n':
			dst = append(dst, 'n')
		case '\r':
			dst = append(dst, 'r')
		case '\t':
			dst = append(dst, 't')
		default:
			dst = append(dst, 'u', '0', '0', hexDigits[c>>4], hexDigits[c&15])
		}
	}
	return append(append(dst, s[plainFrom:]...), '"')
}
