package chunk

import (
	"bytes"
	"encoding/binary"
	"math/bits"

	"github.com/zeebo/xxh3"
)

// A dictionary pays when it is small and its values repeat.
const (
	maxDictionarySize  = 1 << 15
	maxDictionaryBytes = 1 << 20
	minUsesPerValue    = 3
	// A column whose first values hardly repeat is given up on early. With
	// maxDictionarySize equally likely values, one in 16 of these is a repeat.
	sampleSize    = 4096
	sampleRepeats = sampleSize / 32
)

// indexer finds the distinct values of a chunk with an open-addressed table,
// which is several times as fast as a map.
type indexer struct {
	// indices has each value's place in distinct.
	indices  []int32
	distinct Values

	// slots holds places in distinct plus one, and is at most half full.
	slots   []uint16
	shift   uint
	limit   int
	buffers struct{ indices, slots, heads []byte }
}

func (x *indexer) release() {
	x.distinct.Release()
	recycle(&x.buffers.indices, &x.buffers.slots, &x.buffers.heads)
}

// build indexes values of 4 or 8 bytes, or of any size if width is 0, and
// reports whether a dictionary pays.
func (x *indexer) build(v *Values, width int) bool {
	x.limit = min(v.Count/minUsesPerValue, maxDictionarySize)
	if x.limit == 0 {
		return false
	}
	slotBits := bits.Len(uint(x.limit-1)) + 2
	x.slots, x.shift = scratch[uint16](&x.buffers.slots, 1<<slotBits), uint(64-slotBits)
	clear(x.slots)
	x.indices = scratch[int32](&x.buffers.indices, v.Count)
	switch width {
	case 4:
		return indexNumbers(x, view[uint32](v.data))
	case 8:
		return indexNumbers(x, view[uint64](v.data))
	default:
		return x.indexArrays(v.data, view[int32](v.offsets))
	}
}

// admit gives the chunk's value i the next place and this slot, unless the
// dictionary has stopped paying.
func (x *indexer) admit(i int, slot uint64) bool {
	size := x.distinct.Count
	if size == x.limit || size == sampleSize && i-size < sampleRepeats {
		return false
	}
	x.distinct.Count++
	x.slots[slot] = uint16(size + 1)
	return true
}

func indexNumbers[T uint32 | uint64](x *indexer, values []T) bool {
	distinct := scratch[T](&x.distinct.data, x.limit)
	slots, indices, shift := x.slots, x.indices[:len(values)], x.shift&63
	mask := uint64(len(slots) - 1)
	for i, v := range values {
		slot := mix(uint64(v)) >> shift
		for slots[slot] != 0 && distinct[slots[slot]-1] != v {
			slot = (slot + 1) & mask
		}
		if slots[slot] == 0 {
			if !x.admit(i, slot) {
				return false
			}
			distinct[slots[slot]-1] = v
		}
		indices[i] = int32(slots[slot] - 1)
	}
	x.distinct.data = x.distinct.data[:len(x.distinct.data)/x.limit*x.distinct.Count]
	return true
}

// head is a byte array's size and first 16 bytes, which tell short ones apart.
type head struct{ size, first, second uint64 }

const headBytes = 16

// headOf reads past the end of a short value, into the next or the slack.
func headOf(value []byte) head {
	size, block := uint64(len(value)), value[:headBytes]
	return head{size,
		binary.LittleEndian.Uint64(block) & (1<<(8*size) - 1),
		binary.LittleEndian.Uint64(block[8:]) & (1<<(8*(max(size, 8)-8)) - 1)}
}

func (x *indexer) indexArrays(data []byte, offsets []int32) bool {
	d := &x.distinct
	d.extendOffsets(x.limit)
	bounds, heads := view[int32](d.offsets), scratch[head](&x.buffers.heads, x.limit)
	slots, shift, mask := x.slots, x.shift&63, uint64(len(x.slots)-1)
	for i := range x.indices {
		value := data[offsets[i]:offsets[i+1]]
		h := headOf(value)
		hash := mix(h.first) + h.second + h.size
		if h.size > headBytes {
			hash = xxh3.Hash(value)
		}
		slot := mix(hash) >> shift
		for ; slots[slot] != 0; slot = (slot + 1) & mask {
			at := slots[slot] - 1
			if heads[at] == h && (h.size <= headBytes || bytes.Equal(d.data[bounds[at]:bounds[at+1]], value)) {
				break
			}
		}
		if slots[slot] == 0 {
			if len(d.data)+len(value) > maxDictionaryBytes || !x.admit(i, slot) {
				return false
			}
			copy(extend(&d.data, len(value)), value)
			bounds[d.Count], heads[d.Count-1] = int32(len(d.data)), h
		}
		x.indices[i] = int32(slots[slot] - 1)
	}
	d.offsets = d.offsets[:(d.Count+1)*offsetWidth]
	return true
}

// mix is a hash whose top bits depend on every bit of v.
func mix(v uint64) uint64 {
	const golden = 0x9E3779B97F4A7C15
	v *= golden
	return (v ^ v>>32) * golden
}
