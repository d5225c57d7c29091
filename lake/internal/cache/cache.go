// Package cache keeps decoded metadata files, which never change, within a budget of bytes.
package cache

import (
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// DefaultBytes holds the manifests of about 40,000 files of ten columns.
const DefaultBytes = 64 << 20

// Cache is safe for concurrent use.
type Cache struct {
	mu                   sync.Mutex
	items                *simplelru.LRU[Key, cached]
	heldBytes, mostBytes int
}

// Key names a file, and the way in which it was decoded.
type Key struct{ Location, Signature string }

type cached struct {
	value any
	bytes int
}

// New returns an empty cache.
func New(bytes int) *Cache {
	c := &Cache{mostBytes: bytes}
	c.items, _ = simplelru.NewLRU(math.MaxInt, func(_ Key, removed cached) { c.heldBytes -= removed.bytes }) // It refuses only a size below 1.
	return c
}

// Through returns the value under key, or loads it with an estimate of its size.
func Through[V any](c *Cache, key Key, load func() (value V, bytes int, err error)) (V, error) {
	c.mu.Lock()
	item, found := c.items.Get(key)
	c.mu.Unlock()
	if found {
		return item.value.(V), nil
	}
	value, bytes, err := load()
	if err == nil {
		c.add(key, cached{value, bytes})
	}
	return value, err
}

func (c *Cache) add(key Key, item cached) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.items.Contains(key) {
		return
	}
	c.items.Add(key, item)
	c.heldBytes += item.bytes
	for c.heldBytes > c.mostBytes {
		c.items.RemoveOldest()
	}
}

// Forget drops what was read from the locations that gone accepts.
func (c *Cache) Forget(gone func(location string) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, key := range c.items.Keys() {
		if gone(key.Location) {
			c.items.Remove(key)
		}
	}
}

// Bytes adds up the estimates of what the cache holds.
func (c *Cache) Bytes() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.heldBytes
}
