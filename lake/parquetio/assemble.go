package parquetio

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/base/bufpool"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake/parquetio/chunk"
)

// assembler builds the arrays of one field from the entries of its leaves.
type assembler struct {
	field     schema.Field
	arrowType arrow.DataType
	// node is nil if the file lacks the field.
	node  *node
	parts []*assembler
	// leaf is the field's own, or any below it: the levels of each tell its shape.
	leaf *leafReader
	// constant has the default of a field that the file lacks. Batches share it.
	constant arrow.Array
	slotDefs []byte
}

func (r *groupReader) newAssembler(f schema.Field, arrowType arrow.DataType, n *node) (*assembler, error) {
	a := &assembler{field: f, arrowType: arrowType, node: n}
	switch {
	case n == nil && f.Required && f.Default == nil:
		return nil, errs.Corruptf("the file lacks the required column %q, field id %d", f.Name, f.ID)
	case n == nil:
		r.constantBytes += max(len(f.Default), f.Type.PlainWidth(), 1)
		return a, nil
	case !n.fits(f.Type):
		return nil, r.corrupt(n, "it is not stored as "+f.Type.String())
	case !f.Type.Nested():
		a.leaf = r.addLeaf(n, f.Type)
		return a, nil
	}
	for i, partField := range f.Type.Fields {
		part, err := r.newAssembler(partField, partField.Type.Arrow(), n.part(f.Type, i))
		if err != nil {
			return nil, err
		}
		a.parts = append(a.parts, part)
		if a.leaf == nil {
			a.leaf = part.leaf
		}
	}
	if a.leaf == nil {
		// Every member is newer than the file, and an old one tells which structs are null.
		a.leaf = r.addLeaf(r.file.leaves[n.leaf], schema.Type{})
	}
	return a, nil
}

func (r *groupReader) assembleAll(assemblers []*assembler, slots int) ([]arrow.ArrayData, error) {
	all := make([]arrow.ArrayData, 0, len(assemblers))
	for _, a := range assemblers {
		data, err := r.assemble(a, slots)
		if err != nil {
			releaseAll(all)
			return nil, err
		}
		all = append(all, data)
	}
	return all, nil
}

// assemble returns the field's array, which must have this many slots.
func (r *groupReader) assemble(a *assembler, slots int) (arrow.ArrayData, error) {
	if a.node == nil {
		if a.constant == nil || a.constant.Len() < slots {
			a.constant = schema.Repeat(a.field.Type, a.field.DefaultValue(), slots)
		}
		return array.NewSliceData(a.constant.Data(), 0, int64(slots)), nil
	}
	defs, n, values := a.defsOfSlots(), a.node, &a.leaf.values
	if a.leaf.node.def > 0 && len(defs) != slots {
		return nil, r.corrupt(n, "its levels do not agree with those of the columns beside it")
	}
	if a.field.Required && n.optional() && slices.Contains(defs, n.def-1) {
		return nil, r.corrupt(n, "it is required, and has a null")
	}
	validity, nulls := a.validity(defs)
	buffers := []*memory.Buffer{validity}
	defer func() { releaseBuffers(buffers) }()
	if a.parts == nil {
		buffers = append(buffers, values.TakeBuffers(a.leaf.column, slots, defs)...)
		return array.NewData(a.arrowType, slots, buffers, nil, nulls, 0), nil
	}
	partSlots := slots
	if a.field.Type.Kind != schema.Struct {
		var offsets *memory.Buffer
		offsets, partSlots = a.offsets(slots)
		buffers = append(buffers, offsets)
	}
	children, err := r.assembleAll(a.parts, partSlots)
	if err != nil {
		return nil, err
	}
	defer releaseAll(children)
	if mapType, isMap := a.arrowType.(*arrow.MapType); isMap {
		pairs := array.NewData(mapType.Elem(), partSlots, []*memory.Buffer{nil}, children, 0, 0)
		defer pairs.Release()
		children = []arrow.ArrayData{pairs}
	}
	return array.NewData(a.arrowType, slots, buffers, children, nulls, 0), nil
}

func releaseBuffers(buffers []*memory.Buffer) {
	for _, b := range buffers {
		if b != nil {
			b.Release()
		}
	}
}

// defsOfSlots returns the definition level at which each slot starts. It is
// empty if nothing on the way to the leaf can be null.
func (a *assembler) defsOfSlots() []byte {
	values := &a.leaf.values
	if a.leaf.node.rep == 0 {
		return values.Defs
	}
	a.slotDefs = a.slotDefs[:0]
	for i, def := range values.Defs {
		if def >= a.node.slotDef && values.Reps[i] <= a.node.rep {
			a.slotDefs = append(a.slotDefs, def)
		}
	}
	return a.slotDefs
}

// validity is nil if there is no null. A required member of a null struct is zero, not null.
func (a *assembler) validity(defs []byte) (*memory.Buffer, int) {
	if a.field.Required || a.parts == nil && a.leaf.values.Count >= len(defs) {
		return nil, 0
	}
	bitmap := chunk.Bitmap(defs, a.node.def)
	nulls := len(defs) - bitutil.CountSetBits(bitmap, 0, len(defs))
	if nulls == 0 {
		bufpool.Put(bitmap)
		return nil, 0
	}
	return bufpool.Buffer(bitmap), nulls
}

// offsets returns the offsets of a list or a map, and the number of its elements.
func (a *assembler) offsets(slots int) (*memory.Buffer, int) {
	buffer := bufpool.Get(arrow.Int32Traits.BytesRequired(slots + 1))
	offsets := arrow.Int32Traits.CastFromBytes(buffer)
	values, list, element := &a.leaf.values, a.node, a.node.children[0]
	slot, elements := 0, int32(0)
	offsets[0] = 0
	for i, def := range values.Defs {
		rep := values.Reps[i]
		if def >= list.slotDef && rep <= list.rep {
			slot++
		}
		if def >= element.slotDef && rep <= element.rep {
			elements++
		}
		offsets[slot] = elements
	}
	return bufpool.Buffer(buffer), int(elements)
}
