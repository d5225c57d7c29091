package runs

import "sync"

// Cache bounds the memory that the sections of runs' files take: about three
// bytes for each short key. Blocks are left to the system's cache. A nil Cache has no bound.
type Cache struct {
	mu    sync.Mutex
	room  int
	bytes map[*Run]int
}

// NewCache returns a cache that trees can share.
func NewCache(bytes int) *Cache { return &Cache{room: bytes, bytes: map[*Run]int{}} }

func (c *Cache) put(r *Run, i int, s *section, bytes int) {
	if c == nil {
		r.sections[i].Store(s)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// Eviction is in no order. A batch sweeps all sections in key order, so LRU would always drop the one needed next.
	for other := range c.bytes {
		if c.room >= bytes {
			break
		}
		c.evict(other)
	}
	if c.room >= bytes && r.sections[i].CompareAndSwap(nil, s) {
		c.room -= bytes
		c.bytes[r] += bytes
	}
}

func (c *Cache) evict(r *Run) {
	for i := range r.sections {
		r.sections[i].Store(nil)
	}
	c.room += c.bytes[r]
	delete(c.bytes, r)
}

func (c *Cache) drop(r *Run) {
	if c != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.evict(r)
	}
}
