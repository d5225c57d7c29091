package iceberg

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	ice "github.com/apache/iceberg-go"
	"github.com/google/uuid"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
)

var plainTypes = map[schema.Kind]ice.Type{
	schema.Boolean:     ice.BooleanType{},
	schema.Int:         ice.Int32Type{},
	schema.Long:        ice.Int64Type{},
	schema.Float:       ice.Float32Type{},
	schema.Double:      ice.Float64Type{},
	schema.Date:        ice.DateType{},
	schema.Time:        ice.TimeType{},
	schema.Timestamp:   ice.TimestampType{},
	schema.TimestampTZ: ice.TimestampTzType{},
	schema.String:      ice.StringType{},
	schema.UUID:        ice.UUIDType{},
	schema.Binary:      ice.BinaryType{},
}

// toIcebergSchema converts columns that Check accepts.
func toIcebergSchema(layout catalog.Layout, columns *schema.Schema) *ice.Schema {
	fields := toIcebergFields(columns.Fields)
	for _, id := range layout.Key {
		fields[columns.Index(id)].Required = true
	}
	return ice.NewSchemaWithIdentifiers(columns.ID, slices.Clone(layout.Key), fields...)
}

func toIcebergFields(fields []schema.Field) []ice.NestedField {
	converted := make([]ice.NestedField, len(fields))
	for i, f := range fields {
		value := defaultJSON(f.Type, f.DefaultValue())
		converted[i] = ice.NestedField{
			ID: f.ID, Name: f.Name, Type: toIcebergType(f.Type), Required: f.Required,
			InitialDefault: value, WriteDefault: value,
		}
	}
	return converted
}

func toIcebergType(t schema.Type) ice.Type {
	parts := toIcebergFields(t.Fields)
	switch t.Kind {
	case schema.Decimal:
		return ice.DecimalTypeOf(t.Precision, t.Scale)
	case schema.Fixed:
		return ice.FixedTypeOf(t.Length)
	case schema.List:
		return &ice.ListType{ElementID: parts[0].ID, Element: parts[0].Type, ElementRequired: parts[0].Required}
	case schema.Map:
		return &ice.MapType{
			KeyID: parts[0].ID, KeyType: parts[0].Type,
			ValueID: parts[1].ID, ValueType: parts[1].Type, ValueRequired: parts[1].Required,
		}
	case schema.Struct:
		return &ice.StructType{FieldList: parts}
	default:
		return plainTypes[t.Kind]
	}
}

var timeLayouts = map[schema.Kind]string{
	schema.Date:        time.DateOnly,
	schema.Time:        "15:04:05.000000",
	schema.Timestamp:   "2006-01-02T15:04:05.000000",
	schema.TimestampTZ: "2006-01-02T15:04:05.000000+00:00",
}

func toTime(kind schema.Kind, v int64) time.Time {
	if kind == schema.Date {
		return time.Unix(v*24*60*60, 0).UTC()
	}
	return time.UnixMicro(v).UTC()
}

// defaultJSON returns the spec's JSON form of a single value.
func defaultJSON(t schema.Type, v schema.Value) any {
	switch v := v.(type) {
	case int64:
		if layout, isTime := timeLayouts[t.Kind]; isTime {
			return toTime(t.Kind, v).Format(layout)
		}
		return json.Number(strconv.FormatInt(v, 10))
	case float64:
		// Java takes only a number with a point or an exponent.
		text := strconv.FormatFloat(v, 'g', -1, 64)
		if !strings.ContainsAny(text, ".e") {
			text += ".0"
		}
		return json.Number(text)
	case decimal128.Num:
		return new(big.Rat).SetFrac(v.BigInt(), decimal128.GetScaleMultiplier(t.Scale).BigInt()).FloatString(t.Scale)
	case string:
		switch t.Kind {
		case schema.UUID:
			return uuid.UUID([]byte(v)).String()
		case schema.Fixed, schema.Binary:
			return strings.ToUpper(hex.EncodeToString([]byte(v)))
		}
	}
	return v
}

// flatFields returns every field by id, under its dotted name.
func flatFields(s *ice.Schema) map[int]ice.NestedField {
	fields := map[int]ice.NestedField{}
	var walk func(prefix string, level []ice.NestedField)
	walk = func(prefix string, level []ice.NestedField) {
		for _, f := range level {
			f.Name = prefix + f.Name
			fields[f.ID] = f
			if nested, ok := f.Type.(ice.NestedType); ok {
				walk(f.Name+".", nested.Fields())
			}
		}
	}
	walk("", s.Fields())
	return fields
}

// retyped reports whether a field's own type differs, whatever became of its parts.
func retyped(old, now ice.Type) bool {
	if _, nested := old.(ice.NestedType); nested {
		return old.Type() != now.Type()
	}
	return !old.Equals(now)
}

// schemaChanges says how current differs from Tarn's schema. Comments and the
// order of columns change no row, and do not count.
func schemaChanges(tarn, current *ice.Schema) []string {
	if tarn == nil {
		return []string{"the schema was replaced"}
	} else if tarn.ID == current.ID {
		return nil
	}
	var changes []string
	note := func(format string, args ...any) { changes = append(changes, fmt.Sprintf("column "+format, args...)) }
	before, after := flatFields(tarn), flatFields(current)
	for _, id := range slices.Sorted(maps.Keys(before)) {
		old := before[id]
		switch now, kept := after[id]; {
		case !kept:
			note("%q was dropped", old.Name)
		case old.Name != now.Name:
			note("%q was renamed to %q", old.Name, now.Name)
		case retyped(old.Type, now.Type):
			note("%q was changed from %s to %s", old.Name, old.Type, now.Type)
		case old.Required != now.Required:
			note("%q was changed in whether it may be null", old.Name)
		case fmt.Sprint(old.InitialDefault, old.WriteDefault) != fmt.Sprint(now.InitialDefault, now.WriteDefault):
			note("%q was given another default", old.Name)
		}
		delete(after, id)
	}
	for _, id := range slices.Sorted(maps.Keys(after)) {
		note("%q was added", after[id].Name)
	}
	if !slices.Equal(slices.Sorted(slices.Values(tarn.IdentifierFieldIDs)), slices.Sorted(slices.Values(current.IdentifierFieldIDs))) {
		changes = append(changes, "the identifier fields were changed")
	}
	return changes
}

// widens reports whether next widens a column of previous, and refuses any other change of type.
func widens(previous, next *ice.Schema) (bool, error) {
	widened, before := false, flatFields(previous)
	for id, now := range flatFields(next) {
		old, existed := before[id]
		if !existed || !retyped(old.Type, now.Type) {
			continue
		}
		if !canWiden(old.Type, now.Type) {
			return false, errs.Invalidf("column %q cannot change from %s to %s", now.Name, old.Type, now.Type)
		}
		widened = true
	}
	return widened, nil
}

func canWiden(from, to ice.Type) bool {
	if from, isDecimal := from.(ice.DecimalType); isDecimal {
		wider, isDecimal := to.(ice.DecimalType)
		return isDecimal && wider.Scale() == from.Scale() && wider.Precision() > from.Precision()
	}
	return from.Equals(ice.Int32Type{}) && to.Equals(ice.Int64Type{}) || from.Equals(ice.Float32Type{}) && to.Equals(ice.Float64Type{})
}
