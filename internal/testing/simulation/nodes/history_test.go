package nodes

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/lake/laketest"
)

var (
	firstSeed  = flag.Uint64("seed", 0, "the seed of the first history")
	seeds      = flag.Uint64("seeds", 24, "how many histories to run")
	steps      = flag.Int("steps", 300, "how many steps a history has before it heals. One of transfers has a quarter, which do more")
	stuckAfter = flag.Duration("stuck-after", 5*time.Minute, "how long a history may take before it counts as hung")
	traced     = flag.Int("trace", 25, "how many lines of a failed history to print")
)

// history is one seeded run. Each step starts something, and lets it run until it ends or has to wait.
type history struct {
	*world
	*rand.Rand
	seed uint64
	network
	clients
	bank

	// notes guards what requests record as they go. Each line of the trace is a moment.
	notes  sync.Mutex
	trace  []string
	events [keys][]*event
	counts map[string]int
	breach error
}

func (h *history) logf(format string, args ...any) (moment int64) {
	h.notes.Lock()
	defer h.notes.Unlock()
	h.trace = append(h.trace, fmt.Sprintf("%4d ", len(h.trace))+fmt.Sprintf(format, args...))
	return int64(len(h.trace) - 1)
}

func (h *history) noting(note func()) {
	h.notes.Lock()
	defer h.notes.Unlock()
	note()
}

func (h *history) count(what string) { h.noting(func() { h.counts[what]++ }) }

func (h *history) fail(err error) {
	h.noting(func() {
		if h.breach == nil && err != nil {
			h.breach = fmt.Errorf("%w\nafter:\n%s", err, strings.Join(h.trace[max(0, len(h.trace)-*traced):], "\n"))
		}
	})
}

func (h *history) breached() (err error) {
	h.noting(func() { err = h.breach })
	return err
}

// attempt runs a request, which may fail only so that it can be tried again, or in doubt. It returns when that ended, or never.
func (h *history) attempt(kind, what string, run func() error) (end int64) {
	err := run()
	if err == nil {
		h.count(kind + ", done")
		return h.logf("%s is done", what)
	}
	h.count(kind + ", refused")
	if h.logf("%s fails: %v", what, err); !errors.Is(err, errs.ErrRetry) && !errors.Is(err, errs.ErrInDoubt) {
		h.fail(fmt.Errorf("%s fails for good: %w", what, err))
	}
	return never
}

func pick[T any](h *history, from ...T) T { return from[h.IntN(len(from))] }

func (h *history) oneIn(n int) bool { return h.IntN(n) == 0 }

// action is something that a step may do, and how often.
type action struct {
	weight int
	do     func()
}

func (h *history) choose(actions []action) {
	total := 0
	for _, a := range actions {
		total += a.weight
	}
	n := h.IntN(total)
	for _, a := range actions {
		if n -= a.weight; n < 0 {
			a.do()
			return
		}
	}
}

func (h *history) launchThree() {
	for _, id := range nodeIDs[:3] {
		check(h.launch(id).member.Beat(ctx))
	}
}

// play takes steps among faults, and then heals those. It returns once every request has ended, so a deadlock is a hang.
func (h *history) play(steps int, step func()) error {
	check(converge(h.alive()...))
	h.fireTimers(true)
	h.unleash()
	for ; steps > 0 && h.breached() == nil; steps-- {
		step()
		settle()
	}
	h.logf("everything heals")
	h.heal()
	h.finishReads()
	h.running.Wait()
	return h.breached()
}

func (h *history) evictTheDead() {
	for _, id := range nodeIDs {
		if h.node(id) == nil {
			h.evict(id)
		}
	}
}

func (h *history) run() error {
	// Every other pair of seeds keeps its whole changelog, so that all of it is replayed.
	options := map[string]string{"snapshot.retention": "0s", "gc.grace": "0s", "changelog.retention": []string{"0s", "1000d"}[h.seed/2%2]}
	h.launchThree()
	h.alive()[0].create(tableName, laketest.Formats[h.seed%uint64(len(laketest.Formats))], 2+h.IntN(3), options)
	actions := slices.Concat(h.requests(), h.maintenance(), h.faults())
	if err := h.play(*steps, func() { h.choose(actions) }); err != nil {
		return err
	}
	h.auditTwice()
	for key, events := range h.events {
		if err := checkKey(events); err != nil {
			h.fail(fmt.Errorf("key %d: %w", key, err))
		}
	}
	return h.breached()
}

// auditTwice reads the table through the nodes that are left, and then through one that has only the stores.
func (h *history) auditTwice() {
	audit := func(what string) {
		began, err := h.logf("%s begins", what), converge(h.alive()...)
		var found rows
		if err == nil {
			found, err = h.alive()[0].audit(tableName)
		}
		if err != nil {
			h.fail(fmt.Errorf("%s: %w", what, err))
		}
		h.saw(what, found, began, h.logf("%s ends", what))
	}
	h.evictTheDead()
	audit("the audit")
	h.startAfresh()
	audit("the audit by a new node")
}

// runHistories returns how often each thing has happened in them.
func runHistories(t *testing.T, run func(*history) error) map[string]int {
	const mostFailures = 5
	if testing.Short() {
		*seeds = min(*seeds, 4)
	}
	total, failures, tempDir := map[string]int{}, 0, t.TempDir()
	for seed := *firstSeed; seed < *firstSeed+*seeds && failures < mostFailures; seed++ {
		h := &history{world: newWorld(seed, tempDir), Rand: rand.New(rand.NewPCG(seed, 0)), seed: seed, counts: total}
		watchdog := time.AfterFunc(*stuckAfter, func() {
			debug.SetTraceback("all")
			panic(fmt.Sprint("the history of seed ", seed, " hangs"))
		})
		if err := run(h); err != nil {
			failures++
			t.Errorf("seed %d: %v\nreplay: go test ./internal/testing/simulation/nodes -run %[4]s -seed %[1]d -seeds 1 -steps %[3]d -trace 9999 -count 10 -failfast", seed, err, *steps, t.Name())
		}
		h.close()
		watchdog.Stop()
		total["histories"]++
	}
	for _, name := range slices.Sorted(maps.Keys(total)) {
		t.Logf("%9d %s", total[name], name)
	}
	return total
}

// wantSome fails unless each thing has happened. A cluster that refused everything would breach no rule, and nor would one that met no fault.
func wantSome(t *testing.T, total map[string]int, names []string) {
	t.Helper()
	for _, name := range names {
		if total["histories"] >= 16 && total[name] == 0 {
			t.Errorf("no history had %s", name)
		}
	}
}

func TestR16Histories(t *testing.T) {
	wantSome(t, runHistories(t, (*history).run), []string{
		"a write, done", "a load, done", "a lookup, done", "a scan, done", "a held read, done", "a round, done", "a gc, done",
		"a node crashes", "a node resumes", "a request that a partition stops", "a reply that a partition stops",
		"a call that " + string(isSlow), "a call that " + string(losesWord), "a call that " + string(landsLate),
	})
}
