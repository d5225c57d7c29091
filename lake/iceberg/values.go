package iceberg

import (
	"math"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	ice "github.com/apache/iceberg-go"
	"github.com/google/uuid"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake"
)

// maxBoundBytes keeps manifests small, and still tells apart keys with a long common prefix.
const maxBoundBytes = 64

// isValueOf reports whether v is a value of t, and not null.
func isValueOf(t schema.Type, v schema.Value) bool {
	switch v := v.(type) {
	case bool:
		return t.Kind == schema.Boolean
	case int64:
		_, isTime := timeLayouts[t.Kind]
		return (isTime || t.Kind == schema.Int || t.Kind == schema.Long) && (t.PlainWidth() == 8 || v == int64(int32(v)))
	case float64:
		return t.Floating()
	case decimal128.Num:
		return t.Kind == schema.Decimal
	case string:
		return t.Kind == schema.String || t.Kind == schema.Binary ||
			(t.Kind == schema.UUID || t.Kind == schema.Fixed) && len(v) == t.PlainWidth()
	default:
		return false
	}
}

// isPlainOf reports whether plain has the size of t's plain form, or of one that widens to t.
func isPlainOf(t schema.Type, plain []byte) bool {
	width := t.PlainWidth()
	hasNarrower := t.Kind == schema.Long || t.Kind == schema.Double || t.Kind == schema.Decimal && width == 16
	return width == 0 || len(plain) == width || hasNarrower && len(plain) == width/2
}

// encodeBound returns the spec's binary form of a value. Only a decimal's differs from the plain form.
func encodeBound(t schema.Type, v schema.Value) []byte {
	if n, isDecimal := v.(decimal128.Num); isDecimal {
		return lake.EncodeDecimal(new([16]byte), n)
	}
	return schema.AppendPlain([]byte{}, t, v)
}

// decodeBound returns nil for a bound that says nothing about a column of type t.
func decodeBound(t schema.Type, b []byte) schema.Value {
	if t.Kind == schema.Decimal {
		return lake.DecodeDecimal(b)
	}
	if !isPlainOf(t, b) {
		return nil
	}
	v := schema.FromPlain(t, b)
	if f, isFloat := v.(float64); isFloat && math.IsNaN(f) {
		return nil
	}
	return v
}

// storedBounds returns short bounds that enclose those given. Either is nil if there is none.
func storedBounds(t schema.Type, lower, upper schema.Value) (schema.Value, schema.Value) {
	// Iceberg's Java orders UUIDs as signed numbers, and would skip files that hold a match.
	// Trino fails a filter on a fixed column that has bounds.
	if t.Kind == schema.UUID || t.Kind == schema.Fixed {
		return nil, nil
	}
	return storedBound(t, lower, -1), storedBound(t, upper, +1)
}

func storedBound(t schema.Type, v schema.Value, direction float64) schema.Value {
	if !isValueOf(t, v) {
		return nil
	}
	switch v := v.(type) {
	case float64:
		if math.IsNaN(v) {
			return nil
		} else if v == 0 {
			return math.Copysign(0, direction) // Iceberg orders -0 before +0.
		}
	case string:
		prefix := boundPrefix(t, v)
		if direction < 0 || prefix == v {
			return prefix
		}
		return successor(t, prefix)
	}
	return v
}

// boundPrefix cuts a value short. For a string, what is left is valid UTF-8.
func boundPrefix(t schema.Type, v string) string {
	v = v[:min(len(v), maxBoundBytes)]
	for t.Kind == schema.String && !utf8.ValidString(v) {
		v = v[:len(v)-1]
	}
	return v
}

// successor returns a value above all that start with prefix, or nil if there is none.
func successor(t schema.Type, prefix string) schema.Value {
	for prefix != "" {
		if t.Kind == schema.String {
			last, size := utf8.DecodeLastRuneInString(prefix)
			prefix = prefix[:len(prefix)-size]
			if utf8.ValidRune(last + 1) {
				return prefix + string(last+1)
			}
			continue
		}
		last := prefix[len(prefix)-1]
		prefix = prefix[:len(prefix)-1]
		if last < math.MaxUint8 {
			return prefix + string([]byte{last + 1})
		}
	}
	return nil
}

// toPartitionValue returns what iceberg-go's manifest writer takes for a value of type t.
func toPartitionValue(t schema.Type, v schema.Value) any {
	if v == nil {
		return nil
	}
	switch t.Kind {
	case schema.Int, schema.Date:
		return int32(v.(int64))
	case schema.Float:
		return float32(v.(float64))
	case schema.Decimal:
		return ice.Decimal{Val: v.(decimal128.Num), Scale: t.Scale}
	case schema.Fixed, schema.Binary:
		return []byte(v.(string))
	default:
		return v
	}
}

// fromPartitionValue converts what iceberg-go's manifest reader gives.
func fromPartitionValue(v any) schema.Value {
	switch v := v.(type) {
	case int:
		return int64(v)
	case int32:
		return int64(v)
	case ice.Date:
		return int64(v)
	case ice.Time:
		return int64(v)
	case ice.Timestamp:
		return int64(v)
	case float32:
		return float64(v)
	case ice.DecimalLiteral:
		return v.Val
	case uuid.UUID:
		return string(v[:])
	case []byte:
		return string(v)
	default:
		return v
	}
}
