// Package bufpool recycles the large buffers of scans and writes. Without it
// most of a scan's time goes to zeroing memory and collecting it.
package bufpool

import (
	"math/bits"
	"sync"
	"unsafe"

	"github.com/apache/arrow-go/v18/arrow/memory"
)

const (
	smallestShift = 9
	largestShift  = 27
	// Four sizes to each power of two waste at most a fifth of a buffer.
	stepShift = 2
)

var pools [(largestShift - smallestShift + 1) << stepShift]sync.Pool

// sizeClass returns the pool for n bytes and the capacity of its buffers.
func sizeClass(n int) (class, capacity int) {
	n = max(n, 1<<smallestShift+1) - 1
	shift := bits.Len(uint(n)) - 1 - stepShift
	steps := n >> shift
	return (shift+stepShift-smallestShift)<<stepShift + steps&(1<<stepShift-1), (steps + 1) << shift
}

// Get returns n bytes of arbitrary content, aligned for any Arrow value.
func Get(n int) []byte {
	if n > 1<<largestShift {
		return make([]byte, n)
	}
	class, capacity := sizeClass(n)
	if first, ok := pools[class].Get().(*byte); ok {
		return unsafe.Slice(first, capacity)[:n]
	}
	b := make([]byte, capacity)
	adviseHuge(b)
	return b[:n]
}

// Put recycles a buffer from Get. Nothing may refer to it afterwards.
func Put(b []byte) {
	if cap(b) > 1<<largestShift {
		return
	}
	if class, capacity := sizeClass(cap(b)); capacity == cap(b) {
		pools[class].Put(unsafe.SliceData(b))
	}
}

// Grow returns b with room for n more bytes, recycling b if it had to move.
func Grow(b []byte, n int) []byte {
	if cap(b)-len(b) >= n {
		return b
	}
	grown := Get(max(len(b)+n, 2*len(b)))[:len(b)]
	copy(grown, b)
	Put(b)
	return grown
}

// Buffer hands a buffer from Get to Arrow, which recycles it on its last Release.
func Buffer(b []byte) *memory.Buffer { return memory.NewBufferWithAllocator(b, recycler{}) }

type recycler struct{ *memory.GoAllocator }

func (recycler) Free(b []byte) { Put(b) }
