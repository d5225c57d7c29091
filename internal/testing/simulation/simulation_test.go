package simulation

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

	"github.com/tarn-db/tarn/internal/testing/simdisk"
)

var (
	firstSeed  = flag.Uint64("seed", 0, "the seed of the first history")
	onlyFormat = flag.String("format", "", "the lake format of every history. By default the seed picks one")
	histories  = flag.Uint64("histories", 32, "how many histories to run")
	duration   = flag.Duration("for", 0, "run histories for this long instead")
	traced     = flag.Int("trace", 25, "how many lines of a failed history to print")
)

func TestMain(m *testing.M) {
	// On one thread, the engine's goroutines nearly always take turns in the same order.
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(1000)
	// Pebble leaves this one running when an open fails late.
	goleak.VerifyTestMain(m, goleak.IgnoreCurrent(), goleak.IgnoreTopFunction("github.com/cockroachdb/pebble/v2.(*ConcurrencyLimitScheduler).periodicGranter"))
}

// play runs a history, and returns its breach, with the operations that led to it.
func (h *history) play(run func()) error {
	const stuckAfter = time.Minute
	watchdog := time.AfterFunc(stuckAfter, func() {
		debug.SetTraceback("all")
		panic(fmt.Sprint("the history of seed ", h.seed, " hangs"))
	})
	defer watchdog.Stop()
	err := h.guard(run)
	var lines []string
	for _, line := range h.trace[max(0, len(h.trace)-*traced):] {
		lines = append(lines, line())
	}
	h.breach = nil
	h.crash(simdisk.Kill)
	if h.stop(); err != nil {
		return fmt.Errorf("%w\nafter:\n%s", err, strings.Join(lines, "\n"))
	}
	return nil
}

func TestHistories(t *testing.T) {
	const mostFailures = 10
	if testing.Short() {
		*histories = min(*histories, uint64(len(engines)))
	}
	total, failures, started := counts{}, 0, time.Now()
	for n := uint64(0); failures < mostFailures && (*duration == 0 && n < *histories || time.Since(started) < *duration); n++ {
		h := newHistory(*firstSeed + n)
		if err := h.play(h.run); err != nil {
			failures++
			t.Errorf("seed %d: %v\nreplay: go test ./internal/testing/simulation -run Histories -seed %[1]d -format %[3]s -histories 1 -trace 1000", h.seed, err, h.format)
			continue
		}
		total["histories of "+h.format]++
		for name, count := range h.counts {
			total[name] += count
		}
	}
	for _, name := range slices.Sorted(maps.Keys(total)) {
		t.Logf("%9d %s", total[name], name)
	}
}
