package radix

import (
	"bytes"
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestSortIsStable(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 1))
	for _, mask := range []uint64{0, 0xf, 0xff00000000ff0000, 0xc000000000000fff, 0x1ffffff, 1<<64 - 1} {
		for _, n := range []int{0, 5, 3000} {
			items := make([]Item, n)
			for i := range items {
				items[i] = Item{random.Uint64() & mask, i}
			}
			want := slices.SortedStableFunc(slices.Values(items), func(a, b Item) int { return cmp.Compare(a.Key, b.Key) })
			if Sort(items); !slices.Equal(items, want) {
				t.Errorf("%d keys under mask %x are out of order", n, mask)
			}
		}
	}
}

func TestOrderIsByteOrder(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(2, 2))
	for _, shared := range []int{0, 3, 8, 21, 200} {
		for _, longest := range []int{1, 4, 30} {
			var keys Keys
			var want []int
			for i := range 3000 {
				keys.Data = append(keys.Data, bytes.Repeat([]byte("p"), shared)...)
				for range random.IntN(longest + 1) {
					keys.Data = append(keys.Data, []byte{0, 0, 0, 0xff}[random.IntN(4)])
				}
				keys.End()
				want = append(want, i)
			}
			slices.SortStableFunc(want, func(a, b int) int { return bytes.Compare(keys.At(a), keys.At(b)) })
			if !slices.EqualFunc(keys.Order(), want, func(item Item, index int) bool { return item.Index == index }) {
				t.Errorf("keys of %d shared bytes and up to %d more are out of order", shared, longest)
			}
		}
	}
}
