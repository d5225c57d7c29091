package paimon

import (
	"encoding/binary"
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

// renewMasked gives a new identity to each file of a tree whose deletion vectors the commit changes.
//
// A compaction of Paimon's replaces all of a tree's vectors with those that it read at its start, and
// checks only that its input files are still there. Once they have other identities it loses with a conflict.
// Each also changes its level: Paimon's C++ reader leaves out a file that a snapshot removes and adds at the same one.
func (c *pendingCommit) renewMasked(files []*entry) {
	masked, isNew := map[tree]bool{}, map[string]bool{}
	for _, e := range files {
		if _, changed := c.Deletes[e.file.Path]; changed || c.Restore != nil {
			masked[e.tree()] = true
		}
	}
	for _, f := range c.Added {
		isNew[f.Path] = true
	}
	mark, trees := emptyFileIndex(c.id), map[tree][]*entry{}
	for i, e := range files {
		if !masked[e.tree()] {
			continue
		}
		renewed := *e
		if !isNew[e.file.Path] {
			renewed.File.EmbeddedIndex = &mark
		}
		files[i], trees[e.tree()] = &renewed, append(trees[e.tree()], &renewed)
	}
	was := make(map[string]int32, len(c.now.live))
	for _, e := range c.now.live {
		was[e.file.Path] = e.File.Level
	}
	for _, renewed := range trees {
		renumberLevels(renewed, was)
	}
}

// emptyFileIndex returns a file index of no column, with a snapshot's id in its spare bytes. An entry's embedded index
// is the one part of its identity that can take a value that it never had, with no new file and no effect on a read.
func emptyFileIndex(id int64) []byte {
	const magic, version, headBytes, columns, spareBytes = 1493475289347502, 1, 32, 0, 8
	index := binary.BigEndian.AppendUint64(nil, magic)
	for _, n := range []uint32{version, headBytes, columns, spareBytes} {
		index = binary.BigEndian.AppendUint32(index, n)
	}
	return binary.BigEndian.AppendUint64(index, uint64(id))
}
