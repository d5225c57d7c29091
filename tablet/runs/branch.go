package runs

import (
	"maps"
	"slices"
)

// Branch is commits that the tree shows, and stores, only after Merge. It keeps no more in memory than
// a tree does. One goroutine at a time may use it, and the tree takes no other commit meanwhile.
type Branch struct {
	tree *Tree
	// active and frozen are its levels in memory, newest first. A spill is storing the frozen ones.
	active, frozen []level
	// stored is nil while the branch lies over the tree's levels. After a spill or a Clear it takes their place.
	stored   *version
	notes    map[string][]byte
	spilling chan spilled
}

type spilled struct {
	stored *version
	err    error
}

// Branch returns a branch with no commits. The caller merges or discards it.
func (t *Tree) Branch() *Branch { return &Branch{tree: t, notes: map[string][]byte{}} }

// View returns the tree as Merge would leave it. The caller releases it.
func (b *Branch) View() View {
	t := b.tree
	t.mu.Lock()
	defer t.mu.Unlock()
	view := View{t, slices.Concat(b.active, b.frozen), b.stored}
	if b.stored == nil {
		view.memory, view.stored = append(view.memory, t.memory...), t.stored
	}
	view.stored.refs++
	return view
}

// Note is Tree.Note as Merge would leave it.
func (b *Branch) Note(name string) []byte {
	if value, set := b.notes[name]; set {
		return value
	}
	return b.tree.Note(name)
}

// Commit makes a change in the branch alone.
func (b *Branch) Commit(c Change) {
	if c.Clear {
		_ = b.Settle() // What it was storing is not needed.
		b.replaceStored(&version{refs: 1})
		b.active = nil
	}
	b.active = pushRuns(b.active, c.Runs)
	maps.Copy(b.notes, c.Notes)
}

// Ready waits until memory has room for a commit, or returns the error of the flush that should have made room.
func (b *Branch) Ready() error {
	if _, size := totals(b.active...); size <= b.tree.MemoryBytes && len(b.active) <= mostMemoryLevels {
		return b.tree.Ready()
	} else if err := b.Settle(); err != nil {
		return err
	}
	b.frozen, b.active, b.spilling = b.active, nil, make(chan spilled, 1)
	go func(frozen []level, over *version, done chan<- spilled) {
		stored, err := b.tree.spill(frozen, over)
		done <- spilled{stored, err}
	}(b.frozen, b.stored, b.spilling)
	return nil
}

// Settle waits for a spill, so that Merge does not.
func (b *Branch) Settle() error {
	if b.spilling == nil {
		return nil
	}
	result := <-b.spilling
	if result.err == nil {
		b.replaceStored(result.stored)
	} else {
		b.active = slices.Concat(b.active, b.frozen)
	}
	b.frozen, b.spilling = nil, nil
	return result.err
}

// spill merges a branch's frozen levels into its stored ones, which at first are the tree's. No list names the result.
func (t *Tree) spill(frozen []level, over *version) (*version, error) {
	t.flushMu.Lock()
	defer t.flushMu.Unlock()
	if over == nil {
		if err := t.flush(); err != nil {
			return nil, err
		}
		over = t.stored
	}
	levels, w, err := t.writeLevel(frozen, over.levels)
	if err != nil {
		w.abandon()
		t.removeAfterFailure()
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.newVersion(levels), nil
}

// replaceStored also removes the files that only the old levels had.
func (b *Branch) replaceStored(stored *version) {
	t, old := b.tree, b.stored
	b.stored = stored
	if old == nil {
		return
	}
	t.mu.Lock()
	t.release(old)
	unused := slices.DeleteFunc(slices.Concat(old.levels...), func(r *Run) bool { return t.files[r] > 0 })
	t.mu.Unlock()
	for _, r := range unused {
		_ = t.FS.Remove(r.path) // Else the next flush does.
	}
}

// Merge makes the branch's commits appear in the tree, all at once. It comes after Settle.
func (b *Branch) Merge() {
	c := Change{Notes: b.notes, Clear: b.stored != nil}
	if c.Clear {
		c.stored = b.stored.levels
	}
	for _, l := range slices.Backward(b.active) {
		c.Runs = append(c.Runs, l...)
	}
	b.tree.Commit(c)
	b.Discard()
}

// Discard ends the use of the branch.
func (b *Branch) Discard() {
	_ = b.Settle() // What it was storing is not needed.
	b.replaceStored(nil)
}
