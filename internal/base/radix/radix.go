// Package radix sorts the keys and ids of a batch. Comparison sorts took a
// third of a write's time.
package radix

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math/bits"
	"slices"
	"unsafe"

	"github.com/tarn-db/tarn/internal/base/bufpool"
)

// Item is a sort key and the place that it came from.
type Item struct {
	Key   uint64
	Index int
}

const (
	digitBits  = 12
	digitMask  = 1<<digitBits - 1
	fewestKeys = 256
)

// Sort orders items by key, keeping the order of equal ones.
func Sort(items []Item) {
	if len(items) < fewestKeys {
		sortFew(items)
		return
	}
	var differing uint64
	sorted := true
	for i := 1; i < len(items); i++ {
		differing |= items[i].Key ^ items[0].Key
		sorted = sorted && items[i-1].Key <= items[i].Key
	}
	if sorted {
		return
	}
	// The top two digits mostly tell keys apart, and the few that they do not are sorted again.
	shift := max(bits.Len64(differing)-2*digitBits, 0)
	sortByTwoDigits(items, shift)
	for start := 0; differing<<(64-shift) != 0 && start < len(items); {
		end := start + 1
		for end < len(items) && items[end].Key>>shift == items[start].Key>>shift {
			end++
		}
		if end-start > 1 {
			Sort(items[start:end])
		}
		start = end
	}
}

func sortFew(items []Item) {
	const mostInserted = 16
	if len(items) > mostInserted {
		slices.SortStableFunc(items, func(a, b Item) int { return cmp.Compare(a.Key, b.Key) })
		return
	}
	for i := range items {
		for ; i > 0 && items[i].Key < items[i-1].Key; i-- {
			items[i], items[i-1] = items[i-1], items[i]
		}
	}
}

func sortByTwoDigits(items []Item, shift int) {
	var starts [2][digitMask + 1]uint32
	for _, item := range items {
		digits := item.Key >> (shift & 63)
		starts[0][digits&digitMask]++
		starts[1][digits>>digitBits&digitMask]++
	}
	spare := bufpool.Get(len(items) * int(unsafe.Sizeof(Item{})))
	defer bufpool.Put(spare)
	between := unsafe.Slice((*Item)(unsafe.Pointer(&spare[0])), len(items))
	scatter(between, items, &starts[0], shift)
	scatter(items, between, &starts[1], shift+digitBits)
}

// scatter copies items in the order of one digit. On entry, starts has the count of each digit.
func scatter(to, from []Item, starts *[digitMask + 1]uint32, shift int) {
	var next uint32
	for digit, count := range starts {
		starts[digit] = next
		next += count
	}
	for _, item := range from {
		start := &starts[item.Key>>(shift&63)&digitMask]
		to[*start] = item
		*start++
	}
}

// Less compares keys as bytes, and settles most by one word.
func Less(a, b []byte) bool {
	if len(a) >= 8 && len(b) >= 8 {
		if x, y := binary.BigEndian.Uint64(a), binary.BigEndian.Uint64(b); x != y {
			return x < y
		}
	}
	return bytes.Compare(a, b) < 0
}

// Keys is a list of byte strings in one buffer. Append a key to Data, then call End.
type Keys struct {
	Data []byte
	ends []int
}

// MakeKeys returns an empty list with room for n short keys.
func MakeKeys(n int) Keys { return Keys{Data: make([]byte, 0, 10*n), ends: make([]int, 0, n)} }

// End closes the key that has been appended to Data.
func (k *Keys) End() { k.ends = append(k.ends, len(k.Data)) }

// Reset empties the list, and keeps its room.
func (k *Keys) Reset() { k.Data, k.ends = k.Data[:0], k.ends[:0] }

// Len returns the number of keys.
func (k *Keys) Len() int { return len(k.ends) }

// At returns key i.
func (k *Keys) At(i int) []byte {
	start := 0
	if i > 0 {
		start = k.ends[i-1]
	}
	return k.Data[start:k.ends[i]]
}

// Order returns the keys' places in byte order. Equal keys keep their order.
func (k *Keys) Order() []Item {
	items := make([]Item, k.Len())
	for i := range items {
		items[i].Index = i
	}
	k.sortFrom(items, 0)
	return items
}

// Same reports whether two items of Order have equal keys. Their sort keys tell most unequal ones apart.
func (k *Keys) Same(a, b Item) bool {
	return a.Key == b.Key && bytes.Equal(k.At(a.Index), k.At(b.Index))
}

// sortFrom orders items whose keys, padded with zeros, agree before byte depth.
func (k *Keys) sortFrom(items []Item, depth int) {
	const deepest = 128
	if len(items) < fewestKeys || depth > deepest {
		slices.SortStableFunc(items, func(a, b Item) int { return bytes.Compare(k.At(a.Index), k.At(b.Index)) })
		return
	}
	depth += k.sharedBytes(items, depth)
	for i := range items {
		items[i].Key = Window(k.At(items[i].Index), depth)
	}
	Sort(items)
	for start := 0; start < len(items); {
		end := start + 1
		for end < len(items) && items[end].Key == items[start].Key {
			end++
		}
		if end-start > 1 {
			k.sortFrom(items[start:end], depth+8)
		}
		start = end
	}
}

// sharedBytes counts how many of the eight bytes at depth all the keys share.
func (k *Keys) sharedBytes(items []Item, depth int) int {
	first := Window(k.At(items[0].Index), depth)
	var differing uint64
	for _, item := range items {
		differing |= first ^ Window(k.At(item.Index), depth)
	}
	return bits.LeadingZeros64(differing) / 8
}

// Window returns the eight bytes at depth, padded with zeros.
func Window(key []byte, depth int) uint64 {
	switch missing := depth + 8 - len(key); {
	case missing <= 0:
		return binary.BigEndian.Uint64(key[depth:])
	case missing >= 8:
		return 0
	case len(key) >= 8:
		return binary.BigEndian.Uint64(key[len(key)-8:]) << (8 * missing)
	}
	var padded [8]byte
	copy(padded[:], key[depth:])
	return binary.BigEndian.Uint64(padded[:])
}
