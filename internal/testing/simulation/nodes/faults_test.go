package nodes

import (
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/tarn-db/tarn/cluster/membership"
)

var nodeIDs = []string{"A", "B", "C", "D"}

// link is one direction between a node and what it calls.
type link struct{ from, to string }

// network is the state of a history's faults. The world's mutex guards it.
type network struct {
	cut map[link]bool
	// trap, if set, is the fate of the call that fuse counts down to. With ofWrites, reads do not count.
	trap     fate
	fuse     int
	ofWrites bool
	backup   *membership.Memory
	ambush   *ambush
}

// ambush gives a fate to the next call that matches, which it then keeps as met.
type ambush struct {
	matches func(call) bool
	fate    fate
	met     *call
}

// waylay returns the call that has met the ambush while the requests that start makes ran, or nil.
func (h *history) waylay(a *ambush, start func()) (met *call) {
	h.changeNetwork(func() { h.ambush = a })
	start()
	settle()
	if h.changeNetwork(func() { met = a.met }); met == nil {
		h.passTime()
	}
	h.changeNetwork(func() { met, h.ambush = a.met, nil })
	return met
}

var (
	fates  = []fate{fails, losesWord, landsLate, isSlow, answersLate}
	pauses = []fate{pausesBefore, pausesAfter}
)

func (c call) reads() bool {
	return slices.Contains([]string{"Open", "Get", "Walk"}, c.op) || strings.HasPrefix(c.op, "List")
}

// unleash starts the faults. Besides those that steps set up, any call may meet one.
func (h *history) unleash() {
	h.cut = map[link]bool{}
	random, rarity := rand.New(rand.NewPCG(h.seed, 1)), pick(h, 100, 400, 2000)
	h.setRule(func(c call) (f fate) {
		if h.trap != answered && (!h.ofWrites || !c.reads()) {
			h.fuse--
		}
		switch {
		case h.cut[link{c.from, c.to}]:
			h.count("a request that a partition stops")
			return fails
		case h.cut[link{c.to, c.from}]:
			h.count("a reply that a partition stops")
			return losesWord
		case h.ambush != nil && h.ambush.matches(c):
			f, h.ambush.met, h.ambush = h.ambush.fate, &c, nil
			return f
		case h.trap != answered && h.fuse <= 0:
			f, h.trap = h.trap, answered
		case random.IntN(rarity) == 0:
			f = fates[random.IntN(len(fates))]
		default:
			return answered
		}
		h.logf("%v %s", c, f)
		h.count("a call that " + string(f))
		return f
	})
}

func (h *history) changeNetwork(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
}

func (h *history) setTrap() {
	h.changeNetwork(func() {
		h.trap, h.ofWrites = pick(h, slices.Concat(fates, pauses, pauses, pauses[:1])...), h.oneIn(2)
		h.fuse = 1 + h.IntN(pick(h, 5, 20, 60))
	})
}

func (h *history) partition() {
	a := pick(h, h.alive()...).id
	b := pick(h, slices.DeleteFunc(append(slices.Clone(nodeIDs), theLake, theChangelog, theRegistry), func(id string) bool { return id == a })...)
	h.cutLinks(a, b)
}

func (h *history) cutLinks(a, b string) {
	links := pick(h, []link{{a, b}}, []link{{b, a}}, []link{{a, b}, {b, a}})
	h.logf("the links %v are cut", links)
	h.count("a partition")
	h.changeNetwork(func() {
		for _, l := range links {
			h.cut[l] = true
		}
	})
}

func (h *history) mendLinks() {
	h.logf("the links are mended")
	h.changeNetwork(func() { clear(h.cut) })
}

func (h *history) releaseSome() {
	h.release(func(c call) bool {
		chosen := h.oneIn(2)
		if chosen {
			h.logf("%v goes on", c)
		}
		return chosen
	})
}

// tick lets the leases of silent nodes run out, and has the others run their loops.
func (h *history) tick() {
	for _, id := range nodeIDs {
		n, cutOff := h.node(id), false
		h.changeNetwork(func() { cutOff = h.cut[link{id, theRegistry}] })
		if n == nil || n.isPaused() || cutOff {
			h.evict(id)
			continue
		}
		h.running.Go(func() {
			if err := n.tick(); err != nil {
				h.logf("the loops of %s fail: %v", id, err)
			}
		})
		settle()
	}
	h.logf("the nodes have run their loops")
}

// toAnyNode makes an action of a fault, which reports whether it applied to the node.
func (h *history) toAnyNode(what string, fault func(*node) bool) func() {
	return func() {
		if n := pick(h, h.alive()...); fault(n) {
			h.logf("%s: %s", what, n.id)
			h.count(what)
		}
	}
}

func (h *history) crash(n *node) bool {
	if len(h.alive()) == 1 {
		return false
	}
	n.crash()
	return true
}

func (h *history) join() {
	if id := pick(h, nodeIDs...); h.node(id) == nil {
		h.logf("a node joins: %s", id)
		h.count("a node joins")
		h.launch(id)
	}
}

func (h *history) drain(n *node) bool {
	draining := h.oneIn(2)
	h.running.Go(func() { _ = n.member.Drain(ctx, n.id, draining) }) // Either outcome is a history.
	return draining
}

// blind leaves a node believing that it still has what the others then take from it.
func (h *history) blind(n *node) bool {
	if n.frozenView.Load() != nil {
		return false
	}
	n.freezeView()
	h.evict(n.id)
	return true
}

func (h *history) wake(n *node) bool {
	paused := n.isPaused()
	// Some resume before they have heard any news.
	if n.resume(); !paused {
		n.frozenView.Store(nil)
	}
	return paused
}

func (h *history) loseRegistry() {
	switch {
	case h.backup == nil:
		h.backup = h.copyRegistry()
		return
	case h.oneIn(2):
		h.backup = membership.NewMemory()
	}
	h.logf("the registry is lost")
	h.count("the registry is lost")
	h.registry.Store(h.backup)
	h.backup = nil
}

func (h *history) faults() []action {
	return []action{
		{25, h.tick},
		{8, h.passTime},
		{10, h.setTrap},
		{12, h.releaseSome},
		{2, h.partition},
		{6, h.mendLinks},
		{2, h.toAnyNode("a node crashes", h.crash)},
		{6, h.join},
		{2, h.toAnyNode("a node drains", h.drain)},
		{1, h.toAnyNode("a node's view of the registry freezes", h.blind)},
		{12, h.toAnyNode("a node resumes", h.wake)},
		{1, h.loseRegistry},
		{3, func() { h.wait(leaseTerm) }},
	}
}
