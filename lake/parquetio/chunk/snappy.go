package chunk

import (
	"encoding/binary"
	"errors"
	"math"
	"unsafe"
)

// Text and numbers become short Snappy elements of unpredictable kinds, and the
// library's decoder mispredicts a branch on most. This one does not branch on
// the kind.

var errSnappy = errors.New("its Snappy data is damaged")

// tagTable is what each tag says. The assembly knows its layout.
type tagTable struct {
	// A copy's distance is the number after the tag, under mask, plus high.
	mask, high [256]int64
	// An element is short, and does not overlap itself, if that number is at least this.
	least [256]int64
	// size counts the tag too. A literal whose length follows the tag has the length 0 here.
	size, length [256]int64
}

// shortElement is how many bytes are moved at once, whatever an element's length.
const shortElement = 16

var tags = func() (t tagTable) {
	for tag := range int64(256) {
		var mask, high int64
		size, length := tag>>2+2, tag>>2+1
		switch kind := tag & 3; {
		case kind == 1:
			mask, high, size, length = 0xff, tag>>5<<8, 2, 4+tag>>2&7
		case kind == 2:
			mask, size = 0xffff, 3
		case kind == 3:
			mask, size = 0xffffffff, 5
		case length > 60:
			mask, size, length = 1<<(8*(length-60))-1, 1+length-60, 0
		}
		t.mask[tag], t.high[tag], t.size[tag], t.length[tag] = mask, high, size, length
		if length == 0 || length > shortElement || tag&3 == 3 {
			t.least[tag] = math.MaxInt64
		} else if tag&3 != 0 {
			t.least[tag] = length - high
		}
	}
	return t
}()

// expandSnappy fills dst exactly. short is expandShort, or expandShortPortably.
func expandSnappy(dst, src []byte, short func(dst, src []byte, in, out int) (int, int)) error {
	size, in := binary.Uvarint(src)
	if in <= 0 || size != uint64(len(dst)) {
		return errPageSize
	}
	for out, ok := 0, false; ; {
		if in, out = short(dst, src, in, out); in == len(src) && out == len(dst) {
			return nil
		} else if in, out, ok = expandOne(dst, src, in, out); !ok {
			return errSnappy
		}
	}
}

// expandShortPortably stops at an element that is long, overlaps itself, is damaged, or is near either end.
func expandShortPortably(dst, src []byte, in, out int) (int, int) {
	from, to := unsafe.Pointer(unsafe.SliceData(src)), unsafe.Pointer(unsafe.SliceData(dst))
	sources := [2]unsafe.Pointer{from, to}
	for inEnd, outEnd := len(src)-1-shortElement, len(dst)-shortElement; in < inEnd && out < outEnd; {
		tag := *(*byte)(unsafe.Add(from, in))
		number := int64(*(*uint32)(unsafe.Add(from, in+1))) & tags.mask[tag]
		source := out - int(number+tags.high[tag])
		if number < tags.least[tag] || source < 0 {
			break
		}
		// copied has every bit set for a copy, and none for a literal.
		copied := -int(tag&3) >> 63
		copyBlock(unsafe.Add(to, out), unsafe.Add(sources[copied&1], (in+1)&^copied|source&copied), 0)
		in, out = in+int(tags.size[tag]), out+int(tags.length[tag])
	}
	return in, out
}

func expandOne(dst, src []byte, in, out int) (_, _ int, ok bool) {
	if in >= len(src) || int(tags.size[src[in]]) > len(src)-in {
		return 0, 0, false
	}
	var word [4]byte
	copy(word[:], src[in+1:])
	tag := src[in]
	length, number, next := int(tags.length[tag]), int(int64(binary.LittleEndian.Uint32(word[:]))&tags.mask[tag]+tags.high[tag]), in+int(tags.size[tag])
	if tag&3 == 0 {
		if length == 0 {
			length, next = number+1, next+number+1
		}
		if next > len(src) || length > len(dst)-out {
			return 0, 0, false
		}
		return next, out + copy(dst[out:], src[next-length:next]), true
	}
	if number == 0 || number > out || length > len(dst)-out {
		return 0, 0, false
	}
	// Each pass doubles what a copy that overlaps itself can take from.
	for start, end := out-number, out+length; out < end; {
		out += copy(dst[out:end], dst[start:out])
	}
	return next, out, true
}
