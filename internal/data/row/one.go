package row

import (
	"encoding/binary"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/data/schema"
)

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
