package nodes

import (
	"fmt"
	"slices"

	"github.com/tarn-db/tarn/cluster/membership"
)

// A gap lies just before a step of a commit takes effect, or between that and its answer.
type gap struct {
	step
	after bool
}

func (g gap) String() string {
	if g.after {
		return "after " + string(g.step)
	}
	return "before " + string(g.step)
}

// strike is one fault in one gap. The step's call meets a fate. If that holds it up, do may run meanwhile.
type strike struct {
	gap
	fault string
	fate  fate
	// do reports whether the fault could be made.
	do func(h *history, c call) bool
}

func (s strike) String() string { return fmt.Sprintf("%v: %s", s.gap, s.fault) }

// someOwner is the node that a call goes to, or else another than its sender. It is nil if there is none.
func (h *history) someOwner(c call) *node {
	others := slices.DeleteFunc(h.alive(), func(n *node) bool { return n.id == c.from })
	if to := h.node(c.to); to != nil || len(others) == 0 {
		return to
	}
	return pick(h, others...)
}

func toSender(fault func(*history, *node) bool) func(*history, call) bool {
	return func(h *history, c call) bool { return h.node(c.from) != nil && fault(h, h.node(c.from)) }
}

func toOwner(fault func(*history, *node) bool) func(*history, call) bool {
	return func(h *history, c call) bool {
		n := h.someOwner(c)
		return n != nil && fault(h, n)
	}
}

func pauseNode(_ *history, n *node) bool {
	n.pause()
	return true
}

func (h *history) cutAround(c call) bool {
	other := pick(h, c.to, c.to, theChangelog, theRegistry)
	if other == theClient {
		other = pick(h, theLake, theChangelog)
	}
	h.cutLinks(c.from, other)
	return true
}

func (h *history) replaceRegistry(call) bool {
	if h.backup == nil {
		h.backup = membership.NewMemory()
	}
	h.loseRegistry()
	return true
}

func (h *history) seat(n *node) bool {
	for _, name := range h.tables {
		h.reassign(name, func(t *membership.Table) { t.Coordinator = n.id })
	}
	return true
}

// seatBriefly has another node coordinate for as long as it takes the tablets to ask it for outcomes.
func (h *history) seatBriefly(c call) bool {
	other, sender := h.someOwner(call{from: c.from}), h.node(c.from)
	if other == nil || sender == nil {
		return false
	}
	h.seat(other)
	for _, name := range h.tables {
		h.look("a lookup", name, func(_ *node, name string, r request) error { return other.doOn(name, r) }, lookUpOf(everyKey), false)
	}
	settle()
	h.passTime()
	return h.seat(sender)
}

// moveTablets gives another node the tablets that one has of a table.
func (h *history) moveTablets(from *node) (moved bool) {
	to := h.someOwner(call{from: from.id})
	if to == nil {
		return false
	}
	h.reassign(pick(h, h.tables...), func(t *membership.Table) {
		for bucket, owner := range t.Owners {
			if owner == from.id {
				t.Owners[bucket], moved = to.id, true
			}
		}
	})
	return moved
}

// allStrikes has each fault in each gap.
func allStrikes() (all []strike) {
	for _, s := range commitSteps {
		sides := map[bool][]fate{false: {isSlow, fails, landsLate}, true: {answersLate, losesWord, arrivesTwice}}
		if s == spooling {
			// The end of the input has no effect that could be late, and no answer.
			sides = map[bool][]fate{false: {isSlow, fails}}
		}
		for _, after := range []bool{false, true}[:len(sides)] {
			g, held := gap{s, after}, sides[after][0]
			for _, f := range sides[after] {
				all = append(all, strike{g, "the call " + string(f), f, nil})
			}
			all = append(all,
				strike{g, "the coordinator is killed", held, toSender((*history).crash)},
				strike{g, "another node is killed", held, toOwner((*history).crash)},
				strike{g, "the coordinator is paused", held, toSender(pauseNode)},
				strike{g, "another node is paused", held, toOwner(pauseNode)},
				strike{g, "the coordinator is replaced unawares", held, toSender((*history).blind)},
				strike{g, "another node is replaced unawares", held, toOwner((*history).blind)},
				strike{g, "the coordinator moves", held, toOwner((*history).seat)},
				strike{g, "the coordinator moves away and back", held, (*history).seatBriefly},
				strike{g, "tablets move", held, toOwner((*history).moveTablets)},
				strike{g, "a partition", held, (*history).cutAround},
				strike{g, "the registry is lost", held, (*history).replaceRegistry},
			)
		}
	}
	return all
}

var strikes = allStrikes()

// aim starts a transfer, and strikes it. Others then read and write while it may still be held up.
func (h *history) aim() {
	if !h.oneIn(4) {
		h.recover()
	}
	s := pick(h, strikes...)
	c := h.waylay(&ambush{matches: at(s.step), fate: s.fate}, func() { h.payThrough(s.step) })
	if c == nil {
		h.count("a strike that found no call")
		return
	} else if s.do == nil || s.do(h, *c) {
		h.logf("%v, at %v", s, c)
		h.count(s.String())
		h.count("a fault " + s.gap.String())
	}
	for range h.IntN(6) {
		h.choose(append(h.banking(), action{40, h.tick}, action{20, h.passTime}))
		settle()
	}
	if !h.oneIn(4) {
		h.logf("%v goes on", c)
		h.release(func(held call) bool { return held.from == c.from && held.step == c.step })
	}
}

// stallRead holds up one of the calls by which a read finds its read point, until its holds have run out and batches have committed.
func (h *history) stallRead() {
	name, op := pick(h, h.tables...), pick(h, "hold", "hold", "end_hold", "owned")
	matches := func(c call) bool { return c.op == op }
	if h.waylay(&ambush{matches: matches, fate: isSlow}, func() { h.look("a lookup", name, (*node).doOn, lookUpOf(everyKey), false) }) == nil {
		return
	}
	h.count("a read that is held up at " + op)
	for range 2 {
		h.pay(h.batch(name, h.oneIn(3)), false)
		settle()
		h.passTime()
	}
	h.release(matches)
}

// passTime ends the waits that tablets have begun.
func (h *history) passTime() {
	h.fireTimers(true)
	settle()
}

// recover ends the faults so far, but for calls that will land late, and lets the nodes find that out.
func (h *history) recover() {
	h.mendLinks()
	for _, n := range h.alive() {
		n.resume()
		n.frozenView.Store(nil)
	}
	for len(h.alive()) < 3 {
		h.join()
	}
	h.release(func(c call) bool { return !c.late })
	settle()
	h.tick()
	h.passTime()
}
