package debezium

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/source"
	"github.com/tarn-db/tarn/source/cell"
)

// A timeCount says that an integer counts units, since 1970 or since midnight. A date counts days.
type timeCount struct {
	kind schema.Kind
	unit string
}

var unitsPerSecond = map[string]int64{"ms": 1e3, "us": 1e6, "ns": 1e9}

// The first and the last instant of the years 1 to 9999, which stand for infinity.
const (
	firstMicro = -62135596800_000000
	lastMicro  = 253402300799_999999
)

// infinity returns the sign of the infinity that a count stands for in Postgres's events, or 0.
func (c timeCount) infinity(n int64) int {
	// The driver's two constants, in µs, or in ms, and as days that have overflowed 32 bits in two ways.
	const positive, negative = 9223372036825200000, -9223372036832400000
	near := func(days int64) bool { return n >= days-1 && n <= days+1 } // They depend on the connector's time zone.
	switch isDate := c.kind == schema.Date; {
	case c.kind == schema.Time:
	case isDate && (n == -2147472692 || near(-622191234)), !isDate && (n == positive || n == positive/1000 && c.unit == "ms" || n == math.MaxInt64):
		return 1
	case isDate && (n == -2147472691 || near(-625821272)), !isDate && (n == negative || n == negative/1000 && c.unit == "ms" || n == math.MinInt64):
		return -1
	}
	return 0
}

// format writes a count as text, less any nanoseconds.
func (c timeCount) format(n int64) (string, error) {
	t, micros := schema.Type{Kind: c.kind}, n
	switch {
	case c.kind == schema.Date && n == int64(int32(n)):
	case c.kind == schema.Date, c.unit == "ms" && n*1000/1000 != n:
		return "", text.OutOfRange.Err(t, strconv.FormatInt(n, 10))
	case c.unit == "ms":
		micros = n * 1000
	case c.unit == "ns":
		micros = n / 1000
		if n%1000 < 0 {
			micros--
		}
	}
	if c.kind != schema.Time || micros >= 0 && micros < text.MicrosPerDay {
		return string(text.Append(nil, t, micros)), nil
	}
	// MySQL's TIME is a length of time, and Postgres has 24:00.
	sign := ""
	if micros < 0 {
		sign, micros = "-", -micros
	}
	const microsPerHour = text.MicrosPerDay / 24
	return fmt.Sprintf("%s%02d%s", sign, micros/microsPerHour, text.Append(nil, t, micros%microsPerHour)[2:]), nil
}

// counted converts a count for a column of type t.
func (d *converter) counted(c timeCount, t schema.Type, count string) (cell.Cell, error) {
	n, err := strconv.ParseInt(count, 10, 64)
	if err != nil {
		return cell.Cell{}, text.Malformed.Err(t, count)
	} else if sign := c.infinity(n); sign != 0 {
		return d.infinite(t, sign)
	}
	formatted, err := c.format(n)
	if err == nil && c.unit == "ns" && n%1000 != 0 {
		err = d.round(count)
	}
	if _, notOfDay := text.Parse(t, formatted); err == nil && t.Kind == schema.Time && notOfDay != nil {
		err = fmt.Errorf("%s is not a time of day, so %w", formatted, errNeedsType)
	}
	return cell.JSONString.Of(formatted), err
}

var subMicros = regexp.MustCompile(`(\.\d{6})\d*[1-9]\d*`)

// written converts a date or a time in ISO 8601.
func (d *converter) written(t schema.Type, s string) (cell.Cell, error) {
	switch {
	case s == "infinity", s == "+infinity", strings.HasPrefix(s, "+294247-01-10"), strings.HasPrefix(s, "-5877611-06-21"):
		return d.infinite(t, 1)
	case s == "-infinity", strings.HasPrefix(s, "-290308-12-21"), strings.HasPrefix(s, "-5877611-06-22"):
		return d.infinite(t, -1)
	case t.Kind != schema.TimestampTZ:
		s = strings.TrimSuffix(s, "Z")
	}
	if dot := strings.IndexByte(s, '.'); dot >= 0 && len(s) > dot+len(".000000") && subMicros.MatchString(s) {
		return cell.JSONString.Of(subMicros.ReplaceAllString(s, "$1")), d.round(s)
	}
	return cell.JSONString.Of(s), nil
}

// infinite returns the first or the last value of the years 1 to 9999, since no column holds an infinity.
func (d *converter) infinite(t schema.Type, sign int) (cell.Cell, error) {
	word, micros := "infinity", int64(lastMicro)
	if sign < 0 {
		word, micros = "-infinity", firstMicro
	}
	switch {
	case t.Kind == schema.String:
		return cell.JSONString.Of(word), nil
	case d.inKey:
		return cell.Cell{}, errors.New("a key cannot be " + word + ", since the instant that stands for it could be another row's key. Make the column a string, or pass --on-error skip")
	case t.Kind == schema.Time:
		return cell.Cell{}, text.Malformed.Err(t, word)
	case t.Kind == schema.Date:
		micros /= text.MicrosPerDay
	}
	d.counts.Infinite++
	return cell.JSONString.Of(string(text.Append(nil, t, micros))), nil
}

func (d *converter) round(value string) error {
	if d.inKey {
		return fmt.Errorf("%s has nanoseconds, and a key is never rounded. Have the connector send the column as text, and make it a string", value)
	} else if !d.opt.RoundNanos {
		return source.NeedsChoice(fmt.Errorf("%s has nanoseconds, and a column holds microseconds. To have such values rounded down, pass --round-nanos", value))
	}
	d.counts.Rounded++
	return nil
}

// unitOf finds the unit of a count that has no schema. A unit is proved only if no other
// that the database has puts the count in the years 1 to 9999, or within the longest time.
func (d *converter) unitOf(kind schema.Kind, column, count string) (string, error) {
	n, _ := strconv.ParseInt(count, 10, 64) // What is no integer is refused later.
	if unit := cmp.Or(d.opt.TimeUnit, d.learned[column]); unit != "" {
		return unit, nil
	} else if n == 0 || (timeCount{kind, "ms"}).infinity(n) != 0 {
		return "ms", nil
	}
	// The counts that are possible in ms, and in µs. MySQL's times, of up to 839 hours, are always in µs.
	ms, us := n >= firstMicro/1000 && n <= lastMicro/1000, n >= firstMicro && n <= lastMicro
	if kind == schema.Time {
		ms, us = n > 0 && n <= text.MicrosPerDay/1000, max(n, -n) <= text.MicrosPerDay/24*839
	}
	switch {
	case !ms && us && d.stopsAtMicros:
		d.learned[column] = "us"
	case !us && !d.stopsAtMicros:
		d.learned[column] = "ns"
	default:
		return "", source.NeedsChoice(fmt.Errorf("%s could count several units, and the event has no schema. Pass --time-unit ms, us or ns", count))
	}
	return d.learned[column], nil
}
