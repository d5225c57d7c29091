package write

import (
	"errors"
	"fmt"
	"math/bits"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/storage/disk"
)

const (
	partBits = 10
	// The parts buffer 16 MB and the table takes 4 MB. Past 400M distinct hashes,
	// splitting a part again buffers up to 8 MB more.
	defaultChunkHashes = 2 << 10
	defaultMaxSlots    = 1 << 19
)

// repeatCounter counts, in bounded memory, the hashes that occur more than once. It is not safe for concurrent use.
//
// Hashes are split into parts by their top bits, and spilled to a file in chunks. Each part is
// then small enough to count in a hash table that fits the processor's cache, or else is split again.
type repeatCounter struct {
	tempDir               string
	chunkHashes, maxSlots int
	parts                 [1 << partBits]hashPart

	// file is nil until the first spill.
	file      *disk.Unnamed
	fileBytes int64
}

type hashPart struct {
	buffered []uint64
	// chunks holds the file offset of each spilled chunk. Every chunk is full.
	chunks []int64
}

// newRepeatCounter returns a counter that spills to tempDir, or to the system's temporary
// folder if that is empty.
func newRepeatCounter(tempDir string) *repeatCounter {
	return &repeatCounter{tempDir: tempDir, chunkHashes: defaultChunkHashes, maxSlots: defaultMaxSlots}
}

// scatter is a bijection, so it keeps the count. It spreads weak hashes, and
// those of a part that is split again.
func scatter(h uint64) uint64 {
	const odd = 0x9e3779b97f4a7c15
	h = (h ^ h>>32) * odd
	return (h ^ h>>32) * odd
}

// Add counts hashes. After an error the counter can only be closed.
func (c *repeatCounter) Add(hashes []uint64) error {
	for _, h := range hashes {
		h = scatter(h)
		p := &c.parts[h>>(64-partBits)]
		// A third occurrence changes nothing, so a few hot keys never reach the file.
		if n := len(p.buffered); n >= 2 && p.buffered[n-1] == h && p.buffered[n-2] == h {
			continue
		}
		if len(p.buffered) == cap(p.buffered) {
			// Few large steps: growing by append's quarters costs more than the counting.
			p.buffered = append(make([]uint64, 0, min(max(4, 8*len(p.buffered)), c.chunkHashes)), p.buffered...)
		}
		p.buffered = append(p.buffered, h)
		if len(p.buffered) == c.chunkHashes {
			if err := c.spill(p); err != nil {
				return fmt.Errorf("spilling key hashes to a temporary file: %w", err)
			}
		}
	}
	return nil
}

func (c *repeatCounter) spill(p *hashPart) error {
	if c.file == nil {
		var err error
		if c.file, err = disk.CreateUnnamed(c.tempDir, "tarn-hashes-"); err != nil {
			return err
		}
	}
	n, err := c.file.Write(arrow.GetBytes(p.buffered))
	if err != nil {
		return err
	}
	p.buffered, p.chunks = p.buffered[:0], append(p.chunks, c.fileBytes)
	c.fileBytes += int64(n)
	return nil
}

// Repeated returns how many distinct hashes were added more than once so far.
func (c *repeatCounter) Repeated() (int64, error) { return c.repeated(&hashTable{}) }

func (c *repeatCounter) repeated(t *hashTable) (int64, error) {
	var total int64
	var chunk []uint64
	if c.file != nil {
		chunk = make([]uint64, c.chunkHashes)
	}
	for i := range c.parts {
		p := &c.parts[i]
		t.reset(len(p.buffered)+len(p.chunks)*c.chunkHashes, c.maxSlots)
		err := c.visit(p, chunk, t.add)
		repeated := t.repeated
		if errors.Is(err, errTableFull) {
			repeated, err = c.split(p, chunk, t)
		}
		if err != nil {
			return 0, err
		}
		total += repeated
	}
	return total, nil
}

// visit passes on all of a part's hashes, reading them through chunk.
func (c *repeatCounter) visit(p *hashPart, chunk []uint64, add func([]uint64) error) error {
	for _, offset := range p.chunks {
		if _, err := c.file.ReadAt(arrow.GetBytes(chunk), offset); err != nil {
			return fmt.Errorf("reading key hashes from a temporary file: %w", err)
		}
		if err := add(chunk); err != nil {
			return err
		}
	}
	return add(p.buffered)
}

// split counts a part that has too many distinct hashes for one table.
func (c *repeatCounter) split(p *hashPart, chunk []uint64, t *hashTable) (repeated int64, err error) {
	finer := &repeatCounter{tempDir: c.tempDir, chunkHashes: max(c.chunkHashes/2, 1), maxSlots: c.maxSlots}
	defer func() { err = errors.Join(err, finer.Close()) }()
	if err := c.visit(p, chunk, finer.Add); err != nil {
		return 0, err
	}
	return finer.repeated(t)
}

// Close forgets the hashes and removes the file. It may be called again.
func (c *repeatCounter) Close() error {
	file := c.file
	clear(c.parts[:])
	c.file, c.fileBytes = nil, 0
	if file == nil {
		return nil
	}
	return file.Close()
}

var errTableFull = errors.New("the table of hashes is full")

// hashTable is an open-addressed set of one part's hashes. They share their top
// bits, so a slot holds the other bits and a state. An empty slot is zero.
type hashTable struct {
	slots []uint64
	// room is how many more hashes fit. It keeps a quarter of the slots empty.
	room     int
	repeated int64
}

const (
	seenOnce  = 1
	seenAgain = 2
)

// reset empties the table and sizes it for a number of hashes. maxSlots is a power of two.
func (t *hashTable) reset(hashes, maxSlots int) {
	size := 1 << bits.Len(uint(min(3*hashes, maxSlots-1)))
	if cap(t.slots) < size {
		t.slots = make([]uint64, size)
	} else {
		t.slots = t.slots[:size]
		clear(t.slots)
	}
	t.room, t.repeated = size*3/4, 0
}

func (t *hashTable) add(hashes []uint64) error {
	slots := t.slots
	mask := uint64(len(slots) - 1)
	shift := bits.LeadingZeros64(mask)
	for _, h := range hashes {
		entry := h<<partBits | seenOnce
		i := entry >> shift
		for slots[i] != 0 && slots[i]&^seenAgain != entry {
			i = (i + 1) & mask
		}
		switch slots[i] {
		case 0:
			t.room--
			if t.room < 0 {
				return errTableFull
			}
			slots[i] = entry
		case entry:
			slots[i] |= seenAgain
			t.repeated++
		}
	}
	return nil
}
