package simulation

import (
	"flag"
	"maps"
	"slices"
	"testing"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/testing/simdisk"
	"github.com/tarn-db/tarn/lake/laketest"
)

var (
	stride   = flag.Int64("stride", 41, "sweep one storage operation in so many, but for those of the changelog")
	thorough = flag.Bool("thorough", false, "sweep reads too, with every kind of fault and crash, under every merge engine")
)

// sweep is a call, and the way to the state in which it is made.
type sweep struct {
	name string
	// call is as attempt is told it.
	call         string
	prepare, run func(*history)
}

func sweeps() []sweep {
	foreign := func(toAdopt bool) func(*history) {
		return func(h *history) {
			h.outsideInsert()
			h.outside.toAdopt = toAdopt
		}
	}
	return []sweep{
		{"write", "write", nothing, (*history).upsert},
		{"truncate", "truncate", nothing, (*history).truncate},
		{"round", "round", nothing, (*history).round},
		{"adoption", "round", func(h *history) { h.outsideRewrite(); h.outsideDelete() }, (*history).round},
		{"compaction", "compact", nothing, func(h *history) { h.compactFiles(true) }},
		{"gc", "gc", func(h *history) { h.checkpoint(); h.compactFiles(true) }, (*history).collectAll},
		{"checkpoint", "checkpoint", nothing, (*history).checkpoint},
		{"recover --adopt", "recover", foreign(true), (*history).recoverTable},
		{"recover --revert", "recover", foreign(false), (*history).recoverTable},
		{"rebuild", "read", (*history).collectAll, rebuild},
		{"restore", "read", func(h *history) { h.checkpoint(); h.collectAll() }, rebuild},
	}
}

// populate leaves files with and without deletion vectors, and changes that are not tiered.
func (h *history) populate() {
	h.create()
	for round := range 3 {
		for range 3 {
			h.upsert()
		}
		if h.remove(); round < 2 {
			h.round()
		}
	}
}

// fork returns a copy of a stopped history that has no doubts.
func (h *history) fork() *history {
	f := newHistory(h.seed)
	f.format = h.format
	f.elapsed.Store(h.elapsed.Load())
	f.env.Uint64, f.disk = env.Seeded(^h.seed).Uint64, h.disk.After(simdisk.Kill, 0)
	f.bucketOf, f.definitions, f.batches, f.counts = h.bucketOf, h.definitions, h.batches, maps.Clone(h.counts)
	f.outside.doings, f.subscriber.newest = h.outside.doings, h.subscriber.newest
	for i, b := range h.buckets {
		f.buckets = append(f.buckets, bucket{worlds: slices.Clone(b.worlds)})
		f.subscriber.records = append(f.subscriber.records, slices.Clip(h.subscriber.records[i]))
	}
	return f
}

// strike makes the call with a fault, and then requires a whole table on which the call succeeds.
func (h *history) strike(s sweep, f *fault) {
	h.restart(nil)
	h.scanAll()
	h.plan = func(call string) *fault {
		if call != s.call || f.seen.Load() > 0 {
			return nil
		}
		return f
	}
	s.run(h)
	if h.plan = nil; f.hit.Load() == nil {
		return
	} else if h.crashed() {
		h.restart(nil)
	}
	h.scanAll()
	h.finish(true)
}

func TestFaultAtEveryStorageOperation(t *testing.T) {
	type harm struct {
		effect  simdisk.Fault
		crashes bool
		crash   simdisk.Crash
	}
	// The second engine sums, and so shows whatever is applied twice. Each seed has another format.
	seeds, harms := []uint64{5, 1, 9}, []harm{{effect: simdisk.Fail}, {crashes: true, crash: simdisk.TornPowerLoss}}
	if *thorough {
		seeds = []uint64{0, 1, 2, 3, 4, 5, 6, 7, 9}
		harms = append(harms, harm{effect: simdisk.LoseReply}, harm{crashes: true, crash: simdisk.Kill}, harm{crashes: true, crash: simdisk.PowerLoss})
	}
	for _, s := range sweeps() {
		t.Run(s.name, func(t *testing.T) {
			if testing.Short() && s.name != "write" {
				t.Skip("slow")
			}
			struck := 0
			for _, seed := range seeds {
				origin := newHistory(seed)
				if err := origin.play(func() { origin.populate(); s.prepare(origin); origin.stop() }); err != nil {
					t.Fatal(err)
				}
				for _, area := range areas {
					if area == changelogArea && seed != seeds[0] && !*thorough {
						continue // It is the same in every format.
					}
					for _, harm := range harms {
						// Iceberg's versions share most of their steps, so each takes one of the harms.
						if !*thorough && area != changelogArea && !origin.isPaimon() && harm.crashes == (origin.format == laketest.Version2) {
							continue
						}
						struck += sweepArea(t, origin, s, func(nth int64) *fault {
							return &fault{area: area, reads: *thorough, nth: nth, effect: harm.effect, crashes: harm.crashes, crash: harm.crash, seed: uint64(nth)}
						})
					}
				}
			}
			if t.Log(struck, "faults"); struck == 0 {
				t.Error("the call was never made")
			}
		})
	}
}

// sweepArea moves a fault on until the call ends before it, and returns how many struck.
func sweepArea(t *testing.T, origin *history, s sweep, faultAt func(nth int64) *fault) int {
	step := *stride
	if faultAt(0).area == changelogArea {
		step = 1
	}
	for struck := 0; ; struck++ {
		h, f := origin.fork(), faultAt(int64(struck)*step+1+int64(len(s.name))%step)
		if err := h.play(func() { h.strike(s, f) }); err != nil {
			t.Fatalf("seed %d, operation %d in %s: %v", h.seed, f.nth, f.area, err)
		}
		if f.hit.Load() == nil {
			return struck
		}
	}
}
