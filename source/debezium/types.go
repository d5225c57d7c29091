package debezium

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/source/cell"
)

// A connectField is a node of the schema that Kafka Connect puts beside an event.
type connectField struct {
	Field string `json:"field"`
	// Type says how a value is written, and Name, if any, what it means.
	Type       string            `json:"type"`
	Name       string            `json:"name"`
	Parameters map[string]string `json:"parameters"`
	Fields     []connectField    `json:"fields"`
	Items      *connectField     `json:"items"`
	Keys       *connectField     `json:"keys"`
	Values     *connectField     `json:"values"`
	Optional   *bool             `json:"optional"`
	Default    json.RawMessage   `json:"default"`

	members map[string]*connectField
}

// parseRowSchema returns the part of an event's schema that describes a row, or nil if there is no schema.
func parseRowSchema(envelope string, flat bool) (*connectField, error) {
	if envelope == "" {
		return nil, nil
	}
	var root connectField
	if err := json.Unmarshal([]byte(envelope), &root); err != nil {
		return nil, fmt.Errorf("the event's schema is malformed: %w", err)
	} else if flat && len(root.Fields) > 0 {
		return &root, nil
	}
	for _, name := range []string{"after", "before"} {
		if row := root.member(name); row != nil && len(row.Fields) > 0 {
			return row, nil
		}
	}
	return nil, errors.New(`the event's schema has no columns under "after"`)
}

// member returns nil for a name that f, which may be nil, does not have.
func (f *connectField) member(name string) *connectField {
	if f == nil {
		return nil
	} else if f.members == nil {
		f.members = make(map[string]*connectField, len(f.Fields))
		for i := range f.Fields {
			f.members[f.Fields[i].Field] = &f.Fields[i]
		}
	}
	return f.members[name]
}

var stringType = schema.Type{Kind: schema.String}

const (
	fixedDecimal    = "org.apache.kafka.connect.data.Decimal"
	variableDecimal = "io.debezium.data.VariableScaleDecimal"
)

var connectTimeCounts = map[string]timeCount{
	"io.debezium.time.Date":                   {kind: schema.Date},
	"org.apache.kafka.connect.data.Date":      {kind: schema.Date},
	"io.debezium.time.Time":                   {schema.Time, "ms"},
	"org.apache.kafka.connect.data.Time":      {schema.Time, "ms"},
	"io.debezium.time.MicroTime":              {schema.Time, "us"},
	"io.debezium.time.NanoTime":               {schema.Time, "ns"},
	"io.debezium.time.Timestamp":              {schema.Timestamp, "ms"},
	"org.apache.kafka.connect.data.Timestamp": {schema.Timestamp, "ms"},
	"io.debezium.time.MicroTimestamp":         {schema.Timestamp, "us"},
	"io.debezium.time.NanoTimestamp":          {schema.Timestamp, "ns"},
}

// connectKinds goes by a field's name, or else its type. What it lacks is a string.
var connectKinds = map[string]schema.Kind{
	"io.debezium.time.ZonedTimestamp": schema.TimestampTZ,
	"io.debezium.time.IsoDate":        schema.Date,
	"io.debezium.time.IsoTime":        schema.Time,
	"io.debezium.time.IsoTimestamp":   schema.Timestamp,
	"io.debezium.data.Uuid":           schema.UUID,
	// No decimal type holds every scale.
	variableDecimal: schema.String,

	"boolean": schema.Boolean, "int8": schema.Int, "int16": schema.Int, "int32": schema.Int, "int64": schema.Long,
	"float": schema.Float, "float32": schema.Float, "double": schema.Double, "float64": schema.Double, "bytes": schema.Binary,
}

func (f *connectField) columnType() schema.Type {
	if f == nil {
		return stringType
	} else if c, counts := connectTimeCounts[f.Name]; counts {
		return schema.Type{Kind: c.kind}
	} else if kind, known := connectKinds[f.Name]; known {
		return schema.Type{Kind: kind}
	} else if f.Name == fixedDecimal {
		return f.decimalType()
	} else if kind, known := connectKinds[f.Type]; known {
		return schema.Type{Kind: kind}
	}
	switch {
	case f.Type == "array":
		return schema.ListOf(f.Items.columnType())
	case f.Type == "map" && f.Keys != nil && !f.Keys.columnType().Nested():
		return schema.MapOf(f.Keys.columnType(), f.Values.columnType())
	case f.Type == "struct" && len(f.Fields) > 0:
		t := schema.Type{Kind: schema.Struct}
		for i := range f.Fields {
			t.Fields = append(t.Fields, schema.Field{Name: f.Fields[i].Field, Type: f.Fields[i].columnType()})
		}
		return t
	}
	return stringType
}

// fits reports whether a column of type t can take the field's values for what they are.
// A value may still be refused, if it is too large or too exact.
func (f *connectField) fits(t schema.Type, opt *Options) bool {
	own := f.columnType()
	switch {
	case f == nil:
		return true
	case t.Kind == schema.String:
		return own.Kind != schema.Binary
	case f.Name == variableDecimal || f.Name == fixedDecimal || own.Numeric():
		return t.Numeric() || t.Kind == schema.Boolean && own.Kind == schema.Int // MySQL's boolean is a small integer.
	case own.Kind == schema.String:
		// Many databases have no type for a uuid.
		return t.Numeric() && opt.Decimals == asText || t.Kind == schema.UUID || t.Nested() && f.Name == "io.debezium.data.Json"
	case own.Kind == schema.Binary:
		return t.Kind == schema.Binary || t.Kind == schema.Fixed
	case isTemporal(own.Kind):
		return isTemporal(t.Kind) && (own.Kind == schema.Time) == (t.Kind == schema.Time)
	case own.Kind != t.Kind:
		return false
	case own.Kind == schema.List:
		return f.Items.fits(t.Fields[0].Type, opt)
	case own.Kind == schema.Map:
		return f.Keys.fits(t.Fields[0].Type, opt) && f.Values.fits(t.Fields[1].Type, opt)
	}
	return !slices.ContainsFunc(f.Fields, func(member connectField) bool {
		at := slices.IndexFunc(t.Fields, func(has schema.Field) bool { return has.Name == member.Field })
		return at < 0 || !member.fits(t.Fields[at].Type, opt)
	})
}

// widerType returns a type for the values of f, which may be nil, that a column of type t has refused.
func (f *connectField) widerType(t schema.Type) schema.Type {
	if own := f.columnType(); own.String() != t.String() {
		return own
	}
	return stringType
}

func (f *connectField) defaultCell() cell.Cell {
	if f == nil || len(f.Default) == 0 {
		return cell.Cell{}
	}
	return membersOf("[" + string(f.Default) + "]").get("")
}

// mayBeFiller reports whether v is what Debezium puts in "before" for a column that Postgres did not log.
func (f *connectField) mayBeFiller(v cell.Cell) bool { return f.isZero(v) || v == f.defaultCell() }

// isZero reports whether v is the zero of its type, which Debezium uses for a value that it does not know.
// The zero of a timestamp may be midnight in the connector's time zone. f may be nil.
func (f *connectField) isZero(v cell.Cell) bool {
	switch s := v.Text; v.Form {
	case cell.Literal:
		n, err := strconv.ParseFloat(s, 64)
		if f != nil && err == nil && connectTimeCounts[f.Name].kind == schema.Timestamp {
			const maxZoneSeconds = 14 * 3600
			return max(n, -n) <= float64(maxZoneSeconds*unitsPerSecond[connectTimeCounts[f.Name].unit])
		}
		return s == "false" || err == nil && n == 0
	case cell.Nested:
		number, err := variableDecimalOf(v)
		return strings.Trim(s, "[]{} ") == "" || err == nil && strings.Trim(number.Text, "0.") == ""
	default:
		return strings.Trim(s, "0.:-") == "" || slices.Contains([]string{"{}", "AA==", "AAA=", "00:00:00Z", "P0Y0M0DT0H0M0S"}, s) ||
			strings.HasPrefix(s, "1970-01-01") || strings.HasPrefix(s, "1969-12-31T")
	}
}

func (f *connectField) scale() (int, error) {
	scale, err := strconv.Atoi(strings.TrimSpace(f.Parameters["scale"]))
	if err != nil {
		return 0, errors.New("the schema gives the decimal no scale")
	}
	return scale, nil
}

func (f *connectField) decimalType() schema.Type {
	scale, _ := f.scale() // A value is refused for it.
	precision, err := strconv.Atoi(f.Parameters["connect.decimal.precision"])
	if err != nil {
		precision = schema.MaxDecimalWidth
	}
	if precision = max(precision-min(scale, 0), scale); precision > schema.MaxDecimalWidth || precision < 1 {
		return stringType
	}
	return schema.Type{Kind: schema.Decimal, Precision: precision, Scale: max(scale, 0)}
}
