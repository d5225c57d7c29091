package text

import (
	"fmt"
	"reflect"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
)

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
