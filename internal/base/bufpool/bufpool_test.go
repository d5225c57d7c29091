package bufpool

import (
	"bytes"
	"testing"
	"unsafe"
)

func TestEachClassHasOneCapacity(t *testing.T) {
	capacities := map[int]int{}
	for n := 0; n <= 1<<largestShift; {
		class, capacity := sizeClass(n)
		if capacity < n || n > 1<<smallestShift && capacity-n > capacity/5 {
			t.Fatalf("%d bytes get a capacity of %d", n, capacity)
		}
		if _, taken := capacities[class]; taken || class < 0 || class >= len(pools) {
			t.Fatalf("%d bytes get class %d", n, class)
		}
		if again, same := sizeClass(capacity); again != class || same != capacity {
			t.Fatalf("a buffer of class %d would return to class %d", class, again)
		}
		capacities[class], n = capacity, capacity+1
	}
}

func TestGetIsAlignedAndSized(t *testing.T) {
	for _, n := range []int{0, 1, 512, 513, 700, 5000, 1 << 20, 1<<largestShift + 1} {
		for range 2 {
			b := Get(n)
			if address := uintptr(unsafe.Pointer(unsafe.SliceData(b))); len(b) != n || address%16 != 0 {
				t.Fatalf("Get(%d) returned %d bytes at %#x", n, len(b), address)
			}
			Put(b)
		}
	}
}

// recycles reports whether a buffer ever comes back. A sync.Pool may drop any one.
func recycles(size int, giveUp func([]byte)) bool {
	for range 100 {
		b := Get(size)
		giveUp(b)
		if unsafe.SliceData(Get(size)) == unsafe.SliceData(b) {
			return true
		}
	}
	return false
}

func TestWhatIsRecycled(t *testing.T) {
	for name, c := range map[string]struct {
		giveUp func([]byte)
		want   bool
	}{
		"put":                       {Put, true},
		"put when shortened":        {func(b []byte) { Put(b[:0]) }, true},
		"put with a smaller cap":    {func(b []byte) { Put(b[: 0 : cap(b)-1]) }, false},
		"outgrown":                  {func(b []byte) { Grow(b, cap(b)) }, true},
		"grown in place":            {func(b []byte) { Grow(b[:0], 1) }, false},
		"released by Arrow":         {func(b []byte) { Buffer(b).Release() }, true},
		"still referenced by Arrow": {func(b []byte) { held := Buffer(b); held.Retain(); held.Release() }, false},
	} {
		if got := recycles(3000, c.giveUp); got != c.want {
			t.Errorf("a buffer that was %s: recycled is %t", name, got)
		}
	}
}

func TestGrowKeepsContent(t *testing.T) {
	var got, want []byte
	for i := range 200 {
		part := bytes.Repeat([]byte{byte(i)}, i*7)
		if got = Grow(got, len(part)); cap(got)-len(got) < len(part) {
			t.Fatalf("there is room for %d bytes, not %d", cap(got)-len(got), len(part))
		}
		got, want = append(got, part...), append(want, part...)
	}
	if !bytes.Equal(got, want) {
		t.Fatal("the content changed")
	}
}
