package chunk

import (
	"encoding/binary"
	"math"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/base/bufpool"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
)

const (
	offsetWidth = 4
	// maxDataBytes keeps offsets and page sizes within 32 bits.
	maxDataBytes = math.MaxInt32 / 2
)

// Values holds whole rows of one column, in pooled buffers. An entry is a value,
// a null or an empty list.
type Values struct {
	// Defs and Reps have a level for each entry, or none if the column's highest is zero.
	Defs, Reps []byte
	// Count is the number of values that are present.
	Count int
	// data has those values without gaps, a byte to each boolean.
	data []byte
	// offsets has Count+1 offsets into data if values vary in size, and may be empty if Count is 0.
	offsets []byte
}

// Bytes returns the memory that the entries take.
func (v *Values) Bytes() int { return len(v.Defs) + len(v.Reps) + len(v.data) + len(v.offsets) }

// Release empties v and recycles its buffers.
func (v *Values) Release() {
	recycle(&v.Defs, &v.Reps, &v.data, &v.offsets)
	v.Count = 0
}

// AppendLevels appends the levels of entries.
func (v *Values) AppendLevels(c Column, defs, reps []byte) {
	if c.MaxDef > 0 {
		copy(extend(&v.Defs, len(defs)), defs)
	}
	if c.MaxRep > 0 {
		copy(extend(&v.Reps, len(reps)), reps)
	}
}

// AppendPresent appends the levels of n values of a column that is not repeated.
func (v *Values) AppendPresent(c Column, n int) {
	if c.MaxDef > 0 {
		fill(extend(&v.Defs, n), c.MaxDef)
	}
}

// AppendRange appends the values from lo to hi of an array, none of them null.
// It leaves their levels to the caller.
func (v *Values) AppendRange(c Column, array arrow.ArrayData, lo, hi int) error {
	lo, hi = lo+array.Offset(), hi+array.Offset()
	source := array.Buffers()[1].Bytes()
	switch width := c.Width(); {
	case c.Type.Kind == schema.Boolean:
		dst := extend(&v.data, hi-lo)
		for i := range dst {
			dst[i] = byte(one(bitutil.BitIsSet(source, lo+i)))
		}
	case width > 0:
		copy(extend(&v.data, (hi-lo)*width), source[lo*width:])
	default:
		offsets := view[int32](source)[lo : hi+1]
		first, size := offsets[0], int(offsets[hi-lo]-offsets[0])
		if len(v.data)+size > maxDataBytes {
			return errs.Invalidf("a row holds more than 1 GB")
		}
		shift := int32(len(v.data)) - first
		ends := v.extendOffsets(hi - lo)
		for i, end := range offsets[1:] {
			ends[i] = end + shift
		}
		if dst := extend(&v.data, size); size > 0 {
			copy(dst, array.Buffers()[2].Bytes()[first:])
		}
	}
	v.Count += hi - lo
	return nil
}

// extendOffsets returns room for the end offsets of n more values.
func (v *Values) extendOffsets(n int) []int32 {
	if len(v.offsets) == 0 {
		clear(resize(&v.offsets, (1+n)*offsetWidth)[:offsetWidth])
		return view[int32](v.offsets)[1:]
	}
	return view[int32](extend(&v.offsets, n*offsetWidth))
}

// TakeBuffers moves the values into the buffers that follow the validity bitmap
// of an Arrow array. The array has these slots, and a slot holds a value if its
// level in defs is c.MaxDef. The others are zero or empty.
func (v *Values) TakeBuffers(c Column, slots int, defs []byte) []*memory.Buffer {
	width, gaps := c.Width(), slots-v.Count
	if width == 0 {
		v.extendOffsets(gaps)
		if gaps > 0 {
			spreadOffsets(view[int32](v.offsets), v.Count, defs, c.MaxDef)
		}
		return []*memory.Buffer{take(&v.offsets), take(&v.data)}
	}
	if gaps > 0 {
		extend(&v.data, gaps*width)
		spreadFixed(v.data, width, v.Count, defs, c.MaxDef)
	}
	if c.Type.Kind == schema.Boolean {
		return []*memory.Buffer{bufpool.Buffer(Bitmap(v.data, 1))}
	}
	return []*memory.Buffer{take(&v.data)}
}

func take(b *[]byte) *memory.Buffer {
	buffer := bufpool.Buffer(*b)
	*b = nil
	return buffer
}

// Bitmap returns a pooled bitmap of the levels that are at least floor.
// Levels are below 128.
func Bitmap(levels []byte, floor uint8) []byte {
	const eachByte, gatherTopBits = 0x0101010101010101, 0x0002040810204081
	bitmap := bufpool.Get((len(levels) + 7) / 8)
	carry := uint64(128-floor) * eachByte
	for i := range len(levels) / 8 {
		top := (binary.LittleEndian.Uint64(levels[8*i:]) + carry) & (128 * eachByte)
		bitmap[i] = byte(top * gatherTopBits >> 56)
	}
	if tail := levels[len(levels)&^7:]; len(tail) > 0 {
		last := 0
		for i, level := range tail {
			last |= one(level >= floor) << i
		}
		bitmap[len(bitmap)-1] = byte(last)
	}
	return bitmap
}

func spreadOffsets(offsets []int32, count int, defs []byte, present uint8) {
	for i := len(defs); i > 0; i-- {
		offsets[i] = offsets[count]
		count -= one(defs[i-1] == present)
	}
}

func spreadFixed(data []byte, width, count int, defs []byte, present uint8) {
	switch width {
	case 1:
		spread(data, count, defs, present)
	case 4:
		spread(view[uint32](data), count, defs, present)
	case 8:
		spread(view[uint64](data), count, defs, present)
	default:
		for i := len(defs) - 1; i >= count; i-- {
			if slot := data[i*width:][:width]; defs[i] == present {
				count--
				copy(slot, data[count*width:])
			} else {
				clear(slot)
			}
		}
	}
}

// spread moves the first count values to their slots, last first, without a
// branch that scattered nulls would mispredict.
func spread[T uint8 | uint32 | uint64](values []T, count int, defs []byte, present uint8) {
	for i := len(defs) - 1; i >= count; i-- {
		has := one(defs[i] == present)
		count -= has
		values[i] = values[count] & T(-has)
	}
}
