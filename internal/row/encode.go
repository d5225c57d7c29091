package row

import (
	"encoding/binary"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"

	"github.com/tarn-db/tarn/internal/bufpool"
	"github.com/tarn-db/tarn/internal/schema"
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

// source is one Arrow column, as the bytes that rows take from it.
type source struct {
	array arrow.Array
	// values holds fixed-width values stride bytes apart, or the bytes that offsets bound.
	values   []byte
	stride   int
	offsets  []int32
	hasNulls bool
}

func newSource(t schema.Type, a arrow.Array) source {
	if a == nil {
		return source{}
	}
	s := source{array: a, hasNulls: a.NullN() > 0}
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
		return source{}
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

func (s *source) isNull(i int) bool {
	return s.array == nil || bitutil.BitIsNotSet(s.array.NullBitmapBytes(), s.array.Data().Offset()+i)
}

func (s *source) variable(i int) []byte {
	if (s.hasNulls || s.array == nil) && s.isNull(i) {
		return nil
	}
	return s.values[s.offsets[i]:s.offsets[i+1]]
}

// Encode turns n rows of Arrow columns into rows. columns has a place for each
// of the schema's columns, in its canonical type; a nil one is all null.
func (l *Layout) Encode(columns []arrow.Array, n int) Batch {
	if n == 0 {
		return Batch{}
	}
	sources := make([]source, len(columns))
	for i, a := range columns {
		sources[i] = newSource(l.Schema.Fields[i].Type, a)
	}
	sizes := make([]int, n)
	for _, column := range l.variable {
		for i := range sizes {
			sizes[i] += PrefixedSize(len(sources[column].variable(i)))
		}
	}
	total := 0
	for i := range sizes {
		sizes[i] += len(l.blank)
		total += PrefixedSize(sizes[i])
	}
	batch := Batch{Rows: make([][]byte, n), Data: bufpool.Get(total)}
	data := batch.Data[:0]
	for first := 0; first < n; first += blockRows {
		block := batch.Rows[first:min(first+blockRows, n)]
		for i := range block {
			data = binary.AppendUvarint(data, uint64(sizes[first+i]))
			start := len(data)
			data = append(data, l.blank...)
			for _, column := range l.variable {
				data = AppendPrefixed(data, sources[column].variable(first+i))
			}
			block[i] = data[start:len(data):len(data)]
		}
		for column := range sources {
			l.scatter(block, column, &sources[column], first)
		}
	}
	return batch
}

// scatter writes a column's fixed-width values and null bits into rows.
func (l *Layout) scatter(rows [][]byte, column int, s *source, first int) {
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
