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
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/cache"
)

// Config is what the trees of one table share.
type Config struct {
	FS    vfs.FS
	Cache *Cache
	// Recent keeps the blocks that single keys were found in.
	Recent *cache.Cache
	// MemoryBytes of runs start a flush, and twice as many wait for one.
	MemoryBytes int64
}

const (
	// mostMergedAtCommit bounds the pairs that a commit copies.
	mostMergedAtCommit = 32 << 10
	// mostMemoryLevels is those that small commits make, and a few large ones.
	mostMemoryLevels = 24
)

// Tree is safe for concurrent use, but for one Commit at a time.
type Tree struct {
	Config
	dir string

	// flushing is held while files are made, linked or removed.
	flushing sync.Mutex
	// tidy says that the folder has no file that a crash or a failure left. lastNumber is then that of the newest.
	tidy       bool
	lastNumber uint64
	// flushed is the value of commits that the disk has.
	flushed    uint64
	scheduled  atomic.Bool
	background sync.WaitGroup

	mu sync.Mutex
	// fresh and frozen are the levels in memory, newest first. A flush is storing the frozen ones.
	// memory is both. All are replaced, never changed.
	fresh, frozen, memory []level
	stored                *shelf
	// files counts the shelves that have each open file.
	files   map[*Run]int
	notes   map[string][]byte
	commits uint64
}

// shelf is the levels on disk, newest first, as one flush left them.
type shelf struct {
	levels []level
	users  int
}

// View is the tree at one moment.
type View struct {
	tree   *Tree
	memory []level
	stored *shelf
}

// View returns the tree as it is now. The caller releases it.
func (t *Tree) View() View {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stored.users++
	return View{t, t.memory, t.stored}
}

// Release ends the use of the view and of its cursors.
func (v View) Release() {
	v.tree.mu.Lock()
	defer v.tree.mu.Unlock()
	v.tree.release(v.stored)
}

// release needs mu.
func (t *Tree) release(s *shelf) {
	if s.users--; s.users > 0 {
		return
	}
	for _, r := range slices.Concat(s.levels...) {
		if t.files[r]--; t.files[r] == 0 {
			delete(t.files, r)
			r.close()
		}
	}
}

// shelve needs mu.
func (t *Tree) shelve(levels []level) {
	for _, r := range slices.Concat(levels...) {
		t.files[r]++
	}
	t.release(t.stored)
	t.stored = &shelf{levels, 1}
}

// hold needs mu.
func (t *Tree) hold(fresh, frozen []level) {
	t.fresh, t.frozen, t.memory = fresh, frozen, slices.Concat(fresh, frozen)
}

// Change is what one commit does.
type Change struct {
	// Clear first removes every pair.
	Clear bool
	// Runs apply in order.
	Runs []*Run
	// Notes are a few values that are stored beside the pairs, and outlive Clear.
	Notes map[string][]byte
}

// Commit makes a change appear all at once. It does no I/O.
func (t *Tree) Commit(c Change) {
	if c.Clear {
		t.flushing.Lock()
		defer t.flushing.Unlock()
	}
	t.mu.Lock()
	fresh := t.fresh
	if c.Clear {
		fresh = nil
		t.shelve(nil)
	}
	for _, r := range c.Runs {
		n := absorbed(fresh, r.pairs, mostMergedAtCommit)
		if n > 0 {
			r = mergeInMemory(append([]level{{r}}, fresh[:n]...))
		}
		fresh = append([]level{{r}}, fresh[n:]...)
	}
	t.hold(fresh, t.frozen)
	maps.Copy(t.notes, c.Notes)
	t.commits++
	t.mu.Unlock()
	if t.holds(1) {
		t.FlushSoon()
	}
}

func mergeInMemory(newestFirst []level) *Run {
	var b Builder
	_, size := measure(newestFirst...)
	b.Grow(0, int(size))
	for c := newCursor(newestFirst, nil, true); c.Next(); {
		b.Add(c.Key, c.Value)
	}
	return b.Run()
}

// holds reports whether memory has this many times what it should.
func (t *Tree) holds(times int) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, size := measure(t.memory...)
	return size > int64(times)*t.MemoryBytes || len(t.memory) > times*mostMemoryLevels
}

// Ready waits until there is room for a commit, or says why the disk makes none.
func (t *Tree) Ready() error {
	if t.holds(2) {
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
			_ = t.Flush() // Ready meets the failure again, once it matters.
		})
	}
}

// Close flushes if the disk lets it, so that the next open has nothing to derive again. No call may be running.
func (t *Tree) Close() {
	t.background.Wait()
	_ = t.Flush()
	t.closeFiles()
}

func (t *Tree) closeFiles() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.shelve(nil)
}
