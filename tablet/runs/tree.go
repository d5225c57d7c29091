// Package runs is a sorted map on disk for small values that come and go in
// sorted batches. Each batch becomes a run, and runs are merged by size. A general
// store pays for each key in each level; here a level costs a filter probe.
//
// It has no log of its own. A crash leaves it as its last flush did.
package runs

import (
	"bytes"
	"maps"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/cache"
	"github.com/tarn-db/tarn/internal/base/radix"
)

// Config is what the trees of one table share.
type Config struct {
	FS    vfs.FS
	Cache *Cache
	// BlockCache caches the blocks that Get has read.
	BlockCache *cache.Cache
	// Past MemoryBytes of runs in memory a flush starts. Past twice that, Ready waits for one.
	MemoryBytes int64
}

const (
	// mostMergedAtCommit bounds the pairs that a commit copies.
	mostMergedAtCommit = 32 << 10
	// mostMemoryLevels leaves room for the levels that small commits make, and for a few large commits.
	mostMemoryLevels = 24
)

// Tree is a list of levels, newest first. The newest level that has a key holds its value.
// It is safe for concurrent use, with one Commit at a time.
//
// Locks are taken in this order: flushMu, mu, the Cache's mu.
type Tree struct {
	Config
	dir string

	// flushMu is held while files are made, linked or removed. It guards the next three fields.
	flushMu sync.Mutex
	// dirClean says that the folder has no file that a crash or a failure left. lastNumber is then the newest file's number.
	dirClean   bool
	lastNumber uint64
	// flushed is the value of commits that the disk has.
	flushed    uint64
	scheduled  atomic.Bool
	background sync.WaitGroup

	mu sync.Mutex
	// active and frozen are the levels in memory, newest first. A flush is storing the frozen ones.
	// memory is both. All are replaced, never changed.
	active, frozen, memory []level
	stored                 *version
	// files counts, for each open file, the versions that have it.
	files   map[*Run]int
	notes   map[string][]byte
	commits uint64
}

// version is the levels on disk, newest first, as one flush left them. The tree and each view hold a reference.
type version struct {
	levels []level
	refs   int
}

// View is the tree at one moment.
type View struct {
	tree   *Tree
	memory []level
	stored *version
}

// View returns the tree as it is now. The caller releases it.
func (t *Tree) View() View {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stored.refs++
	return View{t, t.memory, t.stored}
}

// Release ends the use of the view and of its cursors.
func (v View) Release() {
	v.tree.mu.Lock()
	defer v.tree.mu.Unlock()
	v.tree.release(v.stored)
}

// release closes the files that no version has any longer. The caller holds mu.
func (t *Tree) release(s *version) {
	s.refs--
	if s.refs > 0 {
		return
	}
	for _, r := range slices.Concat(s.levels...) {
		t.files[r]--
		if t.files[r] == 0 {
			delete(t.files, r)
			r.close()
		}
	}
}

// install makes levels the current version. The caller holds mu.
func (t *Tree) install(levels []level) {
	next := t.newVersion(levels)
	t.release(t.stored)
	t.stored = next
}

// newVersion keeps the levels' files open until it is released. The caller holds mu.
func (t *Tree) newVersion(levels []level) *version {
	for _, r := range slices.Concat(levels...) {
		t.files[r]++
	}
	return &version{levels, 1}
}

// setMemoryLevels replaces the levels in memory. The caller holds mu.
func (t *Tree) setMemoryLevels(active, frozen []level) {
	t.active, t.frozen, t.memory = active, frozen, slices.Concat(active, frozen)
}

// Change is what one commit does.
type Change struct {
	// Clear first removes every pair.
	Clear bool
	// Runs apply in order.
	Runs []*Run
	// Notes are a few values that are stored beside the pairs, and outlive Clear.
	Notes map[string][]byte
	// stored is the levels that Clear leaves on disk, which a branch has written.
	stored []level
}

// Commit makes a change appear all at once. It does no I/O.
func (t *Tree) Commit(c Change) {
	if c.Clear {
		t.flushMu.Lock()
		defer t.flushMu.Unlock()
	}
	t.mu.Lock()
	active := t.active
	if c.Clear {
		active = nil
		t.install(c.stored)
	}
	t.setMemoryLevels(pushRuns(active, c.Runs), t.frozen)
	maps.Copy(t.notes, c.Notes)
	t.commits++
	t.mu.Unlock()
	if t.overLimit(1) {
		t.FlushSoon()
	}
}

// pushRuns returns levels in memory with the runs on top of them.
func pushRuns(levels []level, runs []*Run) []level {
	for _, r := range runs {
		n := levelsToMerge(levels, r.pairs, mostMergedAtCommit)
		if n > 0 {
			r = mergeInMemory(append([]level{{r}}, levels[:n]...))
		}
		levels = append([]level{{r}}, levels[n:]...)
	}
	return levels
}

func mergeInMemory(newestFirst []level) *Run {
	var b Builder
	_, size := totals(newestFirst...)
	b.Grow(0, int(size))
	for c := newCursor(newestFirst, nil, true); c.Next(); {
		b.Add(c.Key, c.Value)
	}
	return b.Run()
}

// overLimit reports whether the levels in memory exceed this many times their limits.
func (t *Tree) overLimit(times int) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, size := totals(t.memory...)
	return size > int64(times)*t.MemoryBytes || len(t.memory) > times*mostMemoryLevels
}

// Ready waits until there is room for a commit, or returns the error of the flush that should have made room.
func (t *Tree) Ready() error {
	if t.overLimit(2) {
		return t.Flush()
	}
	return nil
}

// Note returns nil for a note that was never set.
func (t *Tree) Note(name string) []byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.notes[name]
}

// Notes returns all the notes.
func (t *Tree) Notes() map[string][]byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.notes)
}

// DropNotes removes the notes that still have these values.
func (t *Tree) DropNotes(notes map[string][]byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for name, value := range notes {
		if bytes.Equal(t.notes[name], value) {
			delete(t.notes, name)
			t.commits++
		}
	}
}

// Bytes returns the size of the tree's files.
func (t *Tree) Bytes() (size int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for r := range t.files {
		size += r.size
	}
	return size
}

// FlushSoon starts a Flush, and does not wait for it.
func (t *Tree) FlushSoon() {
	if t.scheduled.CompareAndSwap(false, true) {
		t.background.Go(func() {
			defer t.scheduled.Store(false)
			_ = t.Flush() // Once memory is full, Ready flushes again and reports the failure.
		})
	}
}

// Close flushes if the disk lets it, so that the owner has nothing to replay after the next Open. No call may be running.
func (t *Tree) Close() {
	t.background.Wait()
	_ = t.Flush()
	t.closeFiles()
}

func (t *Tree) closeFiles() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.install(nil)
}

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
