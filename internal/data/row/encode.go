package row

import (
	"encoding/binary"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"

	"github.com/tarn-db/tarn/internal/base/bufpool"
	"github.com/tarn-db/tarn/internal/base/radix"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// blockRows is how many rows are coded column by column at a time, so that
// they stay in the processor's cache from one column to the next.
const blockRows = 512

// Batch is rows that share one recyclable buffer.
type Batch struct {
	Rows [][]byte
	// Data is the rows, each after its length, as SplitPrefixed reads them.
	Data []byte
}

// Pack copies rows into a batch.
func Pack(rows [][]byte) Batch {
	size := 0
	for _, r := range rows {
		size += PrefixedSize(len(r))
	}
	batch := Batch{Rows: make([][]byte, len(rows)), Data: bufpool.Get(size)[:0]}
	for i, r := range rows {
		batch.Data = AppendPrefixed(batch.Data, r)
		batch.Rows[i] = batch.Data[len(batch.Data)-len(r):]
	}
	return batch
}

// Release recycles the batch. Its rows must not be used afterwards.
func (b Batch) Release() { bufpool.Put(b.Data) }

// input is one Arrow column, as the bytes that rows take from it.
type input struct {
	array arrow.Array
	// values holds fixed-width values stride bytes apart, or the bytes that offsets bound.
	values   []byte
	stride   int
	offsets  []int32
	hasNulls bool
}

func newInput(t schema.Type, a arrow.Array) input {
	if a == nil {
		return input{}
	}
	s := input{array: a, hasNulls: a.NullN() > 0}
	data := a.Data()
	switch {
	case t.Nested():
		s.offsets = make([]int32, 1, a.Len()+1)
		for i := range a.Len() {
			if a.IsValid(i) {
				s.values = appendNested(s.values, t, a, i)
			}
			s.offsets = append(s.offsets, int32(len(s.values)))
		}
	case t.PlainWidth() == 0:
		s.offsets = arrow.GetOffsets[int32](data, 1)
		if buffer := data.Buffers()[2]; buffer != nil {
			s.values = buffer.Bytes()
		}
	case t.Kind == schema.Boolean:
		s.values, s.stride = make([]byte, a.Len()), 1
		for i := range s.values {
			if a.IsValid(i) && a.(*array.Boolean).Value(i) {
				s.values[i] = 1
			}
		}
	case a.NullN() == a.Len():
		return input{}
	default:
		s.stride = arrowWidth(t)
		s.values = data.Buffers()[1].Bytes()[data.Offset()*s.stride:]
	}
	return s
}

// arrowWidth is wider than the plain width for a short decimal, whose plain form is its low half.
func arrowWidth(t schema.Type) int {
	if t.Kind == schema.Decimal {
		return arrow.Decimal128SizeBytes
	}
	return t.PlainWidth()
}

func (s *input) isNull(i int) bool {
	return s.array == nil || bitutil.BitIsNotSet(s.array.NullBitmapBytes(), s.array.Data().Offset()+i)
}

// withoutNullBytes returns a variable column in which every null is empty, as Arrow does not promise.
func (s *input) withoutNullBytes(n int) *input {
	if s.array == nil {
		return &input{offsets: make([]int32, n+1)}
	}
	clean := true
	for i := 0; s.hasNulls && clean && i < n; i++ {
		clean = s.offsets[i] == s.offsets[i+1] || !s.isNull(i)
	}
	if clean {
		return s
	}
	copied := &input{offsets: make([]int32, 1, n+1)}
	for i := range n {
		if !s.isNull(i) {
			copied.values = append(copied.values, s.values[s.offsets[i]:s.offsets[i+1]]...)
		}
		copied.offsets = append(copied.offsets, int32(len(copied.values)))
	}
	return copied
}

// Encode turns n rows of Arrow columns into rows. columns has a place for each
// of the schema's columns, in its canonical type; a nil one is all null.
func (l *Layout) Encode(columns []arrow.Array, n int) Batch {
	if n == 0 {
		return Batch{}
	}
	inputs := make([]input, len(columns))
	for i, a := range columns {
		inputs[i] = newInput(l.Schema.Fields[i].Type, a)
	}
	sizes, variables := make([]int, n), make([]*input, len(l.variable))
	for rank, column := range l.variable {
		variables[rank] = inputs[column].withoutNullBytes(n)
		offsets := variables[rank].offsets[:n+1]
		for i := range sizes {
			sizes[i] += PrefixedSize(int(offsets[i+1] - offsets[i]))
		}
	}
	total := 0
	for i := range sizes {
		total += PrefixedSize(sizes[i] + len(l.blank))
	}
	batch := Batch{Rows: make([][]byte, n), Data: bufpool.Get(total + wordBytes)[:total]}
	data, at := batch.Data[:total+wordBytes], 0
	for first := 0; first < n; first += blockRows {
		block := batch.Rows[first:min(first+blockRows, n)]
		for i := range block {
			start := at + binary.PutUvarint(data[at:], uint64(sizes[first+i]+len(l.blank)))
			at = start + copy(data[start:], l.blank)
			for _, s := range variables {
				from := s.offsets[first+i]
				size := int(s.offsets[first+i+1] - from)
				at += binary.PutUvarint(data[at:], uint64(size))
				putValue(data[at:], s.values[from:], size)
				at += size
			}
			block[i] = data[start:at:at]
		}
		for column := range inputs {
			l.scatter(block, column, &inputs[column], first)
		}
	}
	return batch
}

const wordBytes = 16

// putValue copies a short value with what follows it, which saves a call.
func putValue(dst, src []byte, size int) {
	if size <= wordBytes && len(src) >= wordBytes {
		*(*[wordBytes]byte)(dst) = [wordBytes]byte(src)
	} else {
		copy(dst, src[:size])
	}
}

// KeysOf returns what AppendKey gives for the rows that Encode would make of these columns.
func (l *Layout) KeysOf(columns []arrow.Array, n int) radix.Keys {
	keys, inputs := radix.MakeKeys(n), make([]input, len(l.key))
	for i, column := range l.key {
		inputs[i] = newInput(l.Schema.Fields[column].Type, columns[column])
	}
	for i := range n {
		for k, column := range l.key {
			var plain []byte
			if s, width := &inputs[k], l.slots[column].width; width > 0 {
				plain = s.values[i*s.stride:][:width]
			} else {
				plain = s.values[s.offsets[i]:s.offsets[i+1]]
			}
			keys.Data = AppendOrdered(keys.Data, l.Schema.Fields[column].Type.Kind, plain)
		}
		keys.End()
	}
	return keys
}

// scatter writes a column's fixed-width values and null bits into rows.
func (l *Layout) scatter(rows [][]byte, column int, s *input, first int) {
	at, width := l.slots[column].at, l.slots[column].width
	if s.array != nil && width > 0 {
		values, stride := s.values[first*s.stride:], s.stride
		switch width {
		case 4:
			for i, row := range rows {
				*(*[4]byte)(row[at:]) = [4]byte(values[i*stride:])
			}
		case 8:
			for i, row := range rows {
				*(*[8]byte)(row[at:]) = [8]byte(values[i*stride:])
			}
		default:
			for i, row := range rows {
				copy(row[at:at+width], values[i*stride:])
			}
		}
	}
	if s.array != nil && !s.hasNulls {
		return
	}
	nullAt, bit := l.nullBit(column)
	for i, row := range rows {
		if s.isNull(first + i) {
			row[nullAt] |= bit
			if width > 0 {
				clear(row[at : at+width])
			}
		}
	}
}
