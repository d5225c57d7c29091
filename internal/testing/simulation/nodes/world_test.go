package nodes

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/tarn-db/tarn/cluster"
	"github.com/tarn-db/tarn/cluster/membership"
	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake/laketest"
)

func TestMain(m *testing.M) {
	// On one thread, goroutines nearly always take turns in the same order, and settle can tell when all are waiting.
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(400)
	goleak.VerifyTestMain(m, goleak.IgnoreCurrent())
}

var (
	ctx         = context.Background()
	formatNames = []string{"iceberg", "paimon"}
)

const (
	// Most tests have only the first table.
	tableName, otherTable = "t", "u"
	leaseTerm             = time.Minute
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

// world is what nodes share. Its clock moves only when it is read or told to.
type world struct {
	env             env.Env
	elapsed, heals  atomic.Int64
	lake, changelog *store.Memory
	registry        atomic.Pointer[membership.Memory]
	tempDir         string
	running         sync.WaitGroup
	// tables changes only while no node's loops run.
	tables []string
	// moveTimeout is that of the nodes. It is real time, so with none a history repeats best.
	moveTimeout time.Duration

	mu    sync.Mutex
	nodes map[string]*node
	// rule, if set, decides each call's fate.
	rule func(call) fate
	held []heldCall
	// If holdsTimers, the nodes' timers go off only at fireTimers. Otherwise they go off early.
	holdsTimers bool
	timers      []chan time.Time
}

// heldCall is a request or a reply that is still on its way.
type heldCall struct {
	call
	release func()
}

func newWorld(seed uint64, tempDir string) *world {
	w := &world{env: env.Seeded(seed), tempDir: tempDir, nodes: map[string]*node{}}
	began := time.Now()
	w.env.Now = func() time.Time { return began.Add(time.Duration(w.elapsed.Add(int64(time.Millisecond)))) }
	w.env.After = w.after
	w.lake, w.changelog = store.NewMemory(w.env), store.NewMemory(w.env)
	w.registry.Store(membership.NewMemory())
	return w
}

func (w *world) after(d time.Duration) <-chan time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.holdsTimers {
		return time.After(d / 100)
	}
	timer := make(chan time.Time)
	w.timers = append(w.timers, timer)
	return timer
}

// fireTimers sets off all that have been started, and says whether to hold later ones.
func (w *world) fireTimers(holds bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, timer := range w.timers {
		close(timer)
	}
	w.timers, w.holdsTimers = nil, holds
}

// create makes a table. Each write adds a number to n and appends it to trail, so a row tells its own history.
func (n *node) create(name, format string, buckets int, options map[string]string, more ...string) {
	format, options = laketest.Spec(format, options)
	declared := strings.Join(append([]string{"id long, part long, n long, trail string"}, more...), ", ")
	must(n.Create(ctx, name, must(catalog.FromSpec(api.TableSpec{
		Schema: schema.ArrowSchema(must(schema.ParseColumns(declared))), Key: []string{"id", "part"}, BucketKey: "id",
		Merge: "aggregate", Aggregates: map[string]string{"n": "sum", "trail": "listagg"}, Format: format, Buckets: buckets, Options: options,
	}))))
	if !slices.Contains(n.world.tables, name) {
		n.world.tables = append(n.world.tables, name)
	}
}

func (w *world) close() {
	for _, n := range w.alive() {
		n.crash()
	}
	w.heal()
	w.running.Wait()
}

// startAfresh replaces all nodes with a new one, and empties the registry.
func (w *world) startAfresh() *node {
	for _, n := range w.alive() {
		n.crash()
	}
	w.registry.Store(membership.NewMemory())
	return w.launch("D")
}

func (w *world) wait(d time.Duration) { w.elapsed.Add(int64(d)) }

func (w *world) node(id string) *node {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.nodes[id]
}

func (w *world) alive() (nodes []*node) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(w.nodes)) {
		nodes = append(nodes, w.nodes[id])
	}
	return nodes
}

func (w *world) start(do func() error) <-chan error {
	done := make(chan error, 1)
	w.running.Go(func() { done <- do() })
	return done
}

// settle returns once every other goroutine has ended or is waiting. Package synctest
// cannot tell that, since a paused node holds mutexes that other goroutines wait for.
func settle() {
	busy := []metrics.Sample{{Name: "/sched/goroutines/runnable:goroutines"}, {Name: "/sched/goroutines/not-in-go:goroutines"}}
	for {
		runtime.Gosched()
		if metrics.Read(busy); busy[0].Value.Uint64()+busy[1].Value.Uint64() == 0 {
			return
		}
	}
}

func (w *world) setRule(rule func(call) fate) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.rule = rule
}

func (w *world) fateOf(c call) fate {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.rule == nil {
		return answered
	}
	return w.rule(c)
}

func (w *world) postpone(c call, release func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.held = append(w.held, heldCall{c, release})
}

func (w *world) delay(c call) {
	released := make(chan struct{})
	w.postpone(c, func() { close(released) })
	<-released
}

// release lets the held calls that are chosen go on, and returns when each has been started.
func (w *world) release(chosen func(call) bool) (done []<-chan error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.held = slices.DeleteFunc(w.held, func(held heldCall) bool {
		if !chosen(held.call) {
			return false
		}
		done = append(done, w.start(func() error {
			held.release()
			return nil
		}))
		return true
	})
	return done
}

// heal ends all faults and pauses, and returns once what was late has landed.
func (w *world) heal() {
	w.setRule(nil)
	w.heals.Add(1)
	for _, n := range w.alive() {
		n.frozenView.Store(nil)
		n.resume()
	}
	w.fireTimers(false)
	w.land()
}

func (w *world) land() {
	for {
		settle()
		landing := w.release(func(call) bool { return true })
		if len(landing) == 0 {
			return
		}
		for _, done := range landing {
			<-done
		}
	}
}

// evict lets a node's lease run out.
func (w *world) evict(id string) {
	registry := w.registry.Load()
	if lease := must(registry.Get(ctx, "nodes/"+id)).Lease; lease != 0 {
		check(registry.Revoke(ctx, lease))
	}
	if n := w.node(id); n != nil {
		n.set(func() {
			close(n.evicted)
			n.evicted = make(chan struct{})
		})
	}
}

func (w *world) registryKeys() map[string]membership.Entry {
	entries, _, err := w.registry.Load().List(ctx, 0)
	return must(entries, err)
}

func (w *world) copyRegistry() *membership.Memory {
	entries, backup := w.registryKeys(), membership.NewMemory()
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		entry := membership.Entry{Value: entries[key].Value}
		if entries[key].Lease != 0 {
			entry.Lease = must(backup.Grant(ctx, leaseTerm))
		}
		must(backup.Swap(ctx, key, entry))
	}
	return backup
}

// reassign changes a table in the registry, if that has it. Each node finds out at its next call.
func (w *world) reassign(name string, change func(*membership.Table)) {
	operator := membership.NewMember(w.registry.Load(), membership.Node{}, leaseTerm)
	if uuid := must(operator.Table(ctx, name)).UUID; uuid != "" {
		check(operator.Update(ctx, name, uuid, change))
	}
}

func awaitNodes(t *engine.Table) error { return cluster.AwaitNodes(ctx, t) }

// converge runs the nodes' loops until each of them reaches the coordinator and every tablet.
func converge(nodes ...*node) error {
	const mostTurns = 10
	var err error
	for range mostTurns {
		err = nil
		for _, n := range nodes {
			err = errors.Join(err, n.member.Beat(ctx))
		}
		for _, n := range nodes {
			err = errors.Join(err, n.tick())
		}
		for _, n := range nodes {
			for _, name := range n.world.tables {
				err = errors.Join(err, n.doOn(name, awaitNodes))
			}
		}
		if err == nil {
			return nil
		}
		nodes[0].world.wait(time.Minute) // A takeover that has failed is not tried again at once.
	}
	return fmt.Errorf("the cluster does not recover: %w", err)
}
