package simdisk

import (
	"hash/fnv"
	"maps"
	"math/rand/v2"
	"slices"
	"time"
)

// node is a file or a folder, both as programs see it and as it is stored.
type node struct {
	modified time.Time

	data, stored []byte
	// dirty lists what the next sync will store.
	dirty []extent

	// children is nil for a file. It is storedChildren after the changes.
	children, storedChildren names
	changes                  []names
}

type extent struct{ from, to int }

// names is a folder's content, or one atomic change to it, in which nil removes a name.
type names map[string]*node

func (n names) apply(change names) {
	for name, child := range change {
		n[name] = child
		if child == nil {
			delete(n, name)
		}
	}
}

func newDir(now time.Time) *node {
	return &node{modified: now, children: names{}, storedChildren: names{}}
}

func (n *node) isDir() bool { return n.children != nil }

func (n *node) change(change names) {
	n.children.apply(change)
	n.changes = append(n.changes, change)
}

// put copies p into b, which grows with zeros as needed.
func put(b, p []byte, at int) []byte {
	b = append(b, make([]byte, max(0, at+len(p)-len(b)))...)
	copy(b[at:], p)
	return b
}

func (n *node) write(p []byte, at int, now time.Time) {
	n.data, n.dirty, n.modified = put(n.data, p, at), append(n.dirty, extent{at, at + len(p)}), now
}

func (n *node) sync() {
	for _, change := range n.changes {
		n.storedChildren.apply(change)
	}
	for _, e := range n.dirty {
		n.stored = put(n.stored, n.data[e.from:e.to], e.from)
	}
	n.changes, n.dirty = nil, nil
}

// Crash is a way for a process to end.
type Crash int

// The crashes.
const (
	// Kill leaves the operating system running, so nothing is lost yet.
	Kill Crash = iota
	// PowerLoss loses all that was not synced.
	PowerLoss
	// TornPowerLoss keeps some of it: any writes to a file, whole or in part, and the first changes to a folder.
	TornPowerLoss
)

// After returns the disk that the next process would find. It has the same room, and no judge.
func (d *Disk) After(crash Crash, seed uint64) *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	c := copier{crash, seed, map[*node]*node{}}
	return &Disk{medium: &medium{now: d.now, root: c.copy(d.root, ""), room: d.room}}
}

type copier struct {
	crash Crash
	seed  uint64
	// copies keeps a file with two names one file.
	copies map[*node]*node
}

func (c copier) copy(n *node, path string) *node {
	if n == nil || c.copies[n] != nil {
		return c.copies[n]
	}
	after := &node{modified: n.modified, stored: slices.Clone(n.stored)}
	c.copies[n] = after
	if c.crash == Kill {
		after.data, after.dirty = slices.Clone(n.data), slices.Clone(n.dirty)
		after.children, after.storedChildren = c.copyAll(n.children, path), c.copyAll(n.storedChildren, path)
		for _, change := range n.changes {
			after.changes = append(after.changes, c.copyAll(change, path))
		}
		return after
	}
	children := maps.Clone(n.storedChildren)
	if c.crash == TornPowerLoss && len(n.changes)+len(n.dirty) > 0 {
		// Seeded by path, a file's fate does not depend on what other files there are.
		hash := fnv.New64a()
		hash.Write([]byte(path))
		random := rand.New(rand.NewPCG(c.seed, hash.Sum64()))
		for _, change := range n.changes[:random.IntN(len(n.changes)+1)] {
			children.apply(change)
		}
		for _, e := range n.dirty {
			cut := e.from + random.IntN(e.to-e.from)
			kept := []extent{{}, e, e, {e.from, cut}, {cut, e.to}}[random.IntN(5)]
			after.stored = put(after.stored, n.data[kept.from:kept.to], kept.from)
		}
	}
	after.data, after.children = slices.Clone(after.stored), c.copyAll(children, path)
	after.storedChildren = maps.Clone(after.children)
	return after
}

func (c copier) copyAll(all names, dir string) names {
	copied := maps.Clone(all)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		copied[name] = c.copy(all[name], dir+"/"+name)
	}
	return copied
}
