package conform

import (
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/extensions"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
)

// A copier appends value i of one array to one builder.
type copier func(i int) error

func newCopier(values arrow.Array, f schema.Field, builder array.Builder) copier {
	copyNull := func(int) error {
		if f.Required {
			return ErrNull
		}
		builder.AppendNull()
		return nil
	}
	var copyValue copier
	switch a := values.(type) {
	case *array.Null:
		return copyNull
	case *array.RunEndEncoded:
		copyRun := newCopier(a.Values(), f, builder)
		return func(i int) error { return copyRun(a.GetPhysicalIndex(i)) }
	case *array.Dictionary:
		copyEntry, entries := newCopier(a.Dictionary(), f, builder), a.Dictionary().Len()
		copyValue = func(i int) error {
			if entry := a.GetValueIndex(i); entry >= 0 && entry < entries {
				return copyEntry(entry)
			}
			return errors.New("the index is outside its dictionary")
		}
	case *extensions.UUIDArray, *extensions.Bool8Array:
		copyValue = scalarCopier(values, f.Type, builder)
	case array.ExtensionArray:
		return newCopier(a.Storage(), f, builder)
	case array.ListLike:
		copyValue = listCopier(a, f.Type, builder)
	case *array.Struct:
		copyValue = structCopier(a, f.Type, builder)
	default:
		copyValue = scalarCopier(values, f.Type, builder)
	}
	// Judged value by value, since a column of nulls fits whatever its type.
	if copyValue == nil {
		copyValue = refuse(fmt.Errorf("a value of the Arrow type %s is not %s. Cast it in the input", values.DataType(), text.Article(f.Type)))
	}
	if values.NullN() == 0 {
		return copyValue
	}
	return func(i int) error {
		if values.IsNull(i) {
			return copyNull(i)
		}
		return copyValue(i)
	}
}

func refuse(err error) copier { return func(int) error { return err } }

func partCopier(values arrow.Array, part schema.Field, builder array.Builder) copier {
	copyPart := newCopier(values, part, builder)
	return func(i int) error {
		if err := copyPart(i); err != nil {
			return inPart(part, err)
		}
		return nil
	}
}

func listCopier(list array.ListLike, t schema.Type, builder array.Builder) copier {
	var open func(bool)
	var parts []copier
	switch b := builder.(type) {
	case *array.ListBuilder:
		open, parts = b.Append, []copier{partCopier(list.ListValues(), t.Fields[0], b.ValueBuilder())}
	case *array.MapBuilder:
		// Polars has no maps, and writes one as a list of pairs.
		pairs, ok := list.ListValues().(*array.Struct)
		if !ok || pairs.NumField() != 2 || pairs.NullN() > 0 || list.DataType().ID() != arrow.MAP && !slices.Equal(memberNames(pairs), []string{"key", "value"}) {
			return nil
		}
		open, parts = b.Append, []copier{
			partCopier(pairs.Field(0), t.Fields[0], b.KeyBuilder()),
			partCopier(pairs.Field(1), t.Fields[1], b.ItemBuilder()),
		}
	default:
		return nil
	}
	return func(i int) error {
		open(true)
		start, end := list.ValueOffsets(i)
		for j := start; j < end; j++ {
			if err := copyParts(parts, int(j)); err != nil {
				return err
			}
		}
		return nil
	}
}

func memberNames(members *array.Struct) []string {
	return Names(members.DataType().(*arrow.StructType).Fields())
}

func copyParts(parts []copier, i int) error {
	for _, copyPart := range parts {
		if err := copyPart(i); err != nil {
			return err
		}
	}
	return nil
}

// structCopier matches members by name. One that the input lacks is null.
func structCopier(members *array.Struct, t schema.Type, builder array.Builder) copier {
	b, ok := builder.(*array.StructBuilder)
	if !ok {
		return nil
	}
	given := make([]arrow.Array, len(t.Fields))
	matcher := NewMatcher(t.Fields)
	for i, name := range memberNames(members) {
		at := matcher.Index(name)
		if at < 0 || given[at] != nil {
			return refuse(fmt.Errorf("%s has no place for the member %q. Rename it in the input, or leave it out", t, name))
		}
		given[at] = members.Field(i)
	}
	parts := make([]copier, len(t.Fields))
	for at, values := range given {
		if values == nil {
			values = array.NewNull(members.Len())
		}
		parts[at] = partCopier(values, t.Fields[at], b.FieldBuilder(at))
	}
	return func(i int) error {
		b.Append(true)
		return copyParts(parts, i)
	}
}
