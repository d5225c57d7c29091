package text

import (
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/arrow/extensions"

	"github.com/tarn-db/tarn/internal/data/schema"
)

// Parser returns a function that parses a text as Parse does, without trimming
// space, and appends it to a builder of t.Arrow(). On a fault it appends nothing.
func Parser(t schema.Type, builder array.Builder) func(string) Fault {
	switch b := builder.(type) {
	case *array.StringBuilder:
		return func(s string) Fault {
			if !utf8.ValidString(s) {
				return NotUTF8
			}
			b.Append(s)
			return OK
		}
	case *array.BooleanBuilder:
		return parser(ParseBool, b.Append)
	case *array.Int32Builder:
		return intParser(t.Kind, b.Append)
	case *array.Int64Builder:
		return parser(parseLong, b.Append)
	case *array.Date32Builder:
		return intParser(t.Kind, b.Append)
	case *array.Time64Builder:
		return intParser(t.Kind, b.Append)
	case *array.TimestampBuilder:
		return intParser(t.Kind, b.Append)
	case *array.Float32Builder:
		return floatParser(t.Kind, b.Append)
	case *array.Float64Builder:
		return floatParser(t.Kind, b.Append)
	case *array.Decimal128Builder:
		return parser(func(s string) (decimal128.Num, Fault) { return ParseDecimal(t.Precision, t.Scale, s) }, b.Append)
	case *extensions.UUIDBuilder:
		return bytesParser(t, func(raw []byte) { b.AppendBytes([16]byte(raw)) })
	case interface{ Append([]byte) }:
		return bytesParser(t, b.Append)
	default:
		return func(string) Fault { return Malformed }
	}
}

func parser[T any](parse func(string) (T, Fault), put func(T)) func(string) Fault {
	return func(s string) Fault {
		v, fault := parse(s)
		if fault == OK {
			put(v)
		}
		return fault
	}
}

func intParser[T int32 | arrow.Date32 | arrow.Time64 | arrow.Timestamp](kind schema.Kind, put func(T)) func(string) Fault {
	return parser(func(s string) (T, Fault) {
		v, fault := ParseInt(kind, s)
		return T(v), fault
	}, put)
}

func floatParser[T float32 | float64](kind schema.Kind, put func(T)) func(string) Fault {
	return parser(func(s string) (T, Fault) {
		v, fault := ParseFloat(kind, s)
		return T(v), fault
	}, put)
}

func bytesParser(t schema.Type, put func([]byte)) func(string) Fault {
	var raw []byte
	return parser(func(s string) (_ []byte, fault Fault) {
		raw, fault = ParseBytes(raw[:0], t, s)
		return raw, fault
	}, put)
}
