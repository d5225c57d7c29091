package ingest

import (
	"context"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/source"
)

// A value is a schema.Value, or else a []value: a list's elements, a struct's
// members, or a map's keys and values by turns. It shares no memory that its caller can change.
type value = any

// A shape converts Go values for one column, or one part of a column.
type shape struct {
	schema.Field
	parts []*shape
	// members finds a struct's parts, and layouts has a []member for each Go struct type met.
	members *conform.Matcher
	layouts sync.Map
}

// member says which part a field of a Go struct is for.
type member struct {
	index []int
	part  int
}

func newShape(f schema.Field) *shape {
	s := &shape{Field: f, members: conform.NewCaseMatcher(f.Type.Fields)}
	for _, part := range f.Type.Fields {
		s.parts = append(s.parts, newShape(part))
	}
	return s
}

func rowShape(columns []schema.Field) *shape {
	return newShape(schema.Field{Type: schema.Type{Kind: schema.Struct, Fields: columns}})
}

// unwrap follows pointers, interfaces and database/sql's wrappers. It returns the zero Value for a null.
func unwrap(v reflect.Value) (reflect.Value, error) {
	for range schema.MaxDepth {
		switch kind := v.Kind(); {
		case kind == reflect.Invalid:
			return v, nil
		case (kind == reflect.Slice || kind == reflect.Map) && v.IsNil():
			return reflect.Value{}, nil
		case kind == reflect.Pointer && !v.IsNil() && v.Elem().Kind() == reflect.Struct && printsOnlyByPointer(v.Type()):
			return v, nil
		case kind == reflect.Pointer || kind == reflect.Interface:
			v = v.Elem()
		case kind == reflect.Struct && v.Type().Implements(valuerType):
			inner, err := v.Interface().(driver.Valuer).Value()
			if v = reflect.ValueOf(inner); err != nil {
				return v, err
			}
		default:
			return v, nil
		}
	}
	return v, errors.New("the value points to itself")
}

var (
	valuerType   = reflect.TypeFor[driver.Valuer]()
	stringerType = reflect.TypeFor[fmt.Stringer]()
)

// printsOnlyByPointer is true of *big.Int and its like.
func printsOnlyByPointer(t reflect.Type) bool {
	return t.Implements(stringerType) && !t.Elem().Implements(stringerType)
}

func (s *shape) convert(v reflect.Value) (value, error) {
	v, err := unwrap(v)
	switch {
	case err != nil:
		return nil, err
	case !v.IsValid() && s.Required:
		return nil, conform.ErrNull
	case !v.IsValid():
		return nil, nil
	case !s.Type.Nested():
		return s.scalar(v)
	case v.Kind() == reflect.String:
		return s.fromJSON(v.String())
	case s.Type.Kind == schema.Struct:
		return s.convertMembers(v, nil)
	}
	var values []value
	add := func(part *shape, v reflect.Value) {
		if err == nil {
			var converted value
			converted, err = part.convert(v)
			values = append(values, converted)
		}
	}
	switch isList := v.Kind() == reflect.Slice || v.Kind() == reflect.Array; {
	case s.Type.Kind == schema.List && isList:
		for i := range v.Len() {
			add(s.parts[0], v.Index(i))
		}
	case s.Type.Kind == schema.Map && v.Kind() == reflect.Map:
		// In one order, so that an equal map is an unchanged row.
		keys := v.MapKeys()
		slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
		for _, key := range keys {
			add(s.parts[0], key)
			add(s.parts[1], v.MapIndex(key))
		}
	default:
		return nil, s.mismatch(v)
	}
	return values, err
}

func (s *shape) mismatch(v reflect.Value) error {
	return fmt.Errorf("a Go %s cannot stand for %s", v.Type(), text.Article(s.Type))
}

func (s *shape) fromJSON(encoded string) (value, error) {
	decoder := json.NewDecoder(strings.NewReader(encoded))
	decoder.UseNumber()
	var decoded any
	err := decoder.Decode(&decoded)
	if _, end := decoder.Token(); err != nil || end != io.EOF || reflect.ValueOf(decoded).Kind() == reflect.String {
		return nil, fmt.Errorf("%w in JSON", text.Malformed.Err(s.Type, encoded))
	}
	return s.convert(reflect.ValueOf(decoded))
}

func (s *shape) scalar(v reflect.Value) (value, error) {
	t := s.Type
	switch {
	case v.Kind() == reflect.String:
		return text.Parse(t, v.String())
	case v.Kind() == reflect.Bool && t.Kind == schema.Boolean:
		return v.Bool(), nil
	case v.CanInt() && (t.Kind == schema.Long || t.Kind == schema.Int && v.Int() == int64(int32(v.Int()))):
		return v.Int(), nil
	case v.Kind() == reflect.Float64 && t.Kind == schema.Double, v.Kind() == reflect.Float32 && t.Floating():
		return v.Float(), nil
	case v.CanInt() && t.Numeric():
		return text.Parse(t, strconv.FormatInt(v.Int(), 10))
	case v.CanUint() && t.Numeric():
		return text.Parse(t, strconv.FormatUint(v.Uint(), 10))
	case v.CanFloat() && t.Numeric():
		return text.Parse(t, strconv.FormatFloat(v.Float(), 'g', -1, v.Type().Bits()))
	}
	given := v.Interface()
	if at, isTime := given.(time.Time); isTime {
		hour, minute, second := at.Clock()
		if t.Kind == schema.Date && hour+minute+second+at.Nanosecond() > 0 {
			return nil, text.Inexact.Err(t, at.String())
		}
	} else if kind := v.Kind(); (kind == reflect.Slice || kind == reflect.Array) && v.Type().Elem() == reflect.TypeFor[byte]() {
		if _, prints := given.(fmt.Stringer); !prints || t.Kind != schema.String {
			raw := make([]byte, v.Len())
			reflect.Copy(reflect.ValueOf(raw), v)
			given = raw
		}
	}
	return text.FromGo(t, given)
}

// convertMembers reads a map or a Go struct. If only is set, it reads just the parts that it marks, and none else is missed.
func (s *shape) convertMembers(v reflect.Value, only []bool) ([]value, error) {
	given, err := s.findMembers(reflect.Indirect(v))
	values := make([]value, len(s.parts))
	for i := 0; err == nil && i < len(s.parts); i++ {
		if only != nil && !only[i] {
			continue
		} else if values[i], err = s.parts[i].convert(given[i]); err != nil && s.Name == "" {
			err = fmt.Errorf("column %q: %w", s.parts[i].Name, err)
		} else if err != nil {
			err = fmt.Errorf("in %q: %w", s.parts[i].Name, err)
		}
	}
	return values, err
}

// findMembers returns the zero Value for each part that v lacks.
func (s *shape) findMembers(v reflect.Value) ([]reflect.Value, error) {
	given := make([]reflect.Value, len(s.parts))
	switch {
	case v.Kind() == reflect.Map && v.Type().Key().Kind() == reflect.String:
		for entries := v.MapRange(); entries.Next(); {
			at, err := s.members.Find(entries.Key().String())
			if err != nil {
				return nil, err
			} else if given[at].IsValid() {
				return nil, fmt.Errorf("the row has %q twice", s.parts[at].Name)
			}
			given[at] = entries.Value()
		}
	case v.Kind() == reflect.Struct:
		layout, err := s.layoutOf(v.Type())
		if err != nil {
			return nil, err
		}
		for _, m := range layout {
			given[m.part], _ = v.FieldByIndexErr(m.index) // A field of a nil embedded struct is null.
		}
	case s.Name == "":
		return nil, errors.New("a row is a struct, or a map with string keys")
	default:
		return nil, s.mismatch(v)
	}
	return given, nil
}

func (s *shape) layoutOf(t reflect.Type) (layout []member, _ error) {
	if known, isKnown := s.layouts.Load(t); isKnown {
		return known.([]member), nil
	}
	var leftOut [][]int
	goNames := conform.NewHeaderMatcher(s.Type.Fields) // OrderID is how Go spells order_id.
	for _, f := range reflect.VisibleFields(t) {
		name, named := f.Tag.Lookup("tarn")
		if !named {
			name, _, _ = strings.Cut(f.Tag.Get("json"), ",")
		}
		promotes := f.Anonymous && name == "" && (f.Type.Kind() == reflect.Struct || f.Type.Kind() == reflect.Pointer && f.Type.Elem().Kind() == reflect.Struct)
		if promotes || slices.ContainsFunc(leftOut, func(outer []int) bool { return slices.Equal(outer, f.Index[:min(len(outer), len(f.Index))]) }) {
			continue
		}
		leftOut = append(leftOut, f.Index)
		if name == "-" || !f.IsExported() {
			continue
		}
		matcher := s.members
		if name == "" {
			name, matcher = f.Name, goNames
		}
		at, err := matcher.Find(name)
		if err != nil {
			return nil, errs.Invalidf("field %s of %s: %w", f.Name, t, err)
		} else if slices.ContainsFunc(layout, func(m member) bool { return m.part == at }) {
			return nil, fmt.Errorf("%s has two fields for %q", t, s.parts[at].Name)
		}
		layout = append(layout, member{f.Index, at})
	}
	s.layouts.Store(t, layout)
	return layout, nil
}

// sizeOf returns about what a value takes in a batch.
func sizeOf(v value) (bytes int) {
	switch v := v.(type) {
	case string:
		bytes = len(v)
	case []value:
		for _, part := range v {
			bytes += sizeOf(part)
		}
	}
	return bytes + 8
}

func appendValue(builder array.Builder, v value) {
	parts, isNested := v.([]value)
	if !isNested {
		schema.AppendValue(builder, v)
		return
	}
	switch b := builder.(type) {
	case *array.ListBuilder:
		b.Append(true)
		for _, element := range parts {
			appendValue(b.ValueBuilder(), element)
		}
	case *array.MapBuilder:
		b.Append(true)
		for entry := range slices.Chunk(parts, 2) {
			appendValue(b.KeyBuilder(), entry[0])
			appendValue(b.ItemBuilder(), entry[1])
		}
	case *array.StructBuilder:
		b.Append(true)
		for i, part := range parts {
			appendValue(b.FieldBuilder(i), part)
		}
	}
}

// UpdateWhere is [tarn.Table.UpdateWhere] with the new values in a map, given as to an [Ingester].
func UpdateWhere(ctx context.Context, table *tarn.Table, where string, set map[string]any, options tarn.WhereOptions) (tarn.LoadResult, error) {
	columns, err := source.ColumnsOf(table)
	if err != nil {
		return tarn.LoadResult{}, err
	}
	row := rowShape(columns.Fields)
	given, err := row.findMembers(reflect.ValueOf(set))
	if err != nil {
		return tarn.LoadResult{}, errs.Invalidf("%w", err)
	}
	var fields []schema.Field
	var values []value
	for at, v := range given {
		if !v.IsValid() {
			continue
		}
		converted, err := row.parts[at].convert(v)
		if err != nil {
			return tarn.LoadResult{}, errs.Invalidf("column %q: %w", columns.Fields[at].Name, err)
		}
		fields, values = append(fields, columns.Fields[at]), append(values, converted)
	}
	if len(fields) == 0 {
		return tarn.LoadResult{}, errs.Invalidf("an update needs a column to set")
	}
	builder := array.NewRecordBuilder(memory.DefaultAllocator, schema.ArrowSchema(fields))
	defer builder.Release()
	for i, v := range values {
		appendValue(builder.Field(i), v)
	}
	batch := builder.NewRecordBatch()
	defer batch.Release()
	return table.UpdateWhere(ctx, where, batch, options)
}
