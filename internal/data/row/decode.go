package row

import (
	"encoding/binary"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/base/bufpool"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// Decoder turns rows of one layout into Arrow batches. It is safe for concurrent use.
type Decoder struct {
	layout  *Layout
	columns []int
	schema  *arrow.Schema
	// variables is how many variable columns must be walked to reach the last wanted one.
	variables int
	types     []arrow.DataType
	nested    bool
}

// NewDecoder returns a decoder of these fields, which the layout's schema must have.
func (l *Layout) NewDecoder(fields []schema.Field) *Decoder {
	d := &Decoder{layout: l, schema: schema.ArrowSchema(fields)}
	for i, f := range fields {
		d.types = append(d.types, d.schema.Field(i).Type)
		d.nested = d.nested || f.Type.Nested()
		column := l.Schema.Index(f.ID)
		d.columns = append(d.columns, column)
		if s := l.slots[column]; s.width == 0 {
			d.variables = max(d.variables, s.at+1)
		}
	}
	return d
}

// Schema returns the schema of the decoder's batches.
func (d *Decoder) Schema() *arrow.Schema { return d.schema }

// sink is one Arrow column in the making.
type sink struct {
	typ      schema.Type
	slot     slot
	column   int
	validity []byte
	nulls    int
	// values holds fixed-width values, or a variable column's offsets into data.
	values, data []byte
	nested       array.Builder
}

type bounds struct{ start, end int32 }

// Decode copies rows, under 2 GB in all, into a new batch.
func (d *Decoder) Decode(rows [][]byte) arrow.RecordBatch {
	sinks := make([]sink, len(d.columns))
	for i, column := range d.columns {
		sinks[i] = d.newSink(column, len(rows))
	}
	stride := min(len(rows), blockRows)
	spans := make([]bounds, d.variables*stride)
	nullBits := make([]byte, (len(d.layout.slots)+7)/8)
	for first := 0; first < len(rows); first += blockRows {
		block := rows[first:min(first+blockRows, len(rows))]
		d.locate(block, nullBits, spans, stride)
		for i := range sinks {
			s := &sinks[i]
			if bitutil.BitIsSet(nullBits, s.column) {
				s.markNulls(d.layout, block, first, len(rows))
			}
			switch {
			case s.slot.width > 0:
				s.gatherFixed(block, first)
			case s.nested != nil:
				s.gatherNested(block, spans[s.slot.at*stride:])
			default:
				s.gatherBytes(block, spans[s.slot.at*stride:], first, len(rows))
			}
		}
	}
	arrays := make([]arrow.Array, len(sinks))
	for i := range sinks {
		arrays[i] = sinks[i].finish(d.types[i], len(rows))
		defer arrays[i].Release()
	}
	return array.NewRecordBatch(d.schema, arrays, int64(len(rows)))
}

func (d *Decoder) newSink(column, n int) sink {
	s := sink{typ: d.layout.Schema.Fields[column].Type, slot: d.layout.slots[column], column: column}
	switch {
	case s.typ.Nested():
		s.nested = array.NewBuilder(memory.DefaultAllocator, s.typ.Arrow())
	case s.typ.Kind == schema.Boolean:
		s.values = bufpool.Get((n + 7) / 8)
		clear(s.values)
	case s.slot.width > 0:
		s.values = bufpool.Get(n * arrowWidth(s.typ))
	default:
		s.values = bufpool.Get((n + 1) * arrow.Int32SizeBytes)
		clear(s.values[:arrow.Int32SizeBytes])
	}
	return s
}

// locate finds which columns have a null in block, and where its variable columns lie.
func (d *Decoder) locate(block [][]byte, nullBits []byte, spans []bounds, stride int) {
	for b := range nullBits {
		var bits byte
		for _, row := range block {
			bits |= row[d.layout.nullsAt+b]
		}
		nullBits[b] = bits
	}
	for i, row := range block {
		start, end := 0, len(d.layout.blank)
		for rank := range d.variables {
			start, end = variableAt(row, end)
			spans[rank*stride+i] = bounds{int32(start), int32(end)}
		}
	}
}

func (s *sink) markNulls(l *Layout, block [][]byte, first, total int) {
	if s.nested != nil {
		return
	}
	if s.validity == nil {
		s.validity = bufpool.Get((total + 7) / 8)
		memory.Set(s.validity, 0xff)
	}
	at, bit := l.nullBit(s.column)
	for i, row := range block {
		if row[at]&bit != 0 {
			bitutil.ClearBit(s.validity, first+i)
			s.nulls++
		}
	}
}

func (s *sink) gatherFixed(block [][]byte, first int) {
	le, at, width := binary.LittleEndian, s.slot.at, s.slot.width
	switch {
	case s.typ.Kind == schema.Boolean:
		for i, row := range block {
			s.values[(first+i)>>3] |= row[at] << ((first + i) & 7)
		}
	case s.typ.Kind == schema.Decimal && width == 8:
		out := arrow.GetData[int64](s.values)[2*first:]
		for i, row := range block {
			low := int64(le.Uint64(row[at:]))
			out[2*i], out[2*i+1] = low, low>>63
		}
	case width == 4:
		out := arrow.GetData[uint32](s.values)[first:]
		for i, row := range block {
			out[i] = le.Uint32(row[at:])
		}
	case width == 8:
		out := arrow.GetData[uint64](s.values)[first:]
		for i, row := range block {
			out[i] = le.Uint64(row[at:])
		}
	default:
		for i, row := range block {
			copy(s.values[(first+i)*width:], row[at:at+width])
		}
	}
}

func (s *sink) gatherBytes(block [][]byte, spans []bounds, first, total int) {
	offsets := arrow.GetData[int32](s.values)[first+1:]
	end := int32(len(s.data))
	for i := range block {
		end += spans[i].end - spans[i].start
		offsets[i] = end
	}
	room := int(end) - len(s.data)
	if first == 0 {
		// Guess the whole column from its first block, within reason.
		const largestGuess = 16 << 20
		room = max(room, min(room*total/len(block)*9/8, largestGuess))
	}
	data := bufpool.Grow(s.data, room+wordBytes)
	for i, row := range block {
		start, n := int(spans[i].start), int(spans[i].end-spans[i].start)
		if at := len(data); n <= wordBytes && start+wordBytes <= len(row) {
			*(*[wordBytes]byte)(data[at : at+wordBytes]) = [wordBytes]byte(row[start:])
			data = data[:at+n]
		} else {
			data = append(data, row[start:start+n]...)
		}
	}
	s.data = data
}

// gatherNested relies on a nested value never being empty unless it is null.
func (s *sink) gatherNested(block [][]byte, spans []bounds) {
	for i, row := range block {
		if value := row[spans[i].start:spans[i].end]; len(value) > 0 {
			readNested(s.nested, s.typ, value)
		} else {
			s.nested.AppendNull()
		}
	}
}

func (s *sink) finish(typ arrow.DataType, n int) arrow.Array {
	if s.nested != nil {
		defer s.nested.Release()
		return s.nested.NewArray()
	}
	buffers := []*memory.Buffer{nil, bufpool.Buffer(s.values)}
	if s.validity != nil {
		buffers[0] = bufpool.Buffer(s.validity)
	}
	if s.slot.width == 0 {
		buffers = append(buffers, bufpool.Buffer(s.data))
	}
	data := array.NewData(typ, n, buffers, nil, s.nulls, 0)
	defer data.Release()
	for _, buffer := range buffers {
		if buffer != nil {
			buffer.Release()
		}
	}
	return array.MakeFromData(data)
}

// DecodeOne is Decode for one row. A lookup's time goes to
// allocation, so the parts of all columns are allocated together.
func (d *Decoder) DecodeOne(r []byte) arrow.RecordBatch {
	if d.nested {
		return d.Decode([][]byte{r})
	}
	// slotBytes holds any number, or two offsets, and keeps the next aligned.
	const slotBytes = 16
	n := len(d.columns)
	slots, data, arrays := make([]byte, slotBytes*n+len(r)), make([]array.Data, n), make([]arrow.Array, n)
	buffers, pointers := make([]memory.Buffer, 0, n+d.variables), make([]*memory.Buffer, 0, 2*n+d.variables)
	add := func(content []byte) {
		buffers = buffers[:len(buffers)+1]
		buffers[len(buffers)-1].Reset(content)
		pointers = append(pointers, &buffers[len(buffers)-1])
	}
	fields := d.layout.Split(make([][]byte, 0, 16), append(slots[slotBytes*n:][:0], r...))
	for i, column := range d.columns {
		t, plain, slot, first := &d.layout.Schema.Fields[column].Type, fields[column], slots[slotBytes*i:][:slotBytes:slotBytes], len(pointers)
		pointers = append(pointers, nil)
		switch width := d.layout.slots[column].width; {
		case width == 0:
			binary.LittleEndian.PutUint32(slot[4:], uint32(len(plain)))
			add(slot[:8])
			add(plain)
		case width > slotBytes:
			add(append(make([]byte, 0, width), plain...)[:width])
		case t.Kind == schema.Decimal:
			if copy(slot, plain) == 8 {
				binary.LittleEndian.PutUint64(slot[8:], uint64(int8(plain[7])>>7))
			}
			add(slot)
		default:
			copy(slot, plain)
			add(slot[:width])
		}
		nulls := 0
		if plain == nil {
			pointers[first], nulls = noneValid, 1
		}
		data[i].Reset(d.types[i], 1, pointers[first:len(pointers):len(pointers)], nil, nulls, 0)
		arrays[i] = array.MakeFromData(&data[i])
	}
	batch := array.NewRecordBatch(d.schema, arrays, 1)
	for _, a := range arrays {
		a.Release()
	}
	return batch
}

var noneValid = memory.NewBufferBytes(make([]byte, 8))
