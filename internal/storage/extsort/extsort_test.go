package extsort

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func filled(t *testing.T, memoryBytes, n int) (s *Sorter, records [][2]string) {
	s = New(Config{TempDir: t.TempDir(), MemoryBytes: memoryBytes})
	t.Cleanup(s.Close)
	random := rand.New(rand.NewPCG(1, uint64(n)))
	for i := range n {
		key, value := strings.Repeat(fmt.Sprint(random.IntN(50)), random.IntN(4)), strings.Repeat(fmt.Sprint(i), random.IntN(3)*i%2000)
		records = append(records, [2]string{key, value})
		if err := s.Add([]byte(key), []byte(value)); err != nil {
			t.Fatal(err)
		}
	}
	return s, records
}

func TestSortIsStableWhateverItSpills(t *testing.T) {
	t.Parallel()
	for _, memoryBytes := range []int{1, 20_000, 1 << 30} {
		for _, n := range []int{0, 1, 700} {
			s, want := filled(t, memoryBytes, n)
			slices.SortStableFunc(want, func(a, b [2]string) int { return cmp.Compare(a[0], b[0]) })
			var got [][2]string
			c := s.Sorted()
			for c.Next() {
				got = append(got, [2]string{string(c.Key), string(c.Value)})
			}
			if c.Err() != nil || !slices.Equal(got, want) {
				t.Errorf("%d records in %d bytes: got %d in another order, and the error %v", n, memoryBytes, len(got), c.Err())
			}
		}
	}
}

func TestDamagedSpillIsAnError(t *testing.T) {
	t.Parallel()
	for _, at := range []int64{0, 5, 1000} {
		s, _ := filled(t, 20_000, 300)
		if _, err := s.file.WriteAt([]byte{0xff}, at); err != nil {
			t.Fatal(err)
		}
		c := s.Sorted()
		for more := true; more; {
			more = c.Next()
		}
		if c.Err() == nil {
			t.Errorf("damage at byte %d went unnoticed", at)
		}
	}
}
