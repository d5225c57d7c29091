package write

import (
	"errors"
	"math/bits"
)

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
			if t.room--; t.room < 0 {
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
