package transfers

import (
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"

	"github.com/tarn-db/tarn/internal/testing/simdisk"
)

// harm is what a fault does.
type harm string

const (
	kill          harm = "kill"
	powerLoss     harm = "power loss"
	tornPowerLoss harm = "torn"
	// The next operation that changes the disk fails, or is done and reported as failed. In an outage, many fail.
	failure   harm = "error"
	lostReply harm = "lost reply"
	longer    harm = "outage"
	fullDisk  harm = "full disk"
	// cancel ends the context of each of the process's running calls.
	cancel harm = "cancel"
)

var harms = []harm{kill, powerLoss, tornPowerLoss, failure, lostReply, longer, fullDisk, cancel}

// anyOperation is the place of a fault that falls on an operation of the disk, inside a step or not.
const anyOperation = "an operation"

// fault strikes when its place has been passed so often.
type fault struct {
	place string
	harm  harm
	left  atomic.Int64
}

// outage is the fault of a process's next operations.
type outage struct {
	effect simdisk.Fault
	reads  bool
	left   atomic.Int64
}

// faults is a history's means of doing harm.
type faults struct {
	planned atomic.Pointer[[]*fault]
	// struck says that a fault has fallen in this phase, so that calls may fail.
	struck atomic.Bool
	// wreck is the disk as a power loss left it.
	wreck atomic.Pointer[simdisk.Disk]
}

// planFaults returns the calls that lead to the places of a phase's faults.
func (h *history) planFaults() (needed []func(*client)) {
	planned := make([]*fault, pick(h, 0, 1, 1, 1, 2, 2, 3))
	for i := range planned {
		f := &fault{place: pick(h, gaps...), harm: pick(h, harms...)}
		f.left.Store(1)
		switch {
		case h.oneIn(4):
			f.place = anyOperation
			f.left.Store(1 + h.Int64N(pick[int64](h, 20, 100)))
		case strings.HasPrefix(f.place, "checkpoint"):
			needed = append(needed, (*client).checkpointLog)
		case strings.Contains(f.place, "propose") || strings.Contains(f.place, "conclude"):
			needed = append(needed, (*client).evolve)
		case f.place == "stage/finish" || f.place == "prepare/finish":
			needed = append(needed, (*client).overflow)
		case strings.Contains(f.place, "stage"):
			needed = append(needed, (*client).transact)
		default:
			f.left.Store(1 + h.Int64N(3))
		}
		planned[i] = f
	}
	h.planned.Store(&planned)
	return needed
}

func (h *history) endFaults() {
	h.planned.Store(nil)
	if wreck := h.wreck.Swap(nil); wreck != nil {
		h.disk = wreck
	}
	h.disk.SetRoom(-1)
	for _, p := range h.processes {
		p.failing.Store(nil)
	}
	h.struck.Store(false)
}

// linger may let other goroutines run: for a moment, or until they have to wait.
func (h *history) linger() { yield(pick(h, 0, 0, 0, 1, 1, 3, 20)) }

func yield(times int) {
	for range times {
		runtime.Gosched()
	}
}

// pass is called in a gap between two steps.
func (p *process) pass(gap string) {
	if p.linger(); !p.dead.Load() {
		p.strike(gap)
	}
}

func (p *process) strike(place string) {
	p.count("passed at " + place)
	planned := p.planned.Load()
	if planned == nil {
		return
	}
	for _, f := range *planned {
		if f.place == place && !p.dead.Load() && f.left.Add(-1) == 0 {
			p.logf("fault in process %d: %s at %s", p.number, f.harm, place)
			p.count(fmt.Sprint(f.harm, " at ", place))
			p.suffer(f.harm)
		}
	}
}

func (p *process) suffer(how harm) {
	fail := func(effect simdisk.Fault, operations int64, reads bool) {
		o := &outage{effect: effect, reads: reads}
		o.left.Store(operations)
		p.failing.Store(o)
	}
	switch how {
	case kill, powerLoss, tornPowerLoss:
		p.crash(how)
		return
	}
	switch p.struck.Store(true); how {
	case failure:
		fail(simdisk.Fail, 1, false)
	case lostReply:
		fail(simdisk.LoseReply, 1, false)
	case longer:
		fail(pick(p.history, simdisk.Fail, simdisk.Fail, simdisk.LoseReply), 2+p.Int64N(pick[int64](p.history, 4, 40)), p.oneIn(3))
	case fullDisk:
		p.disk.SetRoom(pick[int64](p.history, 0, 50, 500))
	case cancel:
		p.cancelCalls()
	}
}

func (p *process) judge(op simdisk.Op) simdisk.Fault {
	if op.Changes && !p.dead.Load() {
		if op.Name == "sync" && p.oneIn(3) {
			p.linger()
		}
		p.watchLog(op)
		p.watchBranches(op)
		p.strike(anyOperation)
	}
	if p.dead.Load() {
		return simdisk.Refuse
	} else if o := p.failing.Load(); o != nil && (op.Changes || o.reads) && o.left.Add(-1) >= 0 {
		p.logf("  %s %s fails", op.Name, op.Path)
		return o.effect
	}
	return simdisk.None
}
