package transfers

import (
	"bytes"
	"cmp"
	"context"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/tarn-db/tarn/dv"
	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/engine/local"
	"github.com/tarn-db/tarn/engine/repair"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/internal/testing/simdisk"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// This file watches a process go through the steps of its commits, and of its checkpoints of the commit log.

// gaps names each place between two steps.
var gaps = []string{
	"begin/propose", "propose/stage", "begin/stage", "stage/stage", "stage/prepare", "begin/prepare", "prepare/prepare",
	"prepare/append", "append/sync", "sync/conclude", "conclude/finish", "sync/finish", "finish/finish", "finish/reply",
	// These are of an abort.
	"stage/finish", "prepare/finish",
	"checkpoint begin/seal", "checkpoint seal/seal", "checkpoint seal/roll", "checkpoint roll/append", "checkpoint append/sync", "checkpoint sync/trim",
}

// steps is guarded by the history's mu.
type steps struct {
	// last has each attempt's last step, and open how many of its tablets have yet to be told its outcome.
	last map[uint64]string
	open map[uint64]int
	// appended are the attempts whose records wait for a sync.
	appended []uint64
	// mostUnsynced makes small transactions sync their tablets, and so roll segments, as large ones do.
	mostUnsynced int64
}

// checkpoint stands in for an attempt's id.
const checkpoint = 0

func (p *process) lastStep(attempt uint64) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return cmp.Or(p.last[attempt], "begin")
}

// step passes the gap before a step. The result is called after the step.
func (p *process) step(attempt uint64, name string) (done func()) {
	gap := p.lastStep(attempt) + "/" + name
	if attempt == checkpoint {
		gap = "checkpoint " + gap
	}
	p.pass(gap)
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.last[attempt] = name
	}
}

func (p *process) addOpen(attempt uint64, n int) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.open[attempt] += n
	return p.open[attempt]
}

var commitRecord = regexp.MustCompile(`\{"commit":\{"attempt":(\d+)`)

// watchLog tells the steps that the commit log takes from what it does to the disk.
func (p *process) watchLog(op simdisk.Op) {
	if !op.Changes || !strings.Contains(op.Path, "/transactions/log") {
		return
	}
	var attempts []uint64
	for _, match := range commitRecord.FindAllSubmatch(op.Data, -1) {
		// Opening the log writes its last records again.
		if attempt := must(strconv.ParseUint(string(match[1]), 10, 64)); p.lastStep(attempt) == "prepare" {
			attempts = append(attempts, attempt)
		}
	}
	p.mu.Lock()
	appended := p.appended
	p.appended = attempts
	p.mu.Unlock()
	for _, attempt := range attempts {
		p.step(attempt, "append")()
	}
	for i := 0; i < len(appended) && op.Name == "sync"; i++ {
		p.step(appended[i], "sync")()
	}
	switch last := p.lastStep(checkpoint); {
	case last == "seal" && op.Name == "create":
		p.step(checkpoint, "roll")()
	case last == "roll" && bytes.Contains(op.Data, []byte(`{"checkpoint":`)):
		p.step(checkpoint, "append")()
	case last == "append" && op.Name == "sync":
		p.step(checkpoint, "sync")()
	case last == "sync" && op.Name == "remove":
		p.step(checkpoint, "trim")
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.last, checkpoint)
	}
}

const spills, rolls = "files that a branch's KV spilled to", "segments that a branch started"

// watchBranches counts the files that transactions make before they commit. Only the stack tells them from others.
func (p *process) watchBranches(op simdisk.Op) {
	if op.Name != "create" || strings.HasPrefix(op.Path, dir+"/lake") {
		return
	}
	callers := make([]uintptr, 32)
	frames := runtime.CallersFrames(callers[:runtime.Callers(1, callers)])
	for frame, more := frames.Next(); more; frame, more = frames.Next() {
		if strings.HasSuffix(frame.Function, "runs.(*Tree).spill") {
			p.count(spills)
		} else if strings.HasSuffix(frame.Function, "tablet.(*stepper).writeWhole") {
			p.count(rolls)
		}
	}
}

// host is the host of one machine, with its tablets and leadership watched.
type host struct{ *process }

func (h host) Attach(ctx context.Context, t *engine.Table) error {
	err := local.Open(ctx, t.Table, t)
	t.Tablets, t.Leadership = watchedTablets{t.Tablets, h.process}, watchedLeadership{t.Leadership, h.process, t.Table}
	return err
}

func (host) Remove(_ context.Context, _ *catalog.Definition, lake store.Store, removeFrom func(store.Store) error) error {
	return removeFrom(lake)
}

func (host) RepairMethod() repair.Method { return repair.Offline{} }

func (host) OpenCommitLog(_ context.Context, shared *table.Shared, namespace string) (*changelog.Log, error) {
	return changelog.Open(shared.FS, shared.LocalCommitLog(namespace), changelog.DefaultSegmentBytes)
}

type watchedLeadership struct {
	table.Leadership
	process *process
	table   *table.Table
}

func (w watchedLeadership) Save(ctx context.Context, d *catalog.Definition) error {
	if d.Proposal != nil {
		defer w.process.step(d.Proposal.Attempt, "propose")()
	} else if proposal := w.table.Definition().Proposal; proposal != nil {
		defer w.process.step(proposal.Attempt, "conclude")()
	}
	return w.Leadership.Save(ctx, d)
}

type watchedTablets struct {
	table.Tablets
	process *process
}

func (w watchedTablets) Tablet(bucket int, epoch uint64) table.Tablet {
	return watchedTablet{w.Tablets.Tablet(bucket, epoch), w.process}
}

type watchedTablet struct {
	table.Tablet
	process *process
}

func (w watchedTablet) Stage(ctx context.Context, step table.Step) (tablet.Staged, error) {
	name := "prepare"
	if step.Commits.IsZero() {
		name = "stage"
	}
	if step.Number == 0 {
		w.process.addOpen(step.Attempt, 1)
	}
	defer w.process.step(step.Attempt, name)()
	step.MostUnsynced = min(step.MostUnsynced, w.process.mostUnsynced)
	return w.Tablet.Stage(ctx, step)
}

func (w watchedTablet) Finish(ctx context.Context, attempt, branch uint64, outcome tablet.Outcome) error {
	done := w.process.step(attempt, "finish")
	err := w.Tablet.Finish(ctx, attempt, branch, outcome)
	if done(); w.process.addOpen(attempt, -1) == 0 {
		w.process.step(attempt, "reply")
	}
	return err
}

func (w watchedTablet) Seal(ctx context.Context) error {
	defer w.process.step(checkpoint, "seal")()
	return w.Tablet.Seal(ctx)
}

// The rest let others run between a reader's calls to the tablets.

func (w watchedTablet) Hold(ctx context.Context, reader uint64, term time.Duration) (tablet.Held, error) {
	w.process.linger()
	if w.process.oneIn(4) {
		// A hold that runs out must cost no more than another try.
		term = 0
		defer yield(50)
	}
	return w.Tablet.Hold(ctx, reader, term)
}

func (w watchedTablet) Release(ctx context.Context, reader uint64, held tablet.Held) (bool, error) {
	w.process.linger()
	return w.Tablet.Release(ctx, reader, held)
}

func (w watchedTablet) End(ctx context.Context) (ids.Offset, error) {
	w.process.linger()
	return w.Tablet.End(ctx)
}

func (w watchedTablet) Lookup(ctx context.Context, asked table.Lookup) (table.Found, error) {
	w.process.linger()
	return w.Tablet.Lookup(ctx, asked)
}

func (w watchedTablet) Prefix(ctx context.Context, schemaID int, prefix []byte, at ids.Offset) (table.Cursor, error) {
	w.process.linger()
	return w.Tablet.Prefix(ctx, schemaID, prefix, at)
}

func (w watchedTablet) View(ctx context.Context, base tablet.Base, planned []ids.FileID, end ids.Offset) (dv.Masks, error) {
	w.process.linger()
	return w.Tablet.View(ctx, base, planned, end)
}
