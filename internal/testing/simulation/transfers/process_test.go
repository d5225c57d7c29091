package transfers

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync/atomic"

	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/testing/simdisk"
)

const dir = "/data"

// process is an engine, and the tables that it holds. Two share a folder, and the namespace's commit log.
type process struct {
	*history
	number int
	held   []int
	// engine is nil while the process is not running. It changes only between phases.
	engine *engine.Engine
	// dead is set by a crash. The engine lives on until the phase ends, but can touch nothing, and what it says does not count.
	dead atomic.Bool
	// calls is the context of the calls that are running.
	calls atomic.Pointer[cancelable]
	steps
	// failing is the fault of the process's next operations on the disk.
	failing atomic.Pointer[outage]
	// unsynced are the failed writes that the next start may yet find.
	unsynced []*operation
}

type cancelable struct {
	context.Context
	cancel context.CancelFunc
}

func (p *process) cancelCalls() {
	ctx, cancel := context.WithCancel(context.Background())
	if old := p.calls.Swap(&cancelable{ctx, cancel}); old != nil {
		old.cancel()
	}
}

type unlocker chan struct{}

func (u unlocker) Close() error {
	<-u
	return nil
}

func (h *history) lockCommitLog(ctx context.Context, _ string) (io.Closer, error) {
	select {
	case h.logLock <- struct{}{}:
		return unlocker(h.logLock), nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (p *process) start() {
	h, disk := p.history, p.disk.Share()
	disk.Watch(p.judge)
	config := engine.Config{FS: disk, Dir: dir, Env: h.env, Limits: engine.Limits{
		MemoryBytes: 8 << 20, SegmentBytes: pick(h, 300, 2000, 20000), SortBytes: 1 << 16,
		SpoolBytes: pick(h, 0, 200, 200), LoadBatchBytes: pick(h, 0, 100, 100), TreeBytes: pick(h, 0, 0, 40),
	}}
	if len(h.processes) > 1 || h.oneIn(2) {
		config.LockCommitLog = h.lockCommitLog
	}
	p.steps = steps{last: map[uint64]string{}, open: map[uint64]int{}, mostUnsynced: pick[int64](h, 1<<20, 1<<20, 400, 0)}
	h.logf("process %d starts: %+v, %d unsynced", p.number, config.Limits, p.mostUnsynced)
	for _, op := range p.unsynced {
		op.returned = h.clock.Load()
	}
	p.unsynced, p.engine = nil, engine.OpenOn(config, host{p})
	p.dead.Store(false)
	p.cancelCalls()
}

// stop ends the process, cleanly unless it has crashed.
func (p *process) stop() {
	if p.engine != nil {
		p.logf("process %d stops", p.number)
		p.excuse("close", p.engine.Close())
		p.engine = nil
	}
}

// crash marks processes as dead before it copies the disk, so whatever was said by one that was alive is on the copy.
func (p *process) crash(how harm) {
	if how == kill {
		p.logf("process %d is killed", p.number)
		p.dead.Store(true)
		return
	}
	p.logf("the power fails")
	for _, each := range p.processes {
		each.dead.Store(true)
	}
	p.wreck.CompareAndSwap(nil, p.disk.After(map[harm]simdisk.Crash{powerLoss: simdisk.PowerLoss, tornPowerLoss: simdisk.TornPowerLoss}[how], p.Uint64()))
}

// excuse requires a fault for a call that has failed.
func (p *process) excuse(what string, err error) {
	switch {
	case err == nil || p.dead.Load():
	case errors.Is(err, errs.ErrCorrupt) || strings.Contains(err.Error(), "panic"):
		p.failf("%s finds damage where there is none: %v", what, err)
	case !p.struck.Load():
		p.failf("%s failed with no fault: %v", what, err)
	}
}
