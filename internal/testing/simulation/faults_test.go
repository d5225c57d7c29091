package simulation

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/testing/simdisk"
)

// fault falls on the nth operation of one call within one area of the folder.
// Counting by area keeps the KV's and the index's background work from moving the others' faults.
type fault struct {
	area string
	// reads says that reads count too.
	reads  bool
	nth    int64
	effect simdisk.Fault
	// lasting also fails each later write to the area during the call.
	lasting bool
	// crashes ends the process in that way instead.
	crashes bool
	crash   simdisk.Crash
	seed    uint64

	seen atomic.Int64
	// hit is the operation that the fault fell on.
	hit atomic.Pointer[simdisk.Op]
}

const lakeArea, changelogArea, stateArea = "/data/lake", "/data/changelog", "/data/state"

var (
	areas      = []string{lakeArea, changelogArea, stateArea}
	crashNames = []string{"a kill", "a power loss", "a torn power loss"}
)

func (f *fault) String() string {
	what := []string{"", "an error", "a lost reply"}[f.effect]
	if f.crashes {
		what = crashNames[f.crash]
	} else if f.lasting {
		what += " that lasts"
	}
	op := f.hit.Load()
	return fmt.Sprintf("%s at %s %s", what, op.Name, op.Path)
}

// faults is a history's means of doing harm.
type faults struct {
	// plan, if set, returns the fault of a call, or nil.
	plan  func(call string) *fault
	armed atomic.Pointer[fault]
	// lengths has how many operations each call made in each area last time.
	lengths map[string]int64
	// wreck is the disk as a crash left it. The process lives on until the history notices, but can touch nothing.
	wreck atomic.Pointer[simdisk.Disk]
	full  bool
	// stateless means that state/ may have to be built, which takes room, before a read.
	stateless bool
	// unredone means the same of the rows that a power loss has left only in the commit log.
	unredone atomic.Bool
}

func (h *history) crashed() bool { return h.wreck.Load() != nil }

func (h *history) crash(how simdisk.Crash) {
	h.logf("%s", crashNames[how])
	h.wreckBy(h.disk, how, h.Uint64())
}

func (h *history) wreckBy(disk *simdisk.Disk, how simdisk.Crash, seed uint64) {
	if h.wreck.CompareAndSwap(nil, disk.After(how, seed)) && how != simdisk.Kill {
		h.unredone.Store(true)
	}
}

func (h *history) judge(disk *simdisk.Disk) func(simdisk.Op) simdisk.Fault {
	return func(op simdisk.Op) simdisk.Fault {
		if h.crashed() {
			return simdisk.Fail
		}
		f := h.armed.Load()
		if f == nil || !op.Changes && !f.reads || !strings.HasPrefix(op.Path, f.area) {
			return simdisk.None
		}
		switch n := f.seen.Add(1); {
		case n > f.nth && f.lasting && op.Changes:
			return f.effect
		case n != f.nth:
			return simdisk.None
		}
		if f.hit.Store(&op); f.crashes {
			h.wreckBy(disk, f.crash, f.seed)
			return simdisk.Fail
		}
		return f.effect
	}
}

func (f *fault) lengthKey(call string) string { return fmt.Sprint(call, f.area, f.reads) }

// randomFault is the plan of a seeded history.
func (h *history) randomFault(call string) *fault {
	f := &fault{
		area: pick(h, areas...), reads: h.oneIn(3), effect: pick(h, simdisk.Fail, simdisk.Fail, simdisk.LoseReply), lasting: h.oneIn(4),
		crashes: h.oneIn(6), crash: pick(h, simdisk.Kill, simdisk.PowerLoss, simdisk.TornPowerLoss), seed: h.Uint64(),
	}
	// Small calls are many, and so would have nearly all of the faults.
	rarity, guess := 3, pick[int64](h, 10, 40, 120)
	if call == "write" || call == "read" {
		rarity, guess, f.crashes = 10, 6, f.crashes && call == "write"
	}
	if (call == "write" || call == "truncate") && !h.oneIn(4) {
		f.area = changelogArea
	} else if call != "open" && h.oneIn(2) {
		f.area = lakeArea
	}
	if f.nth = 1 + int64(h.Float64()*float64(cmp.Or(h.lengths[f.lengthKey(call)], guess))); !h.oneIn(rarity) {
		f.nth = 0 // It only counts.
	}
	f.lasting = f.lasting && f.nth > 0
	return f
}

// calmly runs do with no new fault.
func (h *history) calmly(do func()) {
	plan := h.plan
	defer func() { h.plan = plan }()
	h.plan = nil
	do()
}

// attempt makes a call, and reports whether the caller was told that it succeeded. It may fail only with a cause.
func (h *history) attempt(call string, do func() error) bool {
	var f *fault
	if h.plan != nil && !h.crashed() {
		f = h.plan(call)
	}
	h.armed.Store(f)
	err := do()
	h.armed.Store(nil)
	if h.breach != nil {
		panic(breach{h.breach})
	}
	hit := f != nil && f.hit.Load() != nil
	if hit {
		h.logf("  %s met %s", call, f)
		h.counts["faults"]++
	} else if f != nil {
		h.lengths[f.lengthKey(call)] = max(f.seen.Load(), 1)
	}
	if err == nil || h.crashed() {
		return !h.crashed()
	}
	h.logf("  %s failed: %v", call, err)
	switch {
	case errors.Is(err, errs.ErrCorrupt):
		failf("%s finds damage where there is none: %w", call, err)
	case hit:
	case h.full && (call != "read" || h.stateless || h.unredone.Load() && strings.Contains(err.Error(), "write "+changelogArea)) && errors.Is(err, syscall.ENOSPC):
		h.counts["calls refused by a full disk"]++
	case h.outside.inserted.exists() && call != "read" && call != "write" && errors.Is(err, errs.ErrStopped):
	default:
		failf("%s failed with no fault: %w", call, err)
	}
	return false
}

func (h *history) fillDisk() {
	room := pick[int64](h, 0, 50, 500, 5000)
	h.logf("the disk has room for %d bytes", room)
	h.full = true
	h.disk.SetRoom(room)
}

func (h *history) makeRoom() {
	if h.full {
		h.logf("the disk has room again")
		h.full = false
		h.disk.SetRoom(-1)
	}
}

func (h *history) loseState() {
	h.logf("state/ is lost")
	h.restart(func() {
		h.stateless = true
		h.disk.Watch(nil)
		check(h.disk.RemoveAll(stateArea))
	})
}
