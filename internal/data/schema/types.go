// Package schema describes columns, their types and their values, the same way
// for every lake format.
package schema

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// Kind is a type without its parameters.
type Kind string

// The kinds, spelled as Iceberg spells them. Times count microseconds.
const (
	Boolean     Kind = "boolean"
	Int         Kind = "int"
	Long        Kind = "long"
	Float       Kind = "float"
	Double      Kind = "double"
	Decimal     Kind = "decimal"
	Date        Kind = "date"
	Time        Kind = "time"
	Timestamp   Kind = "timestamp"
	TimestampTZ Kind = "timestamptz"
	String      Kind = "string"
	UUID        Kind = "uuid"
	Fixed       Kind = "fixed"
	Binary      Kind = "binary"
	List        Kind = "list"
	Map         Kind = "map"
	Struct      Kind = "struct"
)

// Type is a column's type.
type Type struct {
	Kind      Kind `json:"kind"`
	Precision int  `json:"precision,omitempty"`
	Scale     int  `json:"scale,omitempty"`
	Length    int  `json:"length,omitempty"`
	// Fields holds a list's "element", a map's "key" and "value", or a struct's members.
	Fields []Field `json:"fields,omitempty"`
}

// Field is a column, or a part of a nested one. Its ID is unique in the table
// and is never reused.
type Field struct {
	ID       int    `json:"id"`
	Name     string `json:"name"`
	Type     Type   `json:"type"`
	Required bool   `json:"required,omitempty"`
	// Default is the plain form of the value that rows older than the column
	// have. Nil means null.
	Default []byte `json:"default,omitzero"`
}

// Schema is one version of a table's columns. It is not changed once shared.
type Schema struct {
	ID     int     `json:"id"`
	Fields []Field `json:"fields"`
}

// ListOf returns a list whose elements may be null.
func ListOf(element Type) Type {
	return Type{Kind: List, Fields: []Field{{Name: "element", Type: element}}}
}

// MapOf returns a map whose values may be null.
func MapOf(key, value Type) Type {
	return Type{Kind: Map, Fields: []Field{{Name: "key", Type: key, Required: true}, {Name: "value", Type: value}}}
}

// Nested reports whether t is a list, a map or a struct.
func (t Type) Nested() bool { return t.Kind == List || t.Kind == Map || t.Kind == Struct }

// Floating reports whether t is a float or a double.
func (t Type) Floating() bool { return t.Kind == Float || t.Kind == Double }

// Numeric reports whether t is an int, a long, a float, a double or a decimal.
func (t Type) Numeric() bool {
	return t.Kind == Int || t.Kind == Long || t.Kind == Decimal || t.Floating()
}

// String returns the spelling that ParseType reads.
func (t Type) String() string {
	switch t.Kind {
	case Decimal:
		return fmt.Sprintf("decimal(%d,%d)", t.Precision, t.Scale)
	case Fixed:
		return fmt.Sprintf("fixed[%d]", t.Length)
	case List:
		return fmt.Sprintf("list<%s>", t.Fields[0].typeText())
	case Map:
		return fmt.Sprintf("map<%s, %s>", t.Fields[0].Type, t.Fields[1].typeText())
	case Struct:
		return fmt.Sprintf("struct<%s>", FormatColumns(t.Fields))
	default:
		return string(t.Kind)
	}
}

// FormatColumns returns the spelling that ParseColumns reads.
func FormatColumns(fields []Field) string {
	parts := make([]string, len(fields))
	for i, f := range fields {
		parts[i] = QuoteName(f.Name) + " " + f.typeText()
	}
	return strings.Join(parts, ", ")
}

func (f Field) typeText() string {
	if f.Required {
		return f.Type.String() + " not null"
	}
	return f.Type.String()
}

// DefaultValue returns the value that rows older than the column have.
func (f Field) DefaultValue() Value {
	if f.Default == nil {
		return nil
	}
	return FromPlain(f.Type, f.Default)
}

// Index returns the place of the column with this id, or -1.
func (s *Schema) Index(id int) int {
	return slices.IndexFunc(s.Fields, func(f Field) bool { return f.ID == id })
}

// Names returns the fields' names.
func Names(fields []Field) []string {
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = f.Name
	}
	return names
}

// Find returns the column with this name. Letter case does not matter: no two
// columns differ by case alone.
func (s *Schema) Find(name string) (Field, error) {
	for _, f := range s.Fields {
		if strings.EqualFold(f.Name, name) {
			return f, nil
		}
	}
	return Field{}, errs.Invalidf("there is no column %q.%s", name, errs.Suggest(name, Names(s.Fields)))
}

// AssignIDs returns a copy of fields numbered from after lastID, columns before
// their parts as Iceberg numbers them, and the last id that it used.
func AssignIDs(fields []Field, lastID int) ([]Field, int) {
	fields = slices.Clone(fields)
	for i := range fields {
		lastID++
		fields[i].ID = lastID
	}
	for i := range fields {
		fields[i].Type.Fields, lastID = AssignIDs(fields[i].Type.Fields, lastID)
	}
	return fields, lastID
}

// Limits on a schema.
const (
	MaxColumns      = 4096
	MaxDepth        = 16
	MaxNameBytes    = 1024
	MaxFixedBytes   = 1 << 16
	MaxDecimalWidth = 38
)

// Check refuses columns that no table can have.
func Check(fields []Field) error { return checkFields(fields, 0) }

func checkFields(fields []Field, depth int) error {
	switch {
	case len(fields) == 0:
		return errs.Invalidf("there are no columns")
	case len(fields) > MaxColumns:
		return errs.Invalidf("there are %d columns, and the limit is %d", len(fields), MaxColumns)
	case depth > MaxDepth:
		return errs.Invalidf("types are nested more than %d deep", MaxDepth)
	}
	seen := make(map[string]string, len(fields))
	for i, f := range fields {
		if strings.TrimSpace(f.Name) == "" || len(f.Name) > MaxNameBytes || strings.ToValidUTF8(f.Name, "") != f.Name {
			return errs.Invalidf("column %d needs a name of 1 to %d bytes of UTF-8", i+1, MaxNameBytes)
		}
		// Lowering alone would keep apart letters that Find takes as one, such as σ and ς.
		folded := strings.ToLower(strings.ToUpper(f.Name))
		if other, taken := seen[folded]; taken {
			return errs.Invalidf("columns %q and %q have the same name", other, f.Name)
		}
		seen[folded] = f.Name
		if err := checkType(f.Type, depth); err != nil {
			return fmt.Errorf("column %q: %w", f.Name, err)
		}
	}
	return nil
}

func checkType(t Type, depth int) error {
	switch {
	case t.Kind == Decimal && (t.Precision < 1 || t.Precision > MaxDecimalWidth || t.Scale < 0 || t.Scale > t.Precision):
		return errs.Invalidf("%s needs a precision of 1 to %d, and a scale no greater", t, MaxDecimalWidth)
	case t.Kind == Fixed && (t.Length < 1 || t.Length > MaxFixedBytes):
		return errs.Invalidf("%s needs a length of 1 to %d", t, MaxFixedBytes)
	case t.Nested():
		return checkFields(t.Fields, depth+1)
	}
	return nil
}
