// Package cache keeps small values that never change, so that lookups of the
// same keys need no system call. A value lasts until another takes its slot.
package cache

import (
	"math/bits"
	"sync"
	"sync/atomic"
)

// MostBytes is the size of the largest value that is kept.
const MostBytes = 1 << 10

// Owner sets one file's or tablet's values apart from all others.
type Owner uint64

var owners atomic.Uint64

// NewOwner returns an owner that has no value yet.
func NewOwner() Owner { return Owner(owners.Add(1)) }

type item struct {
	owner Owner
	key   uint64
	value []byte
}

// Cache is safe for concurrent use. A nil Cache keeps nothing.
type Cache struct {
	slots func() []atomic.Pointer[item]
}

// New returns a cache of at most about this size. It takes no memory until it is used.
func New(bytes int) *Cache {
	return &Cache{sync.OnceValue(func() []atomic.Pointer[item] { return make([]atomic.Pointer[item], bytes/MostBytes+1) })}
}

func (c *Cache) slot(owner Owner, key uint64) *atomic.Pointer[item] {
	const golden = 0x9E3779B97F4A7C15
	slots, hash := c.slots(), (key+uint64(owner)<<48)*golden
	i, _ := bits.Mul64((hash^hash>>32)*golden, uint64(len(slots)))
	return &slots[i]
}

// Get returns a value, which the caller must not change, or nil.
func (c *Cache) Get(owner Owner, key uint64) []byte {
	if c == nil {
		return nil
	} else if found := c.slot(owner, key).Load(); found != nil && found.owner == owner && found.key == key {
		return found.value
	}
	return nil
}

// Put keeps value, which nobody may change afterwards.
func (c *Cache) Put(owner Owner, key uint64, value []byte) {
	if c != nil && len(value) <= MostBytes {
		c.slot(owner, key).Store(&item{owner, key, value})
	}
}
