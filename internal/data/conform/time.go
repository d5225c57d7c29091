package conform

import (
	"fmt"
	"math"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
)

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
