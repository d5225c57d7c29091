package runs

import (
	"bytes"
	"slices"

	"github.com/tarn-db/tarn/internal/base/radix"
)

// levelCursor reads one level in order.
type levelCursor struct {
	key, value []byte
	// head is the key's first word, padded with zeros.
	head uint64

	// rest starts with the current run.
	rest    level
	section *section
	block   block
	// These are places in the run's top, the section and the block.
	sectionAt, blockAt, pairAt int

	// span is read-ahead: the section's blocks from byte spanFrom up to block spanEnd.
	// ahead is how many blocks a span has, and doubles with each read.
	span, buffer   []byte
	spanFrom       int64
	spanEnd, ahead int
}

// seek moves to the first pair at or after key, and reports whether there is one.
func (c *levelCursor) seek(key []byte) (_ bool, err error) {
	if c.rest = c.rest.from(key); len(c.rest) == 0 {
		return false, nil
	}
	r := c.rest[0]
	if err := c.enterSection(r.top.seek(key, 0)); err != nil {
		return false, err
	} else if err := c.enterBlock(c.section.seek(key, 0)); err != nil {
		return false, err
	}
	c.pairAt = c.block.seek(key, 0) - 1
	return c.next()
}

func (c *levelCursor) enterSection(i int) (err error) {
	r := c.rest[0]
	if i >= r.top.len() {
		return r.damaged()
	}
	c.sectionAt, c.spanEnd = i, 0
	c.section, err = r.section(i)
	return err
}

func (c *levelCursor) enterBlock(i int) (err error) {
	r := c.rest[0]
	if i >= c.section.len() {
		return r.damaged()
	} else if i >= c.spanEnd {
		c.ahead = min(2*c.ahead+1, sectionBlocks)
		c.spanFrom, c.spanEnd = int64(c.section.handle(i).at), min(i+c.ahead, c.section.len())
		if c.span, err = r.span(c.spanFrom, c.section.handle(c.spanEnd-1).end(), &c.buffer); err != nil {
			return err
		}
	}
	c.blockAt, c.pairAt = i, 0
	c.block, err = r.block(c.span, c.spanFrom, c.section.handle(i))
	return err
}

func (c *levelCursor) next() (bool, error) {
	c.pairAt++
	if c.pairAt >= c.block.len() {
		if more, err := c.nextBlock(); !more || err != nil {
			return false, err
		}
	}
	c.key, c.value = c.block.pair(c.pairAt)
	c.head = radix.Window(c.key, 0)
	return true, nil
}

func (c *levelCursor) nextBlock() (bool, error) {
	if c.blockAt+1 < c.section.len() {
		return true, c.enterBlock(c.blockAt + 1)
	}
	next := c.sectionAt + 1
	if next == c.rest[0].top.len() {
		c.rest, next = c.rest[1:], 0
		if len(c.rest) == 0 {
			return false, nil
		}
	}
	if err := c.enterSection(next); err != nil {
		return false, err
	}
	return true, c.enterBlock(0)
}

// Cursor reads the newest pair of each key, in order.
type Cursor struct {
	// Key and Value hold until the next call of Next.
	Key, Value []byte

	// levels is ordered by key, and then newest first.
	levels      []rankedCursor
	prefix      []byte
	withDeletes bool
	started     bool
	err         error
}

type rankedCursor struct {
	*levelCursor
	age int
}

func (c rankedCursor) before(other rankedCursor) bool {
	if c.head != other.head {
		return c.head < other.head
	} else if c.age < other.age {
		return !radix.Less(other.key, c.key)
	}
	return radix.Less(c.key, other.key)
}

// Prefix returns a cursor over the keys that start with prefix.
func (v View) Prefix(prefix []byte) *Cursor {
	return newCursor(slices.Concat(v.memory, v.stored.levels), prefix, false)
}

func newCursor(newestFirst []level, prefix []byte, withDeletes bool) *Cursor {
	c := &Cursor{prefix: prefix, withDeletes: withDeletes}
	for age, l := range newestFirst {
		next := &levelCursor{rest: l}
		if found, err := next.seek(prefix); err != nil {
			return &Cursor{err: err}
		} else if found {
			c.levels = slices.Insert(c.levels, 0, rankedCursor{next, age})
			c.reorder(0)
		}
	}
	return c
}

// reorder moves a level whose key has grown to its place. There are few, and one mostly stays first.
func (c *Cursor) reorder(i int) {
	for l := c.levels; i+1 < len(l) && !l[i].before(l[i+1]); i++ {
		l[i], l[i+1] = l[i+1], l[i]
	}
}

func (c *Cursor) advance(i int) {
	if more, err := c.levels[i].next(); err != nil {
		c.err = err
	} else if more {
		c.reorder(i)
	} else {
		c.levels = slices.Delete(c.levels, i, i+1)
	}
}

// Next reports whether it has moved to a pair.
func (c *Cursor) Next() bool {
	for {
		if c.started && c.err == nil && len(c.levels) > 0 {
			// The newest goes last, since Key lies in its buffer.
			for c.err == nil && len(c.levels) > 1 && c.levels[1].head == c.levels[0].head && bytes.Equal(c.levels[1].key, c.Key) {
				c.advance(1)
			}
			c.advance(0)
		}
		c.started = true
		if c.err != nil || len(c.levels) == 0 || c.prefix != nil && !bytes.HasPrefix(c.levels[0].key, c.prefix) {
			c.levels = nil
			return false
		}
		c.Key, c.Value = c.levels[0].key, c.levels[0].value
		if len(c.Value) > 0 || c.withDeletes {
			return true
		}
	}
}

// Each visits the pairs that are left.
func (c *Cursor) Each(visit func(key, value []byte) error) error {
	for c.Next() {
		if err := visit(c.Key, c.Value); err != nil {
			return err
		}
	}
	return c.err
}

// Err returns why Next ended early.
func (c *Cursor) Err() error { return c.err }
