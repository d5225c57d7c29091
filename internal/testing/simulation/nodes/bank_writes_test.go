package nodes

import (
	"fmt"
	"slices"

	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/api"
)

// payment is a transfer, and all that its sender has heard of it.
type payment struct {
	transfer
	kind string
	// send makes an attempt through a node.
	send func(via *node, settled uint32) (api.TransactionResult, error)
	// repeatable says that it may be sent again, and named that its outcome can be asked for.
	repeatable, named bool
	attempts          []*attempt
	// settled is how often the sender knows it to have been settled as aborted, and end when it first heard of a commit.
	settled uint32
	end     int64
}

type attempt struct {
	began   int64
	settled uint32
	// futile says that the sender has been told that the attempt has applied nothing, and never will.
	futile bool
}

func (p *payment) String() string { return fmt.Sprint(p.kind, " ", p.id, " ", p.legs) }

func (p *payment) operation() *operation {
	o := &operation{what: p.String(), began: never, end: p.end, legs: p.legs, aborted: true}
	if p.column != "" {
		o.legs = append(slices.Clip(o.legs), leg{account{p.legs[0].table, addedColumns}, p.legs[0].amount})
	}
	for _, a := range p.attempts {
		if !a.futile && a.settled >= p.settled {
			o.began, o.aborted = min(o.began, a.began), false
		}
	}
	return o
}

func (h *history) accountsOf(tables ...string) (accounts []account) {
	for _, name := range tables {
		for _, key := range everyKey {
			accounts = append(accounts, account{name, key})
		}
	}
	return accounts
}

// newPayment moves a new number between one pair of the accounts, or more.
func (h *history) newPayment(kind string, accounts []account) *payment {
	number := h.number()
	p := &payment{transfer: transfer{id: fmt.Sprint("id-", number)}, kind: kind, end: never}
	for i, n := range h.Perm(len(accounts))[:2*(1+h.IntN(min(len(accounts)/2, 3)))] {
		p.legs = append(p.legs, leg{accounts[n], []int{number, -number}[i%2]})
	}
	return p
}

// transaction is over both tables, or else a load of one.
func (h *history) transaction(asLoad bool) *payment {
	p, run := (*payment)(nil), (*transfer).transact
	if asLoad {
		p, run = h.newPayment("a load", h.accountsOf(pick(h, h.tables...))), (*transfer).load
	} else {
		p = h.newPayment("a transaction", h.accountsOf(h.tables...))
	}
	p.repeatable, p.named = true, true
	p.send = func(via *node, settled uint32) (result api.TransactionResult, err error) {
		err = via.forwardToNamespace(func(n *node) (err error) {
			result, err = run(&p.transfer, n, &settled)
			return err
		})
		return result, err
	}
	return p
}

// batch goes to any node, with a writer's id or without.
func (h *history) batch(name string, oneBucket bool) *payment {
	kind, accounts := "a batch", h.accountsOf(name)
	if oneBucket {
		bucket := h.bucketOf[pick(h, accounts...)]
		if near := slices.DeleteFunc(slices.Clone(accounts), func(a account) bool { return h.bucketOf[a] != bucket }); len(near) > 1 {
			accounts, kind = near, "a batch for one bucket"
		}
	}
	p := h.newPayment(kind, accounts)
	var id api.Identity
	if p.repeatable = !h.oneIn(3); p.repeatable {
		id = api.Identity{Writer: p.id, Sequence: 1}
	}
	p.send = func(via *node, _ uint32) (result api.TransactionResult, err error) {
		err = via.doOn(name, func(t *engine.Table) (err error) {
			result.WriteResult, err = t.Write(ctx, p.batch(name), api.Partial, id)
			return err
		})
		result.AlreadyCommitted = result.Replayed > 0
		return result, err
	}
	return p
}

// lengthen makes a transaction one that is staged in several steps.
func (h *history) lengthen(p *payment, evolves bool) *payment {
	if !evolves && h.larges > 0 {
		h.larges--
		p.large, p.kind = true, p.kind+" that is large"
	} else {
		p.column, p.kind = fmt.Sprint("c", p.legs[0].amount), p.kind+" that adds a column"
	}
	return p
}

// payThrough starts a transfer that takes a step.
func (h *history) payThrough(s step) {
	p := h.transaction(s != spooling && h.oneIn(4))
	switch {
	case s == proposing || s == concluding:
		h.lengthen(p, true)
	case s == staging || h.oneIn(5):
		h.lengthen(p, h.oneIn(2))
	case s != spooling && h.oneIn(4):
		p = h.batch(pick(h, h.tables...), false)
	}
	h.pay(p, false)
}

// pay makes an attempt in the background. One that is late reaches its node only after its sender has given up.
func (h *history) pay(p *payment, late bool) {
	via, unheard := h.anyNode(), late || h.oneIn(12)
	a := &attempt{began: h.logf("%v goes to %s (late %t, unheard %t)", p, via.id, late, unheard)}
	h.noting(func() {
		if len(p.attempts) == 0 {
			h.payments = append(h.payments, p)
		}
		a.settled, p.attempts = p.settled, append(p.attempts, a)
	})
	run := func() {
		var result api.TransactionResult
		var err error
		end := h.attempt(p.kind, p.String(), func() error {
			result, err = p.send(via, a.settled)
			return err
		})
		if err == nil && result.Rows() != p.rowCount() {
			h.fail(fmt.Errorf("%v has the result %+v", p, result))
		} else if err == nil && result.AlreadyCommitted {
			h.count("a transfer that had committed already")
		}
		h.noting(func() {
			// A batch may be a replay of its own first try, which a node has sent again.
			a.futile = wroteNothing(err) || err == nil && result.AlreadyCommitted && p.named
			if !unheard {
				p.end = min(p.end, end)
			}
		})
	}
	if late {
		h.postpone(call{from: theClient, to: via.id, op: p.id, late: true}, run)
	} else {
		h.running.Go(run)
	}
}

// recall picks a recent payment, and seldom one that is known to have committed. It may return nil.
func (h *history) recall(suits func(*payment) bool) (p *payment) {
	anyOne := h.oneIn(4)
	h.noting(func() {
		recent := slices.DeleteFunc(slices.Clone(h.payments), func(p *payment) bool { return !suits(p) || p.end != never && !anyOne })
		if len(recent) > 0 {
			p = pick(h, recent[max(len(recent)-4, 0):]...)
		}
	})
	return p
}

func (h *history) resend() {
	if p := h.recall(func(p *payment) bool { return p.repeatable }); p != nil {
		h.count("a retry")
		h.pay(p, h.oneIn(8))
	}
}

func (h *history) askOutcome() {
	p, via := h.recall(func(p *payment) bool { return p.named }), h.anyNode()
	if p == nil {
		return
	}
	what := "the question about " + p.id
	began := h.logf("%s goes to %s", what, via.id)
	h.running.Go(func() {
		var result api.TransactionResult
		end := h.attempt("a question", what, func() error {
			return via.forwardToNamespace(func(n *node) (err error) {
				result, err = n.Settle(ctx, "", p.id)
				return err
			})
		})
		if end == never {
			return
		}
		h.logf("%s has committed: %t", p.id, result.Committed)
		h.count(fmt.Sprint("an id that is settled, committed ", result.Committed))
		denied := false
		h.noting(func() {
			if denied = !result.Committed && p.end < began; result.Committed {
				p.end = min(p.end, end)
			} else {
				p.settled = max(p.settled, result.Settled)
			}
		})
		if denied {
			h.fail(fmt.Errorf("%v was acknowledged, and is settled as aborted", p))
		}
	})
}
