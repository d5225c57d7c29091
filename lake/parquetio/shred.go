package parquetio

import (
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/bitutil"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake/parquetio/chunk"
)

// shredder splits the arrays of one field into the entries of its leaves.
type shredder struct {
	field schema.Field
	node  *node
	parts []*shredder
	// column, values and stats are a leaf's. The stats cover the row groups written.
	column chunk.Column
	values chunk.Values
	stats  schema.Stats
	// entries is reused from call to call.
	entries entries
}

// entries are on their way from a top-level column to a leaf.
type entries struct {
	defs, reps []byte
	// slots has each entry's place in the current array, or ended if it stopped
	// at a null or an empty list further up.
	slots []int32
}

const ended = -1

func (e *entries) resize(n int) {
	e.defs = slices.Grow(e.defs[:0], n)[:n]
	e.reps = slices.Grow(e.reps[:0], n)[:n]
	e.slots = slices.Grow(e.slots[:0], n)[:n]
}

func (e *entries) add(def, rep uint8, slot int32) {
	e.defs, e.reps, e.slots = append(e.defs, def), append(e.reps, rep), append(e.slots, slot)
}

// newShredder also appends the field's leaves to leaves, in file order.
func newShredder(f schema.Field, n *node, leaves *[]*shredder) *shredder {
	s := &shredder{field: f, node: n}
	if !f.Type.Nested() {
		s.column, s.stats = n.column(f.Type), schema.ConstantStats(nil, 0)
		*leaves = append(*leaves, s)
		return s
	}
	if f.Type.Kind != schema.Struct {
		n = n.children[0]
	}
	for i, part := range f.Type.Fields {
		s.parts = append(s.parts, newShredder(part, n.children[i], leaves))
	}
	return s
}

// offsetsOf returns the offsets of a list, map, string or binary array that is not empty.
func offsetsOf(data arrow.ArrayData) []int32 {
	return arrow.Int32Traits.CastFromBytes(data.Buffers()[1].Bytes())[data.Offset():]
}

// validityOf returns the validity bitmap, or nil if there is no null.
func validityOf(data arrow.ArrayData) []byte {
	if data.NullN() == 0 || data.Buffers()[0] == nil || data.Buffers()[0].Len() == 0 {
		return nil
	}
	return data.Buffers()[0].Bytes()
}

// partsOf returns the arrays of a nested array's parts, and the shift that turns
// a struct's slot, or a list's or map's offset, into a place in them.
func (s *shredder) partsOf(data arrow.ArrayData) ([]arrow.ArrayData, int) {
	switch s.field.Type.Kind {
	case schema.List:
		return data.Children(), 0
	case schema.Map:
		data = data.Children()[0]
	}
	return data.Children(), data.Offset()
}

// sizeOf estimates the memory that the slots from lo to hi will take.
func (s *shredder) sizeOf(data arrow.ArrayData, lo, hi int) int {
	size := hi - lo
	switch width := s.column.Width(); {
	case size == 0:
		return 0
	case s.parts == nil && width > 0:
		return size * width
	case s.parts == nil:
		return 4*size + int(offsetsOf(data)[hi]-offsetsOf(data)[lo])
	case s.field.Type.Kind != schema.Struct:
		lo, hi = int(offsetsOf(data)[lo]), int(offsetsOf(data)[hi])
	}
	arrays, shift := s.partsOf(data)
	for i, part := range s.parts {
		size += part.sizeOf(arrays[i], lo+shift, hi+shift)
	}
	return size
}

// appendRows takes the rows from lo to hi of a top-level column.
func (s *shredder) appendRows(data arrow.ArrayData, lo, hi int) error {
	n, validity := hi-lo, validityOf(data)
	if s.parts == nil && (validity == nil || bitutil.CountSetBits(validity, data.Offset()+lo, n) == n) {
		s.values.AppendPresent(s.column, n)
		return s.appendRange(data, lo, hi)
	}
	s.entries.resize(n)
	clear(s.entries.defs)
	clear(s.entries.reps)
	for i := range s.entries.slots {
		s.entries.slots[i] = int32(lo + i)
	}
	return s.shred(data)
}

// shred takes s.entries, whose slots are in data, down to the leaves.
func (s *shredder) shred(data arrow.ArrayData) error {
	if err := s.endAtNulls(data); err != nil {
		return err
	}
	if s.parts == nil {
		return s.appendLeaf(data)
	}
	arrays, shift := s.partsOf(data)
	for i, part := range s.parts {
		if s.field.Type.Kind == schema.Struct {
			s.enterStruct(&part.entries, int32(shift))
		} else {
			s.enterList(&part.entries, data, int32(shift))
		}
		if err := part.shred(arrays[i]); err != nil {
			return err
		}
	}
	return nil
}

func (s *shredder) endAtNulls(data arrow.ArrayData) error {
	e, validity, offset := &s.entries, validityOf(data), data.Offset()
	for i, slot := range e.slots {
		switch {
		case slot == ended:
		case validity == nil || bitutil.BitIsSet(validity, offset+int(slot)):
			e.defs[i] = s.node.def
		case s.field.Required:
			return errs.Invalidf("column %q is required, and has a null", s.node.name())
		default:
			e.slots[i] = ended
		}
	}
	return nil
}

func (s *shredder) enterStruct(member *entries, shift int32) {
	member.resize(len(s.entries.slots))
	copy(member.defs, s.entries.defs)
	copy(member.reps, s.entries.reps)
	for i, slot := range s.entries.slots {
		if slot != ended {
			slot += shift
		}
		member.slots[i] = slot
	}
}

func (s *shredder) enterList(elements *entries, data arrow.ArrayData, shift int32) {
	elements.resize(0)
	var offsets []int32
	if data.Len() > 0 {
		offsets = offsetsOf(data)
	}
	e, repeated := &s.entries, s.node.children[0]
	for i, slot := range e.slots {
		rep := e.reps[i]
		if slot == ended || offsets[slot] == offsets[slot+1] {
			elements.add(e.defs[i], rep, ended)
			continue
		}
		for at := offsets[slot]; at < offsets[slot+1]; at++ {
			elements.add(repeated.def, rep, at+shift)
			rep = repeated.rep
		}
	}
}

// appendLeaf copies neighbouring values together.
func (s *shredder) appendLeaf(data arrow.ArrayData) error {
	s.values.AppendLevels(s.column, s.entries.defs, s.entries.reps)
	var lo, hi int32
	for _, slot := range s.entries.slots {
		if slot == ended {
			continue
		}
		if slot != hi {
			if err := s.appendRange(data, int(lo), int(hi)); err != nil {
				return err
			}
			lo = slot
		}
		hi = slot + 1
	}
	return s.appendRange(data, int(lo), int(hi))
}

func (s *shredder) appendRange(data arrow.ArrayData, lo, hi int) error {
	if lo == hi {
		return nil
	}
	if err := s.values.AppendRange(s.column, data, lo, hi); err != nil {
		return fmt.Errorf("column %q: %w", s.node.name(), err)
	}
	return nil
}
