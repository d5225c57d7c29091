package chunk

import (
	"unsafe"

	"github.com/tarn-db/tarn/internal/base/bufpool"
)

// slack is the spare capacity of every buffer from extend, so that the hot
// loops can read and write whole blocks past the end of a value.
const slack = 96

// extend lengthens a pooled buffer by n bytes of arbitrary content, and returns them.
func extend(b *[]byte, n int) []byte {
	start := len(*b)
	*b = bufpool.Grow(*b, n+slack)[:start+n]
	return (*b)[start:]
}

// resize is extend for a buffer whose content is no longer needed.
func resize(b *[]byte, n int) []byte {
	*b = (*b)[:0]
	return extend(b, n)
}

// scratch is resize in values of type T.
func scratch[T any](b *[]byte, n int) []T {
	return view[T](resize(b, n*int(unsafe.Sizeof(*new(T)))))
}

func recycle(buffers ...*[]byte) {
	for _, b := range buffers {
		bufpool.Put(*b)
		*b = nil
	}
}

// view returns b's memory as values of type T. It is nil only if b is.
func view[T any](b []byte) []T {
	if len(b) == 0 && b != nil {
		return []T{}
	}
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/int(unsafe.Sizeof(*new(T))))
}

func fill[T any](dst []T, v T) {
	const seed = 16
	for i := range dst[:min(seed, len(dst))] {
		dst[i] = v
	}
	for done := seed; done < len(dst); done *= 2 {
		copy(dst[done:], dst[:done])
	}
}

// one returns 1 for true and 0 for false, and compiles without a branch.
func one(b bool) int {
	if b {
		return 1
	}
	return 0
}
