package chunk

import (
	"bytes"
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
	buffers struct{ indices, slots []byte }
}

func (x *indexer) release() {
	x.distinct.Release()
	recycle(&x.buffers.indices, &x.buffers.slots)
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
	const golden = 0x9E3779B97F4A7C15
	distinct := scratch[T](&x.distinct.data, x.limit)
	slots, indices, shift := x.slots, x.indices[:len(values)], x.shift&63
	mask := uint64(len(slots) - 1)
	for i, v := range values {
		hash := uint64(v) * golden
		slot := (hash ^ hash>>32) * golden >> shift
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

func (x *indexer) indexArrays(data []byte, offsets []int32) bool {
	d := &x.distinct
	d.extendOffsets(x.limit)
	bounds := view[int32](d.offsets)
	slots, mask := x.slots, uint64(len(x.slots)-1)
	for i := range x.indices {
		value := data[offsets[i]:offsets[i+1]]
		slot := xxh3.Hash(value) & mask
		for at := slots[slot]; at != 0 && !bytes.Equal(d.data[bounds[at-1]:bounds[at]], value); at = slots[slot] {
			slot = (slot + 1) & mask
		}
		if slots[slot] == 0 {
			if len(d.data)+len(value) > maxDictionaryBytes || !x.admit(i, slot) {
				return false
			}
			copy(extend(&d.data, len(value)), value)
			bounds[d.Count] = int32(len(d.data))
		}
		x.indices[i] = int32(slots[slot] - 1)
	}
	d.offsets = d.offsets[:(d.Count+1)*offsetWidth]
	return true
}
