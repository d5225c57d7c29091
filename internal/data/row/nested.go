package row

import (
	"encoding/binary"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/data/schema"
)

// A list or a map is a uvarint count and its parts; a struct is its parts. A
// part is the byte 0 for null, or the byte 1 and its value, prefixed with its
// length if it is a string or binary.

func appendNested(dst []byte, t schema.Type, a arrow.Array, i int) []byte {
	if t.Kind == schema.Struct {
		for member, f := range t.Fields {
			dst = appendPart(dst, f.Type, a.(*array.Struct).Field(member), i)
		}
		return dst
	}
	start, end := a.(array.ListLike).ValueOffsets(i)
	dst = binary.AppendUvarint(dst, uint64(end-start))
	for j := int(start); j < int(end); j++ {
		if m, isMap := a.(*array.Map); isMap {
			dst = appendPart(dst, t.Fields[0].Type, m.Keys(), j)
			dst = appendPart(dst, t.Fields[1].Type, m.Items(), j)
		} else {
			dst = appendPart(dst, t.Fields[0].Type, a.(*array.List).ListValues(), j)
		}
	}
	return dst
}

func appendPart(dst []byte, t schema.Type, a arrow.Array, i int) []byte {
	if a.IsNull(i) {
		return append(dst, 0)
	}
	dst = append(dst, 1)
	if t.Nested() {
		return appendNested(dst, t, a, i)
	}
	v := schema.ValueAt(a, i)
	if t.PlainWidth() == 0 {
		dst = binary.AppendUvarint(dst, uint64(len(v.(string))))
	}
	return schema.AppendPlain(dst, t, v)
}

// readNested appends the value that starts src to builder, and returns the rest of src.
func readNested(builder array.Builder, t schema.Type, src []byte) []byte {
	if b, isStruct := builder.(*array.StructBuilder); isStruct {
		b.Append(true)
		for member, f := range t.Fields {
			src = readPart(b.FieldBuilder(member), f.Type, src)
		}
		return src
	}
	count, n := binary.Uvarint(src)
	src = src[n:]
	builder.(array.ListLikeBuilder).Append(true)
	for range count {
		if b, isMap := builder.(*array.MapBuilder); isMap {
			src = readPart(b.KeyBuilder(), t.Fields[0].Type, src)
			src = readPart(b.ItemBuilder(), t.Fields[1].Type, src)
		} else {
			src = readPart(builder.(*array.ListBuilder).ValueBuilder(), t.Fields[0].Type, src)
		}
	}
	return src
}

func readPart(builder array.Builder, t schema.Type, src []byte) []byte {
	if src[0] == 0 {
		builder.AppendNull()
		return src[1:]
	}
	if t.Nested() {
		return readNested(builder, t, src[1:])
	}
	start, end := 1, 1+t.PlainWidth()
	if start == end {
		start, end = variableAt(src, 1)
	}
	schema.AppendValue(builder, schema.FromPlain(t, src[start:end]))
	return src[end:]
}
