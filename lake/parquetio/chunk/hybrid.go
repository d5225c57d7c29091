package chunk

import (
	"encoding/binary"
	"errors"
	"math"
	"math/bits"
	"slices"
	"unsafe"

	"github.com/parquet-go/bitpack"
)

var errOutOfRange = errors.New("a level or dictionary index is out of range")

// hybrid reads Parquet's mix of repeated and bit-packed runs. Unlike the
// library's decoder it writes no more than the page header promised.
type hybrid struct {
	// data has slack.
	data  []byte
	width int
}

// next returns up to limit values: those in packed, or copies of value if packed is nil.
func (h *hybrid) next(limit int) (n int, value uint32, packed []byte, err error) {
	header, used := binary.Uvarint(h.data)
	if used <= 0 {
		return 0, 0, nil, errShortPage
	}
	data := h.data[used:]
	n = int(min(header>>1, uint64(limit)))
	size := (h.width + 7) / 8
	if header&1 == 1 {
		n = min(8*n, limit)
		size = (n*h.width + 7) / 8
	}
	if size > len(data) {
		return 0, 0, nil, errShortPage
	}
	h.data = data[size:]
	if header&1 == 1 && h.width > 0 {
		return n, 0, data[:size], nil
	}
	for i, b := range data[:size] {
		value |= uint32(b) << (8 * i)
	}
	return n, value, nil, nil
}

// decodeIndices fills dst from a page of indices into a dictionary of this size.
func decodeIndices(dst []uint32, data []byte, size int) error {
	if len(dst) == 0 {
		return nil
	}
	if len(data) == 0 || data[0] > 32 {
		return errors.New("a page of dictionary indices has no valid bit width")
	}
	runs := hybrid{data[1:], int(data[0])}
	for len(dst) > 0 {
		n, highest, packed, err := runs.next(len(dst))
		if err != nil {
			return err
		}
		if packed == nil {
			fill(dst[:n], highest)
		} else {
			bitpack.Unpack(dst[:n], packed, uint(runs.width))
			if int64(size) < 1<<runs.width && !allBelow(dst[:n], uint32(size), runs.width) {
				return errOutOfRange
			}
		}
		if n > 0 && int64(highest) >= int64(size) {
			return errOutOfRange
		}
		dst = dst[n:]
	}
	return nil
}

// allBelow checks values of some width against a limit below 1<<width. Two at a time
// are raised so that the limit would overflow that width.
func allBelow(values []uint32, limit uint32, width int) bool {
	if width > 31 {
		return !slices.ContainsFunc(values, func(v uint32) bool { return v >= limit })
	}
	const both = 1<<32 | 1
	raise, seen := (1<<width-uint64(limit))*both, uint64(0)
	for ; len(values) >= 8; values = values[8:] {
		pairs := (*[4]uint64)(unsafe.Pointer(&values[0]))
		seen |= (pairs[0] + raise) | (pairs[1] + raise) | (pairs[2] + raise) | (pairs[3] + raise)
	}
	for _, v := range values {
		seen |= uint64(v) + raise&math.MaxUint32
	}
	return seen&(both<<width) == 0
}

// decodeLevels fills dst with levels of at most highest.
func decodeLevels(dst, data []byte, highest uint8) error {
	runs := hybrid{data, bits.Len8(highest)}
	for len(dst) > 0 {
		n, level, packed, err := runs.next(len(dst))
		switch {
		case err != nil:
			return err
		case packed == nil:
			fill(dst[:n], uint8(level))
		case runs.width == 1:
			unpackBits(dst[:n], packed)
		default:
			level = unpackLevels(dst[:n], packed, runs.width)
		}
		if level > uint32(highest) {
			return errOutOfRange
		}
		dst = dst[n:]
	}
	return nil
}

// unpackLevels returns the highest level that it met.
func unpackLevels(dst, packed []byte, width int) (highest uint32) {
	packed = packed[:len(packed)+1]
	for i := range dst {
		bit := i * width
		level := uint32(binary.LittleEndian.Uint16(packed[bit/8:])) >> (bit % 8) & (1<<width - 1)
		dst[i], highest = uint8(level), max(highest, level)
	}
	return highest
}

// unpackBits gives each bit of packed a byte of dst.
func unpackBits(dst, packed []byte) {
	const eachByte, ownBit = 0x0101010101010101, 0x8040201008040201
	for i, b := range packed[:len(dst)/8] {
		binary.LittleEndian.PutUint64(dst[8*i:], (uint64(b)*eachByte&ownBit+127*eachByte)>>7&eachByte)
	}
	for i := len(dst) &^ 7; i < len(dst); i++ {
		dst[i] = packed[i/8] >> (i % 8) & 1
	}
}
