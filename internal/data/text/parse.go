// Package text writes values as text and reads them back exactly.
//
// Parse and Append take any type. The functions for one type are for hot loops:
// they return a Fault, which costs no allocation, in place of an error.
package text

import (
	"encoding/hex"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// Fault says why a text is not a value of a type.
type Fault uint8

const (
	OK Fault = iota
	Malformed
	Inexact
	OutOfRange
	HasOffset
	NotUTF8
	NotHex
)

var causes = [...]string{
	Inexact:    ": it would be rounded",
	OutOfRange: ": it is out of range",
	HasOffset:  ": it has a UTC offset, which only a timestamptz takes",
	NotUTF8:    ": it is not valid UTF-8",
	NotHex:     ": write each byte as two hex digits",
}

// Err returns the error, of class ErrInvalid, for s having this fault as a t.
func (f Fault) Err(t schema.Type, s string) error {
	if f == OK {
		return nil
	}
	return errs.Invalidf("%s is not %s%s", Quote(s), Article(t), causes[f])
}

// Article returns the name of a type after "a" or "an".
func Article(t schema.Type) string {
	switch t.Kind {
	case schema.Int:
		return "an int"
	case schema.Binary:
		return "a binary value"
	default:
		return "a " + t.String()
	}
}

// Quote quotes a user's text for a message, leaving out the end of a long one.
func Quote(s string) string {
	const longest = 80
	if len(s) <= longest {
		return strconv.Quote(s)
	}
	end := longest
	for end > longest-utf8.UTFMax && !utf8.RuneStart(s[end]) {
		end--
	}
	return strconv.Quote(s[:end]) + "…"
}

// Parse reads a value of a type that is not nested. It never rounds or
// truncates, and takes only spellings that have one meaning. A timestamptz
// without an offset is in UTC.
func Parse(t schema.Type, s string) (schema.Value, error) {
	v, fault := parse(t, s)
	if fault != OK {
		return nil, fault.Err(t, s)
	}
	return v, nil
}

func parse(t schema.Type, s string) (schema.Value, Fault) {
	if t.Kind == schema.String {
		if !utf8.ValidString(s) {
			return nil, NotUTF8
		}
		return s, OK
	}
	s = strings.TrimSpace(s)
	switch t.Kind {
	case schema.Boolean:
		return ParseBool(s)
	case schema.Float, schema.Double:
		return ParseFloat(t.Kind, s)
	case schema.Decimal:
		return ParseDecimal(t.Precision, t.Scale, s)
	case schema.UUID, schema.Fixed, schema.Binary:
		raw, fault := ParseBytes(nil, t, s)
		return string(raw), fault
	default:
		return ParseInt(t.Kind, s)
	}
}

// ParseInt reads a value of a kind that a schema.Value holds as an int64.
func ParseInt(kind schema.Kind, s string) (int64, Fault) {
	switch kind {
	case schema.Long:
		return parseLong(s)
	case schema.Int:
		v, fault := parseLong(s)
		if fault == OK && (v < math.MinInt32 || v > math.MaxInt32) {
			return 0, OutOfRange
		}
		return v, fault
	case schema.Date:
		return parseDate(s)
	case schema.Time:
		return parseTime(s)
	case schema.Timestamp, schema.TimestampTZ:
		m, fault := ParseMoment(s)
		if fault != OK {
			return 0, fault
		}
		if kind == schema.Timestamp && m.offsetMicros != 0 {
			return 0, HasOffset
		}
		return m.micros()
	default:
		return 0, Malformed
	}
}

// ParseBool reads true, t, yes, y, on or 1, or their opposites, in any case.
func ParseBool(s string) (bool, Fault) {
	if len(s) <= len("false") {
		switch strings.ToLower(s) {
		case "true", "t", "yes", "y", "on", "1":
			return true, OK
		case "false", "f", "no", "n", "off", "0":
			return false, OK
		}
	}
	return false, Malformed
}

// ParseBytes appends the bytes of a uuid, a fixed or a binary value.
func ParseBytes(dst []byte, t schema.Type, s string) ([]byte, Fault) {
	if t.Kind == schema.UUID {
		id, err := uuid.Parse(s)
		// The library takes any two characters for a pair of braces.
		if braced := len(s) == 38; err != nil || braced && (s[0] != '{' || s[37] != '}') {
			return dst, Malformed
		}
		return append(dst, id[:]...), OK
	}
	if len(s) >= 2 && (s[:2] == "0x" || s[:2] == "0X" || s[:2] == `\x`) {
		s = s[2:]
	}
	grown, err := hex.AppendDecode(dst, []byte(s))
	if err != nil || t.Kind == schema.Fixed && len(s) != 2*t.Length {
		return dst, NotHex
	}
	return grown, OK
}

// FromGo converts a Go value, not nil, to a value of type t without loss. A
// string is read as Parse reads it, and bytes are the value's own.
func FromGo(t schema.Type, given any) (schema.Value, error) {
	switch v := given.(type) {
	case string:
		return Parse(t, v)
	case int64:
		if t.Kind == schema.Long {
			return given, nil
		}
	case []byte:
		holdsBytes := t.Kind == schema.Binary || t.Kind == schema.Fixed || t.Kind == schema.UUID
		if width := t.PlainWidth(); holdsBytes && (width == 0 || width == len(v)) {
			return string(v), nil
		} else if t.Kind == schema.String {
			return Parse(t, string(v))
		}
	case time.Time:
		if layout, isTime := timeLayouts[t.Kind]; isTime {
			return Parse(t, v.Format(layout))
		}
	case fmt.Stringer:
		return Parse(t, v.String())
	}
	value := reflect.ValueOf(given)
	isNumber := t.Kind == schema.Int || t.Kind == schema.Long || t.Kind == schema.Decimal
	if isNumber && (value.CanInt() || value.CanUint()) || t.Kind == schema.Boolean && value.Kind() == reflect.Bool {
		return Parse(t, fmt.Sprint(given))
	}
	return nil, errs.Invalidf("a Go %T cannot stand for %s", given, Article(t))
}

// timeLayouts take a date, a time or a timestamp from the clock of the time's own zone.
var timeLayouts = map[schema.Kind]string{
	schema.Date:        time.DateOnly,
	schema.Time:        "15:04:05.999999999",
	schema.Timestamp:   "2006-01-02T15:04:05.999999999",
	schema.TimestampTZ: time.RFC3339Nano,
}
