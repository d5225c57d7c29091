package nodes

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
)

// clients is the state of those who use the cluster.
type clients struct {
	// numbers counts the numbers that have been given out. Each is added by one write.
	numbers int
	writers [3]writer
	loader  writer
	// unread is closed to let the reads that are being held go on.
	unread chan struct{}
}

// writer sends one write at a time, and sends it again until it is acknowledged or given up.
type writer struct {
	api.Identity
	busy    atomic.Bool
	pending *write
}

type write struct {
	kind, what string
	// forwarded is set if only the coordinator can run it.
	forwarded bool
	request
	events []*event
}

func (h *history) number() int {
	h.numbers++
	return h.numbers
}

func (h *history) someKeys(most int) []int { return h.Perm(keys)[:1+h.IntN(most)] }

// anyNode seldom picks one that is paused, since a client soon gives up on it.
func (h *history) anyNode() *node {
	n := pick(h, h.alive()...)
	for tries := 0; n.isPaused() && tries < 2; tries++ {
		n = pick(h, h.alive()...)
	}
	return n
}

// propose records that a write may take effect from now on.
func (h *history) propose(w *write, number int, keys []int) *write {
	w.what = fmt.Sprint(w.kind, " of ", number, " at ", keys)
	h.noting(func() {
		for _, key := range keys {
			e := &event{adds: number, what: w.what, began: int64(len(h.trace)), end: never}
			w.events, h.events[key] = append(w.events, e), append(h.events[key], e)
		}
	})
	return w
}

// send tries a write once, in the background.
func (h *history) send(w *write, then func(acknowledged bool)) {
	via := h.anyNode()
	run := via.do
	if w.forwarded {
		run = via.forward
	}
	h.logf("%s goes to %s", w.what, via.id)
	h.running.Go(func() {
		end := h.attempt(w.kind, w.what, func() error { return run(w.request) })
		h.noting(func() {
			for _, e := range w.events {
				e.end = end
			}
		})
		then(end != never)
	})
}

func (h *history) newWrite(id api.Identity) *write {
	if h.oneIn(6) {
		keys := h.someKeys(2)
		return h.propose(&write{kind: "a delete", request: remove(id, keys...)}, 0, keys)
	}
	number, keys := h.number(), h.someKeys(3)
	return h.propose(&write{kind: "a write", request: add(id, number, keys...)}, number, keys)
}

// persist has a writer send its pending write, or else the next.
func (h *history) persist(w *writer, next func() *write) {
	if !w.busy.CompareAndSwap(false, true) {
		return
	} else if w.pending == nil {
		w.pending = next()
	} else {
		h.count("a retry")
	}
	h.send(w.pending, func(acknowledged bool) {
		if acknowledged {
			w.pending = nil
		}
		w.busy.Store(false)
	})
}

func (h *history) writeWithIdentity() {
	i := h.IntN(len(h.writers))
	w := &h.writers[i]
	h.persist(w, func() *write {
		w.Writer, w.Sequence = fmt.Sprint("writer ", i), w.Sequence+1
		return h.newWrite(w.Identity)
	})
}

// load keeps its id from try to try, as the client does.
func (h *history) load() {
	h.persist(&h.loader, func() *write {
		number, keys := h.number(), h.someKeys(keys)
		options := api.LoadOptions{Partial: true, NoTier: true, ID: fmt.Sprint("load ", number)}
		request := load(batchOf(columns, number, keys), api.LoadRequest{LoadOptions: options})
		return h.propose(&write{kind: "a load", forwarded: true, request: request}, number, keys)
	})
}

func (h *history) truncate() {
	h.send(h.propose(&write{kind: "a truncate", forwarded: true, request: truncate}, 0, everyKey), func(bool) {})
}

func (h *history) saw(what string, found rows, began, end int64) {
	h.noting(func() {
		for key, trail := range found {
			h.events[key] = append(h.events[key], &event{finds: &trail, what: what, began: began, end: end})
		}
	})
}

func (h *history) read(kind string, route func(*node, request) error, read reader) {
	via := h.anyNode()
	began := h.logf("%s goes to %s", kind, via.id)
	what := fmt.Sprint(kind, " of moment ", began)
	h.running.Go(func() {
		var found rows
		if end := h.attempt(kind, what, func() error { return route(via, read.into(&found)) }); end != never {
			h.saw(what, found, began, end)
		}
	})
}

// holdRead plans a scan now, and reads it many steps later. It must find the table as it was when it was planned.
func (h *history) holdRead() {
	if h.unread == nil {
		h.unread = make(chan struct{})
	}
	via, unread := h.anyNode(), h.unread
	began := h.logf("a held read goes to %s", via.id)
	what := fmt.Sprint("the held read of moment ", began)
	h.running.Go(func() {
		var planned int64
		found := absent(everyKey...)
		if h.attempt("a held read", what, func() error {
			return via.forward(func(t *engine.Table) error {
				plan, err := t.Plan(ctx, api.Query{})
				if err != nil {
					return err
				}
				defer plan.Release()
				planned = h.logf("%s is planned", what)
				splits, err := plan.Splits(2)
				<-unread
				for i := 0; err == nil && i < len(splits); i++ {
					err = via.forward(func(t *engine.Table) error {
						_, err := found.keepAll(t.ReadSplit(ctx, splits[i]))
						return err
					})
				}
				return err
			})
		}) != never {
			h.saw(what, found, began, planned)
		}
	})
}

func (h *history) finishReads() {
	if h.unread != nil {
		close(h.unread)
		h.unread = nil
	}
}

// replayRetained may find that a gc has taken the offset that it was about to start from.
func replayRetained(t *engine.Table) (rows, error) {
	found, err := replay(t)
	if errors.Is(err, errs.ErrInvalid) && strings.Contains(err.Error(), "has expired") {
		return nil, nil
	}
	return found, err
}

func (h *history) requests() []action {
	return []action{
		{40, h.writeWithIdentity},
		{8, func() { h.send(h.newWrite(anonymous), func(bool) {}) }},
		{7, h.load},
		{1, h.truncate},
		{8, func() { h.read("a get", (*node).do, get(h.IntN(keys))) }},
		{4, func() { h.read("a prefix", (*node).forward, prefix(h.IntN(keys))) }},
		{10, func() { h.read("a lookup", (*node).do, lookUp) }},
		{4, func() { h.read("a replay", (*node).do, replayRetained) }},
		{8, func() { h.read("a scan", (*node).forward, scan) }},
		{2, h.holdRead},
		{2, h.finishReads},
	}
}

// lead sends a table's coordinator a request that changes no row.
func (h *history) lead(kind, name string, r request) {
	via := h.anyNode()
	what := fmt.Sprint(kind, " of moment ", h.logf("%s of %s goes to %s", kind, name, via.id))
	h.running.Go(func() { h.attempt(kind, what, func() error { return via.forwardOn(name, r) }) })
}

func (h *history) maintenance() []action {
	lead := func(kind string, r request) { h.lead(kind, tableName, r) }
	return []action{
		{8, func() { lead("a round", tier) }},
		{2, func() { lead("a compaction", compact) }},
		{1, func() { lead("an alter", addColumn(fmt.Sprint("c", h.number()))) }},
		{1, func() { lead("an alter", addDefault(fmt.Sprint("c", h.number()))) }},
		{5, func() { lead("a gc", collectDue) }},
	}
}
