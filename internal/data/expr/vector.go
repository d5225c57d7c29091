package expr

import (
	"unsafe"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
)

// This file views Arrow's buffers as typed vectors, without copying them.

type number interface {
	int32 | int64 | float32 | float64 | decimal128.Num
}

// bufferOf returns a whole buffer. Arrow may leave out one that would be empty.
func bufferOf(data arrow.ArrayData, index int) []byte {
	if buffer := data.Buffers()[index]; buffer != nil {
		return buffer.Bytes()
	}
	return nil
}

func numbers[T number](data arrow.ArrayData) []T {
	return arrow.GetData[T](bufferOf(data, 1))[data.Offset():][:data.Len()]
}

// byteWidth returns the size of a value of fixed width, or 0.
func byteWidth(t arrow.DataType) int {
	if extension, ok := t.(arrow.ExtensionType); ok {
		t = extension.StorageType()
	}
	if fixed, ok := t.(arrow.FixedWidthDataType); ok {
		return fixed.BitWidth() / 8
	}
	return 0
}

// stringVector holds strings between offsets, or else strings of one width.
type stringVector struct {
	text    string
	offsets []int32
	width   int
}

func stringsOf(data arrow.ArrayData) *stringVector {
	view := func(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
	if width := byteWidth(data.DataType()); width > 0 {
		return &stringVector{text: view(bufferOf(data, 1)[data.Offset()*width:]), width: width}
	}
	return &stringVector{text: view(bufferOf(data, 2)), offsets: arrow.GetData[int32](bufferOf(data, 1))[data.Offset():]}
}

func (v *stringVector) at(i int) string {
	if v.width > 0 {
		return v.text[i*v.width : (i+1)*v.width]
	}
	return v.text[v.offsets[i]:v.offsets[i+1]]
}

type bitVector struct {
	bytes  []byte
	offset int
}

// bitsOf views buffer 0, which says which values are not null, or a boolean's buffer 1.
func bitsOf(data arrow.ArrayData, index int) bitVector {
	return bitVector{bufferOf(data, index), data.Offset()}
}

func (v bitVector) at(i int) byte {
	position := uint(v.offset + i)
	return v.bytes[position/8] >> (position % 8) & 1
}

func mayHaveNulls(data arrow.ArrayData) bool { return data.NullN() != 0 && len(bufferOf(data, 0)) > 0 }

func clearNulls(data arrow.ArrayData, matches []byte) {
	if !mayHaveNulls(data) {
		return
	}
	valid := bitsOf(data, 0)
	for i := range matches {
		matches[i] &= valid.at(i)
	}
}

func bit(b bool) byte {
	if b {
		return 1
	}
	return 0
}

func invertIf(inverted bool, matches []byte) {
	if inverted {
		for i := range matches {
			matches[i] ^= 1
		}
	}
}
