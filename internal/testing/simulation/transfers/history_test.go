package transfers

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/testing/simdisk"
	"github.com/tarn-db/tarn/lake/laketest"
)

// A history has phases. In each, the clients make their calls at once, and then any process that has crashed starts again.
const phases, clients, callsPerClient = 4, 4, 4

// epoch is in the future because iceberg-go refuses a commit from before the real time.
var epoch = time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC)

// history is one namespace, and all who use it. Its methods are safe for concurrent use.
type history struct {
	seed uint64
	*rand.Rand
	env    env.Env
	format string
	// clock orders the calls and returns. Each tick is a millisecond.
	clock atomic.Int64

	// These change only between phases.
	disk      *simdisk.Disk
	processes []*process
	// neighbors has, for each account of a table, the next in its bucket.
	neighbors [tables][accounts]int
	// logLock stands for the file lock at which processes take turns.
	logLock chan struct{}
	faults

	mu         sync.Mutex
	operations []*operation
	trace      []line
	counts     map[string]int
	breach     error
	transfers  int
	// named has the transfers that have an id.
	named []*transfer
	pins  []*pin
	// unheard marks the ids that a call may have settled, with no client hearing of it. An attempt that is in doubt settles its own.
	unheard [mostTransfers]atomic.Bool
}

type line struct {
	time int64
	text func() string
}

type sourceFunc func() uint64

func (s sourceFunc) Uint64() uint64 { return s() }

func newHistory(seed uint64) *history {
	h := &history{seed: seed, Rand: rand.New(sourceFunc(env.Seeded(^seed).Uint64)), env: env.Seeded(seed), counts: map[string]int{}}
	h.env.Now = func() time.Time { return epoch.Add(time.Duration(h.clock.Load()) * time.Millisecond) }
	h.format, h.disk, h.logLock = laketest.Formats[seed%uint64(len(laketest.Formats))], simdisk.New(h.env.Now), make(chan struct{}, 1)
	h.processes = []*process{{history: h, held: []int{0, 1}}}
	if h.oneIn(3) {
		h.processes = append(h.processes, &process{history: h, number: 1, held: []int{2}})
	}
	return h
}

func pick[T any](h *history, choices ...T) T { return choices[h.IntN(len(choices))] }

func (h *history) oneIn(n int) bool { return h.IntN(n) == 0 }

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func (h *history) count(name string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.counts[name]++
}

// logf formats its line only if the history fails.
func (h *history) logf(format string, args ...any) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.trace = append(h.trace, line{h.clock.Add(1), func() string { return fmt.Sprintf(format, args...) }})
}

func (h *history) traceUpTo(time int64) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	var lines []string
	for _, l := range h.trace {
		if l.time <= time {
			lines = append(lines, fmt.Sprintf("%4d %s", l.time, l.text()))
		}
	}
	return strings.Join(lines[max(0, len(lines)-*traced):], "\n")
}

// failf records a broken promise, unless there has been one. The history ends with its phase.
func (h *history) failf(format string, args ...any) { h.failAt(h.clock.Load(), format, args...) }

func (h *history) failAt(time int64, format string, args ...any) {
	err := fmt.Errorf("%s\nafter:\n%s", fmt.Sprintf(format, args...), h.traceUpTo(time))
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.breach == nil {
		h.breach = err
	}
}

func (h *history) guard(do func()) {
	defer func() {
		if cause := recover(); cause != nil {
			h.failf("%v\n%s", cause, debug.Stack())
		}
	}()
	do()
}

func tableName(table int) string { return fmt.Sprint("t", table) }

func (p *process) createTable(table int) {
	h, retention := p.history, pick(p.history, "0s", "1h")
	spec := api.TableSpec{
		Schema: schema.ArrowSchema(must(schema.ParseColumns(firstColumns))), Key: []string{"book", "account"}, BucketKey: "account",
		Buckets: pick(h, 2, 2, 3), Merge: "aggregate", Aggregates: map[string]string{"balance": "sum"},
	}
	spec.Format, spec.Options = laketest.Spec(h.format, map[string]string{"snapshot.retention": retention, "changelog.retention": retention, "gc.grace": "0s"})
	h.logf("create %s: %s, %d buckets, retention %s", tableName(table), h.format, spec.Buckets, retention)
	v := must(p.engine.Create(context.Background(), tableName(table), must(catalog.FromSpec(spec)))).Version()
	bucketOf := func(account int) int { return v.BucketOf(must(v.Probe([]any{int64(0), int64(account)}))) }
	for account := range accounts {
		next := (account + 1) % accounts
		for bucketOf(next) != bucketOf(account) {
			next = (next + 1) % accounts
		}
		h.neighbors[table][account] = next
	}
}

// create starts the processes, and opens every account.
func (h *history) create() {
	for _, p := range h.processes {
		p.start()
		h.guard(func() {
			for _, table := range p.held {
				p.createTable(table)
			}
			(&client{process: p}).reset()
		})
	}
}

// call is something that a client does.
type call struct {
	weight int
	run    func(*client)
}

var calls = []call{
	{16, (*client).writeBatch},
	{6, (*client).writeSingleBuckets},
	{6, (*client).load},
	{20, (*client).transact},
	{8, (*client).resend},
	{2, (*client).reuseID},
	{5, (*client).settle},
	{4, (*client).advanceSource},
	{4, (*client).overflow},
	{2, (*client).skipRefused},
	{2, (*client).evolve},
	{2, (*client).reset},

	{6, (*client).scan},
	{12, (*client).lookUp},
	{6, (*client).readPrefix},
	{8, (*client).get},
	{3, (*client).subscribe},
	{2, (*client).readPosition},
	{1, (*client).loadLive},
	{3, (*client).takePin},
	{1, (*client).readSomePin},
}

// upkeep is costly, so only some histories have much of it.
var upkeep = []call{
	{2, (*client).round},
	{1, (*client).collect},
	{1, (*client).compact},
	{2, (*client).checkpointLog},
	{1, (*client).checkpointKV},
}

func (h *history) run() {
	var lots []func(*client)
	for _, c := range calls {
		lots = append(lots, slices.Repeat([]func(*client){c.run}, c.weight)...)
	}
	often := pick(h, 1, 1, 6)
	for _, c := range upkeep {
		lots = append(lots, slices.Repeat([]func(*client){c.run}, often*c.weight)...)
	}
	defer h.end()
	h.create()
	all := make([]*client, clients)
	for i := range all {
		all[i] = &client{process: h.processes[i%len(h.processes)], writer: fmt.Sprint("writer", i)}
	}
	for phase := 0; phase < phases && h.breach == nil; phase++ {
		h.runPhase(all, lots)
	}
	if h.breach == nil {
		h.guard(h.finish)
	}
}

func (h *history) runPhase(all []*client, lots []func(*client)) {
	h.logf("a phase begins")
	needed := h.planFaults()
	var running sync.WaitGroup
	for i, c := range all {
		script := make([]func(*client), callsPerClient)
		for j := range script {
			script[j] = pick(h, lots...)
		}
		if i < len(needed) {
			script[1+h.IntN(callsPerClient-1)] = needed[i]
		}
		running.Go(func() {
			for j := 0; j < len(script) && !c.dead.Load(); j++ {
				h.guard(func() { script[j](c) })
				h.linger()
			}
		})
	}
	running.Wait()
	switch p := pick(h, h.processes...); h.IntN(8) {
	case 0:
		p.stop()
	case 1:
		p.crash(pick(h, kill, powerLoss, tornPowerLoss))
	}
	h.restart()
}

// restart ends the faults, and starts each process that is not running.
func (h *history) restart() {
	for _, p := range h.processes {
		if p.dead.Load() {
			p.stop()
		}
	}
	h.endFaults()
	if !slices.ContainsFunc(h.processes, func(p *process) bool { return p.engine != nil }) && h.oneIn(8) {
		h.logf("state/ is lost")
		h.count("losses of state/")
		check(h.disk.RemoveAll(dir + "/state"))
	}
	for _, p := range h.processes {
		if p.engine == nil {
			p.start()
		}
	}
}

// finish requires that, once faults end, the tables take writes, and have what was acknowledged after one more power loss.
func (h *history) finish() {
	for _, p := range h.processes {
		(&client{process: p}).transact()
	}
	h.processes[0].crash(pick(h, powerLoss, tornPowerLoss))
	h.restart()
	for _, p := range h.processes {
		c := &client{process: p}
		for _, table := range p.held {
			c.lookUpIn(table, everyKey)
			c.scanTable(table)
		}
		c.readPosition()
	}
	for _, p := range h.pins {
		(&client{process: h.processes[0]}).checkPin(p)
	}
	for _, t := range h.named {
		(&client{process: pick(h, h.processes...)}).settleID(t.id)
	}
	if h.oneIn(8) {
		h.verify()
	}
}

func (h *history) verify() {
	for _, p := range h.processes {
		p.stop()
	}
	e := engine.Open(engine.Config{FS: h.disk, Dir: dir, Env: h.env, Limits: engine.Limits{MemoryBytes: 8 << 20}})
	table := pick(h, pick(h, h.processes...).held...)
	findings, err := e.Verify(context.Background(), tableName(table), api.VerifyOptions{})
	if err = errors.Join(err, e.Close()); err != nil || len(findings) > 0 {
		h.failf("verify finds fault with table %d: %+v, %v", table, findings, err)
	}
	h.count("verified tables")
}

func (h *history) end() {
	for _, p := range h.processes {
		p.dead.Store(true)
		p.stop()
	}
}
