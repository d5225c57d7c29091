package paimon

import (
	"slices"

	"github.com/tarn-db/tarn/internal/schema"
)

// topLevel is the highest of the levels that a new table declares.
const topLevel = 31

// levelFor picks the level of a new file, given the other files of its tree.
//
// Paimon requires only that the key ranges of one level be apart. A file goes just
// below all that it overlaps, as a newer one does in Paimon's own trees. When no level
// is left there, it takes any that has room, and else one above the highest: Paimon
// sizes a tree by its files. So no round ever has to wait for a merge.
func levelFor(file *entry, others []*entry) int32 {
	top, taken := int32(topLevel), map[int32]bool{}
	for _, other := range others {
		top = max(top, other.File.Level)
	}
	below := top
	for _, other := range others {
		if other.File.Level > 0 && overlap(file, other) {
			taken[other.File.Level], below = true, min(below, other.File.Level-1)
		}
	}
	if below > 0 {
		return below
	}
	for level := top; level > 0; level-- {
		if !taken[level] {
			return level
		}
	}
	return top + 1
}

func overlap(a, b *entry) bool {
	return slices.CompareFunc(a.file.FirstKey, b.file.LastKey, schema.Compare) <= 0 &&
		slices.CompareFunc(b.file.FirstKey, a.file.LastKey, schema.Compare) <= 0
}
