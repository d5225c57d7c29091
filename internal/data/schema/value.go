package schema

import (
	"cmp"
	"encoding/binary"
	"math"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
)

// Value is one value of a type that is not nested. It holds:
//
//	nil             null
//	bool            boolean
//	int64           int, long, date (days), time, timestamp, timestamptz (microseconds)
//	float64         float, double
//	decimal128.Num  decimal, unscaled
//	string          string, and the raw bytes of uuid, fixed and binary
type Value = any

// Compare orders two values of one type, neither null. NaN equals NaN and is
// above every number, as in Spark, DuckDB and Postgres.
func Compare(a, b Value) int {
	switch a := a.(type) {
	case int64:
		return cmp.Compare(a, b.(int64))
	case string:
		return cmp.Compare(a, b.(string))
	case float64:
		return cmp.Compare(-b.(float64), -a)
	case decimal128.Num:
		return a.Cmp(b.(decimal128.Num))
	default:
		return cmp.Compare(boolByte(a.(bool)), boolByte(b.(bool)))
	}
}

func boolByte(b bool) byte {
	if b {
		return 1
	}
	return 0
}

// PlainWidth returns the size of t's plain form, or 0 if it varies.
func (t Type) PlainWidth() int {
	switch t.Kind {
	case Boolean:
		return 1
	case Int, Float, Date:
		return 4
	case Long, Double, Time, Timestamp, TimestampTZ:
		return 8
	case Decimal:
		if t.Precision <= 18 {
			return 8
		}
		return 16
	case UUID:
		return 16
	case Fixed:
		return t.Length
	default:
		return 0
	}
}

// AppendPlain appends the plain form of a value that is not null: numbers in
// little-endian two's complement or IEEE 754, and bytes as they are.
func AppendPlain(dst []byte, t Type, v Value) []byte {
	le := binary.LittleEndian
	switch v := v.(type) {
	case int64:
		if t.PlainWidth() == 4 {
			return le.AppendUint32(dst, uint32(v))
		}
		return le.AppendUint64(dst, uint64(v))
	case float64:
		if t.Kind == Float {
			return le.AppendUint32(dst, math.Float32bits(float32(v)))
		}
		return le.AppendUint64(dst, math.Float64bits(v))
	case decimal128.Num:
		dst = le.AppendUint64(dst, v.LowBits())
		if t.PlainWidth() == 16 {
			dst = le.AppendUint64(dst, uint64(v.HighBits()))
		}
		return dst
	case bool:
		return append(dst, boolByte(v))
	default:
		return append(dst, v.(string)...)
	}
}

// FromPlain reads a plain form of t, or of a narrower type that was widened to t.
func FromPlain(t Type, plain []byte) Value {
	le := binary.LittleEndian
	switch t.Kind {
	case Boolean:
		return plain[0] != 0
	case Int, Long, Date, Time, Timestamp, TimestampTZ:
		return PlainInt(plain)
	case Float, Double:
		if len(plain) == 4 {
			return float64(math.Float32frombits(le.Uint32(plain)))
		}
		return math.Float64frombits(le.Uint64(plain))
	case Decimal:
		if len(plain) == 8 {
			return decimal128.FromI64(PlainInt(plain))
		}
		return decimal128.New(PlainInt(plain[8:]), le.Uint64(plain))
	default:
		return string(plain)
	}
}

// PlainInt reads a plain integer of 4 or 8 bytes.
func PlainInt(plain []byte) int64 {
	if len(plain) == 4 {
		return int64(int32(binary.LittleEndian.Uint32(plain)))
	}
	return int64(binary.LittleEndian.Uint64(plain))
}

// Stats bounds one column's values in a file or a row group. The zero Stats
// says nothing, and so rules nothing out.
type Stats struct {
	// Min and Max bound the values other than null and NaN. They need not occur,
	// and each is nil if unknown.
	Min, Max Value
	// Values counts every value, nulls too. It and Nulls hold only if Counted.
	Values, Nulls int64
	Counted       bool
	// NaNs holds only if NaNsCounted.
	NaNs        int64
	NaNsCounted bool
}

// ConstantStats describes rows that all have the value v.
func ConstantStats(v Value, rows int64) Stats {
	stats := Stats{Values: rows, Counted: true, NaNsCounted: true}
	switch f, isFloat := v.(float64); {
	case v == nil:
		stats.Nulls = rows
	case isFloat && math.IsNaN(f):
		stats.NaNs = rows
	default:
		stats.Min, stats.Max = v, v
	}
	return stats
}
