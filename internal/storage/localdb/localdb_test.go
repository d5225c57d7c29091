package localdb

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/tarn-db/tarn/internal/testing/simdisk"
)

// counter is a database whose keys are the numbers below n.
type counter struct {
	*testing.T
	*DB
	n uint64
}

func (c *counter) check(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func open(t *testing.T, d *simdisk.Disk) *counter {
	t.Helper()
	c := &counter{T: t}
	var err error
	c.DB, err = Open(Config{FS: d, MemtableBytes: 64 << 10}, "/state/db")
	c.check(err)
	c.n = c.count()
	return c
}

func (c *counter) count() (n uint64) {
	c.Helper()
	iter, err := c.NewIter(nil)
	c.check(err)
	for iter.First(); iter.Valid(); iter.Next() {
		if binary.BigEndian.Uint64(iter.Key()) != n {
			c.Fatalf("key %d is missing", n)
		}
		n++
	}
	c.check(iter.Close())
	return n
}

func (c *counter) next(keys int) func(func(key, value []byte) bool) {
	return func(yield func(key, value []byte) bool) {
		for ; keys > 0 && yield(binary.BigEndian.AppendUint64(nil, c.n), make([]byte, 200)); keys-- {
			c.n++
		}
	}
}

// grow commits, and checks that all of it can be read.
func (c *counter) grow(keys int) {
	c.Helper()
	for key, value := range c.next(keys) {
		c.check(c.Set(key, value, pebble.NoSync))
	}
	if found := c.count(); found != c.n {
		c.Fatalf("%d keys of %d", found, c.n)
	}
}

func countOn(t *testing.T, d *simdisk.Disk) uint64 {
	t.Helper()
	c := open(t, d)
	c.check(c.Close())
	return c.n
}

func TestFullDiskStopsNoCommitAndHealsWithRoom(t *testing.T) {
	t.Parallel()
	for _, room := range []int64{0, 10, 3000, 100 << 10} {
		d := simdisk.New(time.Now)
		d.SetRoom(room)
		c := open(t, d)
		c.grow(3000) // Ten memtables.
		for _, err := range []error{c.Ready(), c.Flush()} {
			if !errors.Is(err, syscall.ENOSPC) {
				t.Fatalf("with room for %d bytes: %v", room, err)
			}
		}
		countOn(t, d.After(simdisk.Kill, 0))

		d.SetRoom(-1)
		c.check(c.Flush())
		flushed := c.n
		d.SetRoom(0)
		c.grow(1000)
		c.check(c.Close())
		if found := countOn(t, d.After(simdisk.PowerLoss, 0)); found != flushed {
			t.Fatalf("with room for %d bytes, %d keys were flushed and %d kept", room, flushed, found)
		}
	}
}

func TestFaultAtEachWrite(t *testing.T) {
	t.Parallel()
	for _, fault := range []simdisk.Fault{simdisk.Fail, simdisk.LoseReply} {
		t.Run(fmt.Sprint(fault), func(t *testing.T) {
			for failing := int64(1); ; failing++ {
				d := simdisk.New(time.Now)
				var writes atomic.Int64
				d.Watch(func(op simdisk.Op) simdisk.Fault {
					if op.Changes && writes.Add(1) == failing {
						return fault
					}
					return simdisk.None
				})
				c := open(t, d)
				c.grow(100)
				countOn(t, d.After(simdisk.TornPowerLoss, uint64(failing)))
				if c.Flush() != nil {
					c.check(c.Flush())
				}
				if found := countOn(t, d.After(simdisk.PowerLoss, 0)); found != c.n {
					t.Fatalf("after fault %d, %d keys were flushed and %d kept", failing, c.n, found)
				}
				if c.check(c.Close()); writes.Load() < failing {
					return
				}
			}
		})
	}
}
