package chunk

import (
	"encoding/binary"
	"errors"
	"unsafe"
)

// MaxRows is the most rows of one Read, so that a row's place fits 16 bits.
const MaxRows = 1 << 15

// index is a place among the rows of one Read, or in a dictionary.
type index interface{ uint16 | uint32 }

// everyRow picks each row.
var everyRow = func() []uint16 {
	rows := make([]uint16, MaxRows)
	for i := range rows {
		rows[i] = uint16(i)
	}
	return rows
}()

var errShortPage = errors.New("a page ends before its last value")

func gather[T any, I index](dst, src []T, picks []I) {
	dst = dst[:len(picks)]
	for len(picks) >= 4 && len(dst) >= 4 {
		dst[0], dst[1], dst[2], dst[3] = src[picks[0]], src[picks[1]], src[picks[2]], src[picks[3]]
		dst, picks = dst[4:], picks[4:]
	}
	for i, pick := range picks {
		dst[i] = src[pick]
	}
}

func gatherFixed[I index](dst, src []byte, width int, picks []I) {
	switch width {
	case 1:
		gather(dst, src, picks)
	case 4:
		gather(view[uint32](dst), view[uint32](src), picks)
	case 8:
		gather(view[uint64](dst), view[uint64](src), picks)
	case 16:
		gather(view[[16]byte](dst), view[[16]byte](src), picks)
	default:
		for i, pick := range picks {
			copy(dst[i*width:], src[int(pick)*width:][:width])
		}
	}
}

// byteArrays is a run of PLAIN byte arrays, each preceded by its length. Value i
// lies from starts[i] to the length before starts[i+1]. data has slack.
type byteArrays struct {
	data   []byte
	starts []int32
}

// indexByteArrays finds the first n values in data, keeping their starts in buffer.
func indexByteArrays(data []byte, n int, buffer *[]byte) (byteArrays, error) {
	if n > len(data)/offsetWidth {
		return byteArrays{}, errShortPage
	}
	starts, at := scratch[int32](buffer, n+1), 0
	for i := range starts[:n] {
		if at > len(data)-offsetWidth {
			return byteArrays{}, errShortPage
		}
		starts[i] = int32(at + offsetWidth)
		at += offsetWidth + int(binary.LittleEndian.Uint32(data[at:at+offsetWidth]))
	}
	if at > len(data) {
		return byteArrays{}, errShortPage
	}
	starts[n] = int32(at + offsetWidth)
	return byteArrays{data, starts}, nil
}

func (b byteArrays) size(i int) int { return int(b.starts[i+1]-b.starts[i]) - offsetWidth }

// gatherByteArrays appends the picked values, which take at most room bytes, to
// out. It leaves out's count to the caller.
func gatherByteArrays[I index](out *Values, src byteArrays, picks []I, room int) error {
	at := len(out.data)
	if at+room > maxDataBytes {
		return errLargeRow
	}
	extend(&out.data, room)
	ends, starts := out.extendOffsets(len(picks))[:len(picks)], src.starts
	to, from := unsafe.Pointer(unsafe.SliceData(out.data)), unsafe.Pointer(unsafe.SliceData(src.data))
	mostlyShort := room <= 16*len(picks)
	for i, pick := range picks {
		next, start := starts[int(pick)+1], starts[pick]
		dst, value, size := unsafe.Add(to, at), unsafe.Add(from, start), int(next-start)-offsetWidth
		at += size
		ends[i] = int32(at)
		// Copying whole blocks overruns into the next value or the slack, and
		// saves a call and a mispredicted branch on the size.
		switch {
		case mostlyShort && size <= 16:
			copyBlock(dst, value, 0)
		case size <= 80:
			copyBlock(dst, value, 0)
			copyBlock(dst, value, 16)
			copyBlock(dst, value, 32)
			copyBlock(dst, value, 48)
			copyBlock(dst, value, 64)
		default:
			copy(unsafe.Slice((*byte)(dst), size), unsafe.Slice((*byte)(value), size))
		}
	}
	out.data = out.data[:at]
	return nil
}

// shortArray is a value of a dictionary whose values all fit, with its size in the last byte.
type shortArray [16]byte

// gatherShortArrays is gatherByteArrays for indices that have been checked.
func gatherShortArrays(out *Values, dictionary []shortArray, indices []uint32) error {
	at, room := len(out.data), len(indices)*len(shortArray{})
	if at+room > maxDataBytes {
		return errLargeRow
	}
	extend(&out.data, room)
	ends := out.extendOffsets(len(indices))[:len(indices)]
	to, from := unsafe.Pointer(unsafe.SliceData(out.data)), unsafe.Pointer(unsafe.SliceData(dictionary))
	for i, index := range indices {
		value := (*shortArray)(unsafe.Add(from, uintptr(index)*unsafe.Sizeof(shortArray{})))
		*(*shortArray)(unsafe.Add(to, at)) = *value
		at += int(value[len(value)-1])
		ends[i] = int32(at)
	}
	out.data = out.data[:at]
	return nil
}

var errLargeRow = errors.New("a row holds more than 1 GB")

func copyBlock(dst, src unsafe.Pointer, offset int) {
	*(*[16]byte)(unsafe.Add(dst, offset)) = *(*[16]byte)(unsafe.Add(src, offset))
}
