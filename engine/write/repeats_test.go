package write

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
)

func newCounter(t testing.TB, dir string) *repeatCounter {
	c := newRepeatCounter(dir)
	t.Cleanup(func() {
		if err := c.Close(); err != nil {
			t.Error(err)
		}
	})
	return c
}

func mustAdd(t testing.TB, c *repeatCounter, hashes []uint64) {
	t.Helper()
	if err := c.Add(hashes); err != nil {
		t.Fatal(err)
	}
}

func wantRepeated(t testing.TB, c *repeatCounter, want int64) {
	t.Helper()
	if got, err := c.Repeated(); got != want || err != nil {
		t.Fatalf("Repeated() = %d, %v; want %d", got, err, want)
	}
}

func TestAgreesWithAMap(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	sources := map[string]func() uint64{
		"random":    rng.Uint64,
		"all zero":  func() uint64 { return 0 },
		"low bits":  func() uint64 { return rng.Uint64N(20_000) },
		"high bits": func() uint64 { return rng.Uint64N(20_000) << 48 },
	}
	sizes := map[string][2]int{"in memory": {defaultChunkHashes, defaultMaxSlots}, "spilled": {16, defaultMaxSlots}, "split again": {16, 16}}
	for _, source := range []string{"random", "all zero", "low bits", "high bits"} {
		hashes := make([]uint64, 30_000)
		for i := range hashes {
			hashes[i] = sources[source]()
		}
		for size, limits := range sizes {
			t.Run(source+", "+size, func(t *testing.T) {
				c := newCounter(t, t.TempDir())
				c.chunkHashes, c.maxSlots = limits[0], limits[1]
				wantRepeated(t, c, 0)
				seen, want := map[uint64]int{}, int64(0)
				for batch := range slices.Chunk(hashes, 14_999) {
					for _, h := range batch {
						if seen[h]++; seen[h] == 2 {
							want++
						}
					}
					mustAdd(t, c, batch)
					wantRepeated(t, c, want)
				}
			})
		}
	}
}

func TestOnlyASpillNeedsTheFolder(t *testing.T) {
	c := newCounter(t, filepath.Join(os.DevNull, "folder"))
	mustAdd(t, c, []uint64{1, 2, 2, 3, 3, 3})
	wantRepeated(t, c, 2)
	c.chunkHashes = 2
	if err := c.Add([]uint64{4, 4}); err == nil {
		t.Fatal("spilled into a folder that cannot exist")
	}
}

func TestLeavesNoFile(t *testing.T) {
	dir := t.TempDir()
	wantEmpty := func(when string) {
		if entries, err := os.ReadDir(dir); len(entries) > 0 || err != nil {
			t.Errorf("%s, the folder holds %v, %v", when, entries, err)
		}
	}
	c := newCounter(t, dir)
	c.chunkHashes = 2
	mustAdd(t, c, []uint64{4, 4})
	if c.file == nil {
		t.Fatal("nothing was spilled")
	}
	if runtime.GOOS != "windows" {
		wantEmpty("while counting")
	}
	if err := c.Close(); err != nil {
		t.Fatal(err)
	}
	wantEmpty("after Close")
}

// addSequence adds 0, step, 2*step and so on.
func addSequence(t testing.TB, c *repeatCounter, count int, step uint64) {
	batch := make([]uint64, min(count, 10_000))
	for first := 0; first < count; first += len(batch) {
		for i := range batch {
			batch[i] = uint64(first+i) * step
		}
		mustAdd(t, c, batch)
	}
}

func TestMemoryIsBounded(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	c := newCounter(t, t.TempDir())
	addSequence(t, c, 5_000_000, 1)
	mustAdd(t, c, []uint64{7, 4_999_999, 5_000_000})
	wantRepeated(t, c, 2)
	runtime.GC()
	runtime.ReadMemStats(&after)
	if held := int64(after.HeapAlloc) - int64(before.HeapAlloc); held > 24<<20 {
		t.Errorf("40 MB of hashes hold %d bytes of memory", held)
	}
}

func BenchmarkCounter(b *testing.B) {
	for _, count := range []int{10, 5_000_000, 50_000_000} {
		for step, name := range []string{"equal", "distinct"} {
			b.Run(fmt.Sprintf("%d-%s", count, name), func(b *testing.B) {
				dir := b.TempDir()
				b.ReportAllocs()
				for b.Loop() {
					c := newRepeatCounter(dir)
					addSequence(b, c, count, uint64(step))
					wantRepeated(b, c, int64(1-step))
					if err := c.Close(); err != nil {
						b.Fatal(err)
					}
				}
				b.ReportMetric(float64(b.Elapsed())/float64(b.N*count), "ns/hash")
			})
		}
	}
}
