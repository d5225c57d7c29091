package row

import "github.com/tarn-db/tarn/internal/base/bufpool"

// Arena keeps copies of rows whose own buffers are about to be reused.
type Arena struct {
	Rows [][]byte
	// Bytes is the size of Rows.
	Bytes  int
	blocks [][]byte
	free   []byte
}

// Add appends a copy of r to Rows.
func (a *Arena) Add(r []byte) {
	if len(r) > len(a.free) {
		const smallestBlock, largestBlock = 4 << 10, 1 << 20
		a.free = bufpool.Get(max(len(r), min(a.Bytes+smallestBlock, largestBlock)))
		a.blocks = append(a.blocks, a.free)
	}
	n := copy(a.free, r)
	a.Rows, a.free = append(a.Rows, a.free[:n:n]), a.free[n:]
	a.Bytes += n
}

// Reset recycles the rows and empties the arena.
func (a *Arena) Reset() {
	for _, block := range a.blocks {
		bufpool.Put(block)
	}
	clear(a.Rows)
	*a = Arena{Rows: a.Rows[:0]}
}

// An Arrow batch of moderate size ends at either limit.
const (
	BatchRows  = 32 << 10
	BatchBytes = 8 << 20
)

// Full reports whether the arena holds enough rows for an Arrow batch.
func (a *Arena) Full() bool { return len(a.Rows) >= BatchRows || a.Bytes >= BatchBytes }

// Leading returns how many of the first rows make one Arrow batch.
func Leading(rows [][]byte) int {
	n := 0
	for size := 0; n < len(rows) && n < BatchRows && size < BatchBytes; n++ {
		size += len(rows[n])
	}
	return n
}
