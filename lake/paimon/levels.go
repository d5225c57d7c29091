package paimon

import (
	"maps"
	"slices"

	"github.com/tarn-db/tarn/internal/data/schema"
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

// renumberLevels numbers a tree's levels anew, from the top and in the same order, so that no file has the level that it was at.
func renumberLevels(files []*entry, was map[string]int32) {
	byLevel := map[int32][]*entry{}
	for _, e := range files {
		if e.File.Level > 0 {
			byLevel[e.File.Level] = append(byLevel[e.File.Level], e)
		}
	}
	levels := slices.Sorted(maps.Keys(byLevel))
	for top := max(topLevel, int32(len(levels))); ; top++ {
		next := top + 1
		for _, level := range slices.Backward(levels) {
			next--
			for next > 0 && slices.ContainsFunc(byLevel[level], func(e *entry) bool { return was[e.file.Path] == next }) {
				next--
			}
			for _, e := range byLevel[level] {
				e.File.Level = next
			}
		}
		if next > 0 {
			return
		}
	}
}

func overlap(a, b *entry) bool {
	return slices.CompareFunc(a.file.FirstKey, b.file.LastKey, schema.Compare) <= 0 &&
		slices.CompareFunc(b.file.FirstKey, a.file.LastKey, schema.Compare) <= 0
}
