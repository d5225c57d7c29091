package runs

import (
	"bytes"
	"slices"
	"sort"

	"github.com/tarn-db/tarn/internal/base/radix"
)

// level is runs that do not overlap, in key order.
type level []*Run

// from leaves out the runs that end before key.
func (l level) from(key []byte) level {
	return l[sort.Search(len(l), func(i int) bool { return !radix.Less(l[i].last, key) }):]
}

func totals(levels ...level) (pairs int, size int64) {
	for _, l := range levels {
		for _, r := range l {
			pairs, size = pairs+r.pairs, size+r.size
		}
	}
	return pairs, size
}

// levelsToMerge returns how many of the newest levels should be merged with this many
// newer pairs: each that is not much larger than all above it, up to most pairs in all.
// So a pair is copied about once each time that the tree doubles.
func levelsToMerge(newestFirst []level, pairs, most int) int {
	for n, l := range newestFirst {
		own, _ := totals(l)
		if own > pairs+pairs/4 || own > most-pairs {
			return n
		}
		pairs += own
	}
	return len(newestFirst)
}

// A file under leastKeptBytes is always rewritten, so that a trickle of ascending keys does not become many files.
const leastKeptBytes = 4 << 20

// splitDisjoint takes out of levels the files that overlap no other run, and so need no rewrite.
func splitDisjoint(levels []level, keepDeletes bool) (rest []level, disjoint level) {
	all := slices.Concat(levels...)
	slices.SortFunc(all, func(a, b *Run) int { return bytes.Compare(a.first, b.first) })
	var reached []byte
	for i, r := range all {
		alone := (i == 0 || radix.Less(reached, r.first)) && (i == len(all)-1 || radix.Less(r.last, all[i+1].first))
		if alone && r.file != nil && r.size >= leastKeptBytes && (keepDeletes || r.deletes == 0) {
			disjoint = append(disjoint, r)
		}
		if radix.Less(reached, r.last) {
			reached = r.last
		}
	}
	for _, l := range levels {
		rest = append(rest, slices.DeleteFunc(slices.Clone(l), func(r *Run) bool { return slices.Contains(disjoint, r) }))
	}
	return rest, disjoint
}
