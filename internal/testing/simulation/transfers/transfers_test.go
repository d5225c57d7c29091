package transfers

import (
	"flag"
	"fmt"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

var (
	firstSeed    = flag.Uint64("seed", 0, "the seed of the first history")
	histories    = flag.Uint64("histories", 100, "how many histories to run")
	mostFailures = flag.Int("failures", 5, "stop after so many histories have failed")
	traced       = flag.Int("trace", 25, "how many lines of a failed history to print")
)

func TestMain(m *testing.M) {
	// On one thread, goroutines take turns where a history has them yield, and so nearly always in the same order.
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(1000)
	// Pebble leaves this one running when an open fails late.
	goleak.VerifyTestMain(m, goleak.IgnoreCurrent(), goleak.IgnoreTopFunction("github.com/cockroachdb/pebble/v2.(*ConcurrencyLimitScheduler).periodicGranter"))
}

// play runs a history. One that hangs, as in a deadlock, ends the test with the stack of every goroutine.
func (h *history) play() error {
	const stuckAfter = time.Minute
	watchdog := time.AfterFunc(stuckAfter, func() {
		debug.SetTraceback("all")
		panic(fmt.Sprintf("the history of seed %d hangs after:\n%s", h.seed, h.traceUpTo(h.clock.Load())))
	})
	h.run()
	watchdog.Stop()
	if h.breach == nil {
		h.checkSerializable()
	}
	return h.breach
}

func TestR17TransfersKeepOneSerialOrderUnderFaults(t *testing.T) {
	if testing.Short() {
		*histories = min(*histories, 8)
	}
	total, failures := map[string]int{}, 0
	for n := uint64(0); n < *histories && failures < *mostFailures; n++ {
		h := newHistory(*firstSeed + n)
		if err := h.play(); err != nil {
			failures++
			t.Errorf("seed %d: %v\nreplay: go test ./internal/testing/simulation/transfers -seed %[1]d -histories 1 -trace 1000", h.seed, err)
		}
		total["histories"]++
		for name, count := range h.counts {
			total[name] += count
		}
	}
	checkGaps(t, total)
	for _, name := range []string{spills, rolls} {
		if total[name] == 0 && total["histories"] >= enoughToPass {
			t.Errorf("no history had %s", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(total)) {
		if !strings.Contains(name, " at ") {
			t.Logf("%9d %s", total[name], name)
		}
	}
}

// A short run must pass through every gap, and a long one do every harm there.
const enoughToPass, enoughToStrike = 100, 2000

// checkGaps prints how often each harm fell in each gap.
func checkGaps(t *testing.T, total map[string]int) {
	table := fmt.Sprintf("\n%-24s %8s", "gap", "passed")
	for _, how := range harms {
		table += fmt.Sprintf(" %10s", how)
	}
	for _, gap := range append(gaps, anyOperation) {
		table += fmt.Sprintf("\n%-24s %8d", gap, total["passed at "+gap])
		if total["passed at "+gap] == 0 && total["histories"] >= enoughToPass {
			t.Errorf("no history passed the gap %s", gap)
		}
		for _, how := range harms {
			struck := total[fmt.Sprint(how, " at ", gap)]
			if table += fmt.Sprintf(" %10d", struck); struck == 0 && total["histories"] >= enoughToStrike {
				t.Errorf("no history had the fault %q at %s", how, gap)
			}
		}
	}
	t.Log(table)
}

func TestR19IDIsKnownAgainWhileItsColumnsWaitToBeConcluded(t *testing.T) {
	h := newHistory(0)
	defer h.end()
	h.create()
	c := &client{process: h.processes[0]}
	evolving := c.newTransfer(c.held...)
	evolving.id, evolving.mark = evolving.number, 1
	full := &fault{place: "sync/conclude", harm: fullDisk}
	full.left.Store(1)
	h.planned.Store(&[]*fault{full})
	c.send(evolving)
	h.endFaults()
	c.send(evolving)
	if h.checkSerializable(); h.breach != nil || full.left.Load() > 0 || h.counts["transactions that had committed already"] != 1 {
		t.Fatal(h.breach, h.counts)
	}
}
