package chunk

import (
	"bytes"
	"math"
	"slices"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake/parquetio/wire"
)

// maxBoundBytes is where the bounds of strings and binaries are cut.
const maxBoundBytes = 128

// bounds returns the least and the greatest value other than NaN, or nils if
// there is none. The values are in their stored form.
func (c Column) bounds(v *Values) (lowest, highest schema.Value) {
	switch {
	case v.Count == 0:
		return nil, nil
	case c.Physical == format.Boolean:
		return !slices.Contains(v.data, 0), slices.Contains(v.data, 1)
	case c.Physical == format.Float:
		return floatBounds(view[float32](v.data))
	case c.Physical == format.Double:
		return floatBounds(view[float64](v.data))
	case c.Physical == format.Int32:
		return intBounds(view[int32](v.data))
	case c.Physical == format.Int64:
		return intBounds(view[int64](v.data))
	default:
		return byteBounds(v, c.Length)
	}
}

func intBounds[T int32 | int64](values []T) (lowest, highest int64) {
	lo, hi := values[0], values[0]
	for _, v := range values {
		lo, hi = min(lo, v), max(hi, v)
	}
	return int64(lo), int64(hi)
}

func decimalBounds(values []decimal128.Num) (lowest, highest decimal128.Num) {
	lowest, highest = values[0], values[0]
	for _, v := range values {
		if v.Less(lowest) {
			lowest = v
		} else if highest.Less(v) {
			highest = v
		}
	}
	return lowest, highest
}

func floatBounds[T float32 | float64](values []T) (lowest, highest schema.Value) {
	lo, hi := T(math.Inf(1)), T(math.Inf(-1))
	for _, v := range values {
		if v < lo {
			lo = v
		}
		if v > hi {
			hi = v
		}
	}
	if lo > hi {
		return nil, nil
	}
	// Some readers order the two zeros, so a zero bound covers both.
	if lo == 0 {
		lo = T(math.Copysign(0, -1))
	}
	if hi == 0 {
		hi = 0
	}
	return float64(lo), float64(hi)
}

func (c Column) countNaNs(v *Values) int64 {
	switch c.Physical {
	case format.Float:
		return countNaNs(view[float32](v.data))
	case format.Double:
		return countNaNs(view[float64](v.data))
	default:
		return 0
	}
}

func countNaNs[T float32 | float64](values []T) (n int64) {
	for _, v := range values {
		n += int64(one(math.IsNaN(float64(v))))
	}
	return n
}

func byteBounds(v *Values, width int) (lowest, highest string) {
	offsets := view[int32](v.offsets)
	var lo, hi []byte
	for i := range v.Count {
		var value []byte
		if width > 0 {
			value = v.data[i*width:][:width]
		} else {
			value = v.data[offsets[i]:offsets[i+1]]
		}
		switch {
		case i == 0:
			lo, hi = value, value
		case len(value) > 0 && len(hi) > 0 && value[0] < hi[0] && (len(lo) == 0 || value[0] > lo[0]):
			// The first byte settles most values.
		case bytes.Compare(value, hi) > 0:
			hi = value
		case bytes.Compare(value, lo) < 0:
			lo = value
		}
	}
	return string(lo), string(hi)
}

// shortenMin returns a prefix of a long bound, which is whole characters if it is text.
func shortenMin(bound string, text bool) string {
	if len(bound) <= maxBoundBytes {
		return bound
	}
	end := maxBoundBytes
	for text && end > 0 && !utf8.RuneStart(bound[end]) {
		end--
	}
	return string([]byte(bound[:end]))
}

// shortenMax returns a short value above a long bound, or the bound if there is none.
func shortenMax(bound string, text bool) string {
	if len(bound) <= maxBoundBytes {
		return bound
	}
	for prefix := shortenMin(bound, text); prefix != ""; {
		end := len(prefix) - 1
		if text {
			last, size := utf8.DecodeLastRuneInString(prefix)
			if end = len(prefix) - size; last != utf8.RuneError && utf8.ValidRune(last+1) {
				return prefix[:end] + string(last+1)
			}
		} else if prefix[end] < math.MaxUint8 {
			return prefix[:end] + string([]byte{prefix[end] + 1})
		}
		prefix = prefix[:end]
	}
	return bound
}

// describe shortens the bounds in stats, and returns it as the footer has it.
// A chunk with a NaN gets no bounds there: engines that order NaN above every
// number would skip it wrongly. Nor does a chunk of UUIDs, which Iceberg's Java
// orders as signed numbers.
func (c Column) describe(stats *schema.Stats) wire.Statistics {
	described := wire.Statistics{Nulls: thrift.New(stats.Nulls)}
	if stats.Min == nil {
		return described
	}
	lowest, highest := stats.Min, stats.Max
	if c.Physical == format.ByteArray {
		text := c.Type.Kind == schema.String
		stats.Min, stats.Max = shortenMin(lowest.(string), text), shortenMax(highest.(string), text)
	}
	lower, upper := stats.Min, stats.Max
	if stats.NaNs == 0 && c.Type.Kind != schema.UUID {
		described.Min, described.MinExact = c.storeBound(lower), thrift.New(lower == lowest)
		described.Max, described.MaxExact = c.storeBound(upper), thrift.New(upper == highest)
	}
	return described
}

func (c Column) storeBound(v schema.Value) []byte {
	if c.Type.Kind != schema.Decimal {
		return schema.AppendPlain([]byte{}, c.Type, v)
	}
	stored := make([]byte, c.storedWidth())
	c.store(stored, schema.AppendPlain(nil, widestDecimal, v))
	return stored
}

var widestDecimal = schema.Type{Kind: schema.Decimal, Precision: schema.MaxDecimalWidth}

// Bound reads a bound from a footer. It returns nil for one that is absent or unusable.
func (c Column) Bound(stored []byte) schema.Value {
	if width := c.storedWidth(); stored == nil || width > 0 && len(stored) != width {
		return nil
	}
	if c.Type.Kind == schema.Decimal {
		loaded := make([]byte, decimalWidth)
		c.load(loaded, stored)
		return schema.FromPlain(widestDecimal, loaded)
	}
	v := schema.FromPlain(c.Type, stored)
	if f, isFloat := v.(float64); isFloat && math.IsNaN(f) {
		return nil
	}
	return v
}
