package simulation

import (
	"slices"
	"time"

	"github.com/tarn-db/tarn/internal/testing/simdisk"
	"github.com/tarn-db/tarn/snapshot"
)

// What every history must have had before it may finish.
const (
	fewestOperations = 200
	fewestRounds     = 3
	fewestCrashes    = 1
)

// scope says where an operation can run.
type scope int

const (
	anywhere scope = iota
	// outsideRounds includes the pause between a compaction's work and its round.
	outsideRounds
	atTop
	scopes
)

type operation struct {
	weight int
	// rarity gives the operation to one history in so many. Histories that lack
	// some operations reach states that those would have tidied up, and cost less.
	rarity int
	scope  scope
	run    func(*history)
}

func operations() []operation {
	return []operation{
		{150, 1, anywhere, (*history).upsert},
		{50, 1, anywhere, (*history).update},
		{60, 1, anywhere, (*history).remove},
		{50, 1, anywhere, (*history).retry},
		{20, 1, anywhere, (*history).repeat},
		{10, 2, anywhere, (*history).alter},
		{4, 4, anywhere, (*history).truncate},

		{25, 1, anywhere, (*history).scan},
		{50, 1, anywhere, (*history).get},
		{25, 1, anywhere, (*history).lookUpAll},
		{10, 1, anywhere, (*history).count},
		{10, 1, anywhere, (*history).resubscribe},
		{20, 2, anywhere, (*history).takeLease},
		{3, 1, anywhere, (*history).useLease},
		{4, 4, anywhere, (*history).checkOldSnapshot},
		{3, 4, atTop, (*history).audit},

		{11, 1, outsideRounds, (*history).round},
		{20, 12, outsideRounds, (*history).round},
		{6, 3, atTop, (*history).compact},
		{10, 2, outsideRounds, (*history).collect},
		{5, 3, outsideRounds, (*history).checkpoint},
		{6, 6, atTop, (*history).maintain},
		{25, 1, atTop, (*history).recoverTable},

		{6, 5, anywhere, (*history).outsideRewrite},
		{8, 4, anywhere, (*history).outsideDelete},
		{5, 6, anywhere, (*history).outsideInsert},

		{6, 1, anywhere, (*history).wait},
		{5, 3, anywhere, (*history).fillDisk},
		{60, 1, anywhere, (*history).makeRoom},
		{2, 1, anywhere, (*history).crashSomehow},
		{15, 12, anywhere, (*history).crashSomehow},
		{3, 4, atTop, func(h *history) { h.restart(nil) }},
		{4, 3, atTop, func(h *history) {
			if h.loseState(); h.oneIn(2) {
				h.probe()
			}
		}},
	}
}

func (h *history) crashSomehow() {
	h.crash(pick(h, simdisk.Kill, simdisk.PowerLoss, simdisk.TornPowerLoss))
}

func (h *history) wait() {
	pause := pick(h, time.Minute, 40*time.Minute, 26*time.Hour)
	h.logf("%v pass", pause)
	h.elapsed.Add(int64(pause))
}

// operate runs one operation. It does not count one that found nothing to do.
func (h *history) operate(run func(*history)) {
	h.elapsed.Add(int64(time.Second))
	before := len(h.trace)
	if run(h); len(h.trace) > before {
		h.counts["operations"]++
	}
}

func (h *history) run() {
	var lots [scopes][]func(*history)
	for _, op := range operations() {
		for within, wanted := op.scope, h.oneIn(op.rarity); wanted && within < scopes; within++ {
			lots[within] = append(lots[within], slices.Repeat([]func(*history){op.run}, op.weight)...)
		}
	}
	h.create()
	h.plan, h.meanwhile = h.randomFault, func(step snapshot.Step) {
		within, odds := anywhere, 4
		if step == snapshot.Rewrite {
			within, odds = outsideRounds, 20
		}
		for !h.crashed() && h.IntN(odds+4) < odds {
			h.operate(pick(h, lots[within]...))
		}
	}
	for i := 0; h.counts["operations"] < fewestOperations || h.counts["rounds"] < fewestRounds || h.counts["crashes"] < fewestCrashes; i++ {
		h.reseed(i)
		run := pick(h, lots[atTop]...)
		switch late := h.counts["operations"] >= fewestOperations*3/4 && h.oneIn(8); {
		case i == 20*fewestOperations:
			failf("the history makes no progress: %v", h.counts)
		case late && h.counts["crashes"] < fewestCrashes:
			run = (*history).crashSomehow
		case late && h.counts["rounds"] < fewestRounds:
			run = (*history).round
		}
		if h.operate(run); h.crashed() {
			h.restart(nil)
		}
	}
	h.finish(h.oneIn(6))
}
