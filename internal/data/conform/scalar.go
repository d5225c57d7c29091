package conform

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/arrow/extensions"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
)

// scalarCopier copies values that are not null. It returns nil if no value of
// this Arrow type is a t.
func scalarCopier(values arrow.Array, t schema.Type, builder array.Builder) copier {
	switch a := values.(type) {
	case *array.String, *array.LargeString, *array.StringView:
		// Most writers have no type for a UUID. Any other string would lose its spelling, as "00501" does in a number.
		if t.Kind != schema.String && t.Kind != schema.UUID {
			return refuse(fmt.Errorf("the input says that this is a string, and the column is %s. Cast it in the input, or load it as CSV", text.Article(t)))
		}
		return stringCopier(a.(interface{ Value(int) string }).Value, t, builder)
	case *extensions.UUIDArray:
		if t.Kind == schema.String {
			return stringCopier(a.ValueStr, t, builder)
		}
		return scalarCopier(a.Storage(), t, builder)
	case interface{ Value(int) []byte }:
		return bytesCopier(a.Value, t, builder)
	case interface{ Value(int) bool }:
		if b, ok := builder.(*array.BooleanBuilder); ok {
			return func(i int) error { b.Append(a.Value(i)); return nil }
		}
		return nil
	case *array.Date32, *array.Date64, *array.Timestamp, *array.Time32, *array.Time64:
		return timeCopier(values, t, builder)
	default:
		return numberCopier(values, t, builder)
	}
}

var errTooLarge = errors.New("the column holds more than 2 GB in one batch. Use smaller batches")

func stringCopier(get func(int) string, t schema.Type, builder array.Builder) copier {
	if b, ok := builder.(*array.StringBuilder); ok {
		return func(i int) error {
			s := get(i)
			if len(s) > math.MaxInt32-b.DataLen() {
				return errTooLarge
			}
			b.Append(s)
			return nil
		}
	}
	parse := text.Parser(t, builder)
	return func(i int) error {
		s := get(i)
		if fault := parse(strings.TrimSpace(s)); fault != text.OK {
			return fault.Err(t, s)
		}
		return nil
	}
}

func bytesCopier(get func(int) []byte, t schema.Type, builder array.Builder) copier {
	var put func([]byte)
	switch b := builder.(type) {
	case *array.StringBuilder:
		put = b.BinaryBuilder.Append
	case *extensions.UUIDBuilder:
		put = func(raw []byte) { b.AppendBytes([16]byte(raw)) }
	case interface{ Append([]byte) }:
		put = b.Append
	default:
		return nil
	}
	width, total := t.PlainWidth(), 0
	return func(i int) error {
		raw := get(i)
		if width != 0 && len(raw) != width {
			return fmt.Errorf("%d bytes are not %s", len(raw), text.Article(t))
		}
		if len(raw) > math.MaxInt32-total {
			return errTooLarge
		}
		total += len(raw)
		put(raw)
		return nil
	}
}

type integer interface {
	~int8 | ~int16 | ~int32 | ~int64 | ~uint8 | ~uint16 | ~uint32
}

func widen[T integer](values []T) func(int) int64 {
	return func(i int) int64 { return int64(values[i]) }
}

func intGetter(values arrow.Array) func(int) int64 {
	switch a := values.(type) {
	case *array.Int8:
		return widen(a.Values())
	case *array.Int16:
		return widen(a.Values())
	case *array.Int32:
		return widen(a.Values())
	case *array.Int64:
		return widen(a.Values())
	case *array.Uint8:
		return widen(a.Values())
	case *array.Uint16:
		return widen(a.Values())
	case *array.Uint32:
		return widen(a.Values())
	default:
		return nil
	}
}

// putInt returns a function that appends an integer if the builder's type holds it.
func putInt(builder array.Builder) func(int64) bool {
	switch b := builder.(type) {
	case *array.Int32Builder:
		return narrow(b.Append)
	case *array.Int64Builder:
		return narrow(b.Append)
	case *array.Date32Builder:
		return narrow(b.Append)
	case *array.Time64Builder:
		return narrow(b.Append)
	default:
		return narrow(builder.(*array.TimestampBuilder).Append)
	}
}

func narrow[T integer](put func(T)) func(int64) bool {
	return func(v int64) bool {
		fits := int64(T(v)) == v
		if fits {
			put(T(v))
		}
		return fits
	}
}

// numberCopier takes a short cut for the common casts. The rest go through
// text, whose parsers already refuse to round.
func numberCopier(values arrow.Array, t schema.Type, builder array.Builder) copier {
	whole := t.Kind == schema.Int || t.Kind == schema.Long
	spell := numberSpeller(values, t)
	if spell == nil || !t.Numeric() {
		return nil
	}
	throughText := stringCopier(spell, t, builder)
	shortCut := func(int) bool { return false }
	switch getInt, getFloat := intGetter(values), floatGetter(values); {
	case getInt != nil && whole:
		put := putInt(builder)
		shortCut = func(i int) bool { return put(getInt(i)) }
	case getFloat != nil && t.Floating():
		shortCut = func(i int) bool { return putFloat(builder, getFloat(i)) }
	case getInt != nil && t.Floating():
		return func(i int) error {
			if v := getInt(i); float64(v) < 1<<63 && int64(float64(v)) == v && putFloat(builder, float64(v)) {
				return nil
			}
			return text.Inexact.Err(t, spell(i))
		}
	case t.Kind == schema.Decimal:
		if get := unscaledGetter(values, t.Scale); get != nil {
			b := builder.(*array.Decimal128Builder)
			return func(i int) error { b.Append(decimal128.FromI64(get(i))); return nil }
		}
	}
	return func(i int) error {
		if shortCut(i) {
			return nil
		}
		return throughText(i)
	}
}

func floatGetter(values arrow.Array) func(int) float64 {
	switch a := values.(type) {
	case *array.Float16:
		return func(i int) float64 { return float64(a.Value(i).Float32()) }
	case *array.Float32:
		return func(i int) float64 { return float64(a.Value(i)) }
	case *array.Float64:
		return a.Value
	default:
		return nil
	}
}

func putFloat(builder array.Builder, v float64) bool {
	if b, wide := builder.(*array.Float64Builder); wide {
		b.Append(v)
		return true
	}
	fits := float64(float32(v)) == v || math.IsNaN(v)
	if fits {
		builder.(*array.Float32Builder).Append(float32(v))
	}
	return fits
}

// unscaledGetter returns nil unless the values are narrow decimals of this scale.
func unscaledGetter(values arrow.Array, scale int) func(int) int64 {
	if t, ok := values.DataType().(arrow.DecimalType); ok && int(t.GetScale()) == scale {
		switch a := values.(type) {
		case *array.Decimal32:
			return widen(a.Values())
		case *array.Decimal64:
			return widen(a.Values())
		}
	}
	return nil
}

// numberSpeller returns nil unless the values are numbers.
func numberSpeller(values arrow.Array, t schema.Type) func(int) string {
	switch id := values.DataType().ID(); {
	case arrow.IsInteger(id):
		return values.ValueStr
	case arrow.IsDecimal(id):
		return decimalSpeller(values)
	}
	get, bits := floatGetter(values), 32
	if get == nil {
		return nil
	}
	if values.DataType().ID() == arrow.FLOAT64 {
		bits = 64
	}
	return func(i int) string {
		v := get(i)
		// The shortest text of a large whole number is another number.
		if !t.Floating() && v == math.Trunc(v) {
			return strconv.FormatFloat(v, 'f', 0, 64)
		}
		return strconv.FormatFloat(v, 'g', -1, bits)
	}
}

func decimalSpeller(values arrow.Array) func(int) string {
	scale := int(values.DataType().(arrow.DecimalType).GetScale())
	var unscaled func(int) decimal128.Num
	switch a := values.(type) {
	case *array.Decimal256:
		return func(i int) string { return a.Value(i).BigInt().String() + "e" + strconv.Itoa(-scale) }
	case *array.Decimal128:
		unscaled = a.Value
	default:
		get := unscaledGetter(values, scale)
		unscaled = func(i int) decimal128.Num { return decimal128.FromI64(get(i)) }
	}
	if scale < 0 || scale > schema.MaxDecimalWidth {
		return func(i int) string { return unscaled(i).BigInt().String() + "e" + strconv.Itoa(-scale) }
	}
	var spelled []byte
	return func(i int) string {
		spelled = text.Append(spelled[:0], schema.Type{Kind: schema.Decimal, Scale: scale}, unscaled(i))
		return string(spelled)
	}
}

const day = 24 * time.Hour

// timeCopier changes the unit of dates, times and timestamps. A timestamp with
// no zone counts as one in UTC, and the other way around.
func timeCopier(values arrow.Array, t schema.Type, builder array.Builder) copier {
	get, from, isClock := ticks(values)
	to := time.Microsecond
	if t.Kind == schema.Date {
		to = day
	}
	isMoment := t.Kind == schema.Date || t.Kind == schema.Timestamp || t.Kind == schema.TimestampTZ
	if isClock && t.Kind != schema.Time || !isClock && !isMoment {
		return nil
	}
	if zoned, ok := values.DataType().(*arrow.TimestampType); ok && t.Kind != schema.TimestampTZ && !isUTC(zoned.TimeZone) {
		return refuse(fmt.Errorf("a time in the zone %s is not %s: only a timestamptz takes it", zoned.TimeZone, text.Article(t)))
	}
	put := putInt(builder)
	multiplier, divisor := max(int64(from/to), 1), max(int64(to/from), 1)
	limit := math.MaxInt64 / multiplier
	return func(i int) error {
		v := get(i)
		switch {
		case v%divisor != 0:
			return text.Inexact.Err(t, spellTicks(v, from, isClock))
		case multiplier > 1 && (v > limit || v < -limit), !put(v / divisor * multiplier):
			return text.OutOfRange.Err(t, fmt.Sprintf("%d × %s", v, from))
		default:
			return nil
		}
	}
}

func ticks(values arrow.Array) (get func(int) int64, unit time.Duration, isClock bool) {
	switch a := values.(type) {
	case *array.Date32:
		return widen(a.Values()), day, false
	case *array.Date64:
		return widen(a.Values()), time.Millisecond, false
	case *array.Time32:
		get, isClock = widen(a.Values()), true
	case *array.Time64:
		get, isClock = widen(a.Values()), true
	case *array.Timestamp:
		get = widen(a.Values())
	}
	return get, values.DataType().(arrow.TemporalWithUnit).TimeUnit().Multiplier(), isClock
}

// spellTicks takes units of a second or less.
func spellTicks(v int64, unit time.Duration, isClock bool) string {
	perSecond := int64(time.Second / unit)
	moment := time.Unix(v/perSecond, v%perSecond*int64(unit)).UTC()
	if isClock {
		return moment.Format("15:04:05.999999999")
	}
	return moment.Format("2006-01-02T15:04:05.999999999")
}
