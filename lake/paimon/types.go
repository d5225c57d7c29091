package paimon

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/tarn-db/tarn/internal/data/schema"
)

// field is a column, or a member of a struct, as a schema file has it.
type field struct {
	ID          int      `json:"id"`
	Name        string   `json:"name"`
	Type        dataType `json:"type"`
	Description string   `json:"description,omitempty"`
}

// dataType is stored as its Name alone, unless it is nested.
type dataType struct {
	Name    string    `json:"type"`
	Element *dataType `json:"element,omitempty"`
	Key     *dataType `json:"key,omitempty"`
	Value   *dataType `json:"value,omitempty"`
	Fields  []field   `json:"fields,omitempty"`
}

// nestedType has no methods, so JSON takes it as an object.
type nestedType dataType

func (d dataType) MarshalJSON() ([]byte, error) {
	if d.Element == nil && d.Key == nil && d.Fields == nil {
		return json.Marshal(d.Name)
	}
	return json.Marshal(nestedType(d))
}

func (d *dataType) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, &d.Name)
	}
	return json.Unmarshal(data, (*nestedType)(d))
}

// String spells the whole type, without descriptions.
func (d dataType) String() string {
	var parts []string
	for _, part := range []*dataType{d.Element, d.Key, d.Value} {
		if part != nil {
			parts = append(parts, part.String())
		}
	}
	for _, f := range d.Fields {
		parts = append(parts, fmt.Sprintf("%d %q %s", f.ID, f.Name, f.Type))
	}
	if parts == nil {
		return d.Name
	}
	return d.Name + "<" + strings.Join(parts, ", ") + ">"
}

const (
	notNull     = " NOT NULL"
	decimalName = "DECIMAL(%d, %d)"
)

var typeNames = map[schema.Kind]string{
	schema.Boolean: "BOOLEAN", schema.Int: "INT", schema.Long: "BIGINT", schema.Float: "FLOAT", schema.Double: "DOUBLE",
	schema.Date: "DATE", schema.Timestamp: "TIMESTAMP(6)", schema.TimestampTZ: "TIMESTAMP(6) WITH LOCAL TIME ZONE",
	schema.String: "STRING", schema.Binary: "BYTES", schema.List: "ARRAY", schema.Map: "MAP", schema.Struct: "ROW",
}

func toFields(fields []schema.Field) (converted []field) {
	for _, f := range fields {
		converted = append(converted, field{ID: f.ID, Name: f.Name, Type: toType(f)})
	}
	return converted
}

func toType(f schema.Field) dataType {
	d := dataType{Name: typeNames[f.Type.Kind]}
	switch parts := f.Type.Fields; f.Type.Kind {
	case schema.Decimal:
		d.Name = fmt.Sprintf(decimalName, f.Type.Precision, f.Type.Scale)
	case schema.List:
		d.Element = new(toType(parts[0]))
	case schema.Map:
		d.Key, d.Value = new(toType(parts[0])), new(toType(parts[1]))
	case schema.Struct:
		d.Fields = toFields(parts)
	}
	// A stream finds a null for an added column in the changelog files that are older, whatever its default.
	if f.Required && f.Default == nil {
		d.Name += notNull
	}
	return d
}

// outline returns a type without its parts. The kind is empty if Tarn has no such type.
func (d dataType) outline() (t schema.Type) {
	name := strings.TrimSuffix(d.Name, notNull)
	if _, err := fmt.Sscanf(name, decimalName, &t.Precision, &t.Scale); err == nil && 0 <= t.Scale && t.Scale <= schema.MaxDecimalWidth {
		t.Kind = schema.Decimal
	}
	for kind, known := range typeNames {
		if known == name {
			t.Kind = kind
		}
	}
	return t
}

func highestID(fields []schema.Field) (highest int) {
	for _, f := range fields {
		highest = max(highest, f.ID, highestID(f.Type.Fields))
	}
	return highest
}

// namesOf keeps of fields only their ids, their names and their nesting.
func namesOf(fields []field) (named []schema.Field) {
	for _, f := range fields {
		parts := slices.Clone(f.Type.Fields)
		for _, part := range []*dataType{f.Type.Element, f.Type.Key, f.Type.Value} {
			if part != nil {
				parts = append(parts, field{Type: *part})
			}
		}
		named = append(named, schema.Field{ID: f.ID, Name: f.Name, Type: schema.Type{Kind: f.Type.outline().Kind, Fields: namesOf(parts)}})
	}
	return named
}
