package nodes

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/lake/laketest"
)

// bank is the state of a history of transfers between two tables' accounts. The history's notes guard it.
type bank struct {
	payments []*payment
	reads    []*operation
	// bucketOf has that of each account.
	bucketOf map[account]int
	formatOf map[string]string
	// larges is how many more large transfers the history can afford.
	larges int
}

// addedColumns stands for a key, whose trail has the transfers that have added a column to the table.
const addedColumns = -1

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
func (h *history) batch(oneBucket bool) *payment {
	name, kind := pick(h, h.tables...), "a batch"
	accounts := h.accountsOf(name)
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
		p = h.batch(false)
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
			a.futile = wroteNothing(err) || err == nil && result.AlreadyCommitted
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

func (found ledger) note(table string, some rows) {
	for key, trail := range some {
		found[account{table, key}] = trail
	}
}

// noteColumns notes which transfers' columns a read has.
func (r rows) noteColumns(columns *arrow.Schema) rows {
	r[addedColumns] = ""
	for _, field := range columns.Fields() {
		if number, added := strings.CutPrefix(field.Name, "c"); added {
			r[addedColumns] = extend(r[addedColumns], numbersIn(number)[0])
		}
	}
	return r
}

func lookUpOf(keys []int) reader {
	return func(t *engine.Table) (rows, error) {
		batch, err := t.Lookup(ctx, keyBatch(keys))
		if err != nil {
			return nil, err
		}
		return absent(keys...).noteColumns(batch.Schema()).keepOne(batch, nil)
	}
}

func scanOf(query api.Query) reader {
	return func(t *engine.Table) (rows, error) {
		batches, err := t.Scan(ctx, query)
		if err != nil {
			return nil, err
		}
		return absent(everyKey...).noteColumns(batches.Schema()).keepAll(batches, nil)
	}
}

func (h *history) record(o *operation) { h.noting(func() { h.reads = append(h.reads, o) }) }

// look reads one table. A stale read may be of any earlier moment.
func (h *history) look(kind, name string, route func(*node, string, request) error, read reader, stale bool) {
	via := h.anyNode()
	o := &operation{began: h.logf("%s of %s goes to %s", kind, name, via.id), found: ledger{}}
	if o.what = fmt.Sprint(kind, " of moment ", o.began); stale {
		o.began = 0
	}
	h.running.Go(func() {
		var found rows
		if o.end = h.attempt(kind, o.what, func() error { return route(via, name, read.into(&found)) }); o.end != never {
			o.found.note(name, found)
			h.record(o)
		}
	})
}

// pin reads both tables at one, at once or many steps later.
func (h *history) pin() {
	if h.unread == nil {
		h.unread = make(chan struct{})
	}
	via, unread, later := h.anyNode(), h.unread, h.oneIn(2)
	o := &operation{began: h.logf("a pin goes to %s", via.id), found: ledger{}}
	o.what = fmt.Sprint("the pin of moment ", o.began)
	h.running.Go(func() {
		var pin api.Pin
		if o.end = h.attempt("a pin", o.what, func() error {
			return via.forwardToNamespace(func(n *node) (err error) {
				pin, err = n.Pin(ctx, "", api.PinOptions{Term: 24 * time.Hour})
				return err
			})
		}); o.end == never {
			return
		} else if later {
			<-unread
		}
		for _, name := range h.tables {
			var found rows
			if h.attempt("a read at a pin", "a read at "+o.what, func() error {
				return cmp.Or(h.node(via.id), h.alive()[0]).forwardOn(name, scanOf(api.Query{At: pin.ID}).into(&found))
			}) != never {
				o.found.note(name, found)
			}
		}
		h.record(o)
	})
}

func (h *history) banking() []action {
	name := pick(h, h.tables...)
	here, there := (*node).doOn, (*node).forwardOn
	return []action{
		{10, func() { h.pay(h.transaction(false), h.oneIn(6)) }},
		{3, func() { h.pay(h.transaction(true), h.oneIn(6)) }},
		{2, func() { h.pay(h.lengthen(h.transaction(h.oneIn(2)), h.oneIn(2)), h.oneIn(6)) }},
		{6, func() { h.pay(h.batch(false), h.oneIn(8)) }},
		{8, func() { h.pay(h.batch(true), h.oneIn(8)) }},
		{10, h.resend},
		{8, h.askOutcome},
		{10, func() {
			// Only several in a row can show that two tablets disagree.
			for range 1 + h.IntN(4) {
				h.look("a get", pick(h, h.tables...), here, get(h.IntN(keys)), false)
				settle()
			}
		}},
		{1, func() { h.look("a prefix", name, there, prefix(h.IntN(keys)), false) }},
		{8, func() { h.look("a lookup", name, pick(h, here, there), lookUpOf(everyKey), false) }},
		{5, func() { h.look("a scan", name, there, scanOf(api.Query{}), false) }},
		{1, func() { h.look("a read of the lake", name, there, scanLake, true) }},
		{3, h.pin},
		{2, func() {
			if h.formatOf[name] == "iceberg" {
				h.look("a live load", name, here, h.readLive, false)
			}
		}},
		{3, func() { h.lead("a round", name, tier) }},
	}
}

func (h *history) runTransfers() error {
	// Every other pair of seeds keeps all its snapshots, so that each is read.
	options := map[string]string{"snapshot.retention": []string{"0s", "1000d"}[h.seed/2%2], "gc.grace": "0s", "changelog.retention": "0s"}
	h.launchThree()
	h.bucketOf, h.formatOf, h.larges = map[account]int{}, map[string]string{}, h.IntN(2)
	for _, name := range []string{tableName, otherTable} {
		n := h.alive()[0]
		n.create(name, pick(h, laketest.Formats...), 2+h.IntN(2), options, padColumn)
		v := must(n.Table(ctx, name)).Version()
		h.formatOf[name] = v.Format
		for _, a := range h.accountsOf(name) {
			h.bucketOf[a] = v.BucketOf(must(v.Probe([]any{a.key, 0})))
		}
	}
	// Faults that are not aimed are rarer than in other histories, so that most transfers get far.
	err := h.play(*steps/3, func() {
		h.choose(append(h.banking(),
			action{14, h.aim}, action{12, func() { h.choose(h.faults()) }}, action{6, h.passTime}, action{3, h.recover}, action{2, h.finishReads},
			action{2, func() { h.lead("a gc", pick(h, h.tables...), pick(h, collectDue, collect)) }},
			action{1, func() { h.lead("a compaction", pick(h, h.tables...), compact) }},
			action{1, func() { h.lead("an alter", pick(h, h.tables...), addColumn(fmt.Sprint("a", h.number()))) }},
		))
	})
	if err != nil {
		return err
	}
	last, err := h.closeBooks()
	if err == nil {
		operations := h.reads
		for _, p := range h.payments {
			operations = append(operations, p.operation())
		}
		err = checkSerial(operations, last)
	}
	h.fail(err)
	return h.breached()
}

// closeBooks makes a last transfer, which must succeed. It then reads every account through the nodes that are left,
// and audits the tables through one that has only the stores.
func (h *history) closeBooks() (last ledger, _ error) {
	h.evictTheDead()
	if err := converge(h.alive()...); err != nil {
		return nil, err
	}
	refusals := h.counts["a transaction, refused"]
	h.pay(h.transaction(false), false)
	if h.running.Wait(); h.counts["a transaction, refused"] > refusals {
		return nil, errors.New("a cluster that has recovered refuses a transfer")
	}
	for _, afresh := range []bool{false, true} {
		n := h.alive()[0]
		if afresh {
			n = h.startAfresh()
			if err := converge(n); err != nil {
				return nil, err
			}
		}
		o := &operation{what: "the last lookups", began: h.logf("node %s reads the accounts", n.id), found: ledger{}}
		for _, name := range h.tables {
			var found rows
			if err := n.doOn(name, lookUpOf(everyKey).into(&found)); err != nil {
				return nil, err
			}
			o.found.note(name, found)
		}
		o.end, last = h.logf("they are %v", o.found), o.found
		h.record(o)
	}
	for _, name := range h.tables {
		if _, err := h.node("D").audit(name); err != nil {
			return nil, fmt.Errorf("the audit of %s: %w", name, err)
		} else if err := h.node("D").doOn(name, h.readSnapshots); err != nil {
			return nil, fmt.Errorf("the snapshots of %s: %w", name, err)
		}
	}
	return last, nil
}

// readSnapshots reads each that the lake has kept.
func (h *history) readSnapshots(t *engine.Table) error {
	snapshots, err := t.Snapshots(ctx)
	for i := 0; err == nil && i < len(snapshots); i++ {
		var found rows
		found, err = absent(everyKey...).keepAll(t.Scan(ctx, api.Query{SnapshotID: snapshots[i].ID}))
		o := &operation{what: fmt.Sprint("snapshot ", snapshots[i].ID), end: h.logf("a snapshot has %v", found), found: ledger{}}
		o.found.note(t.Definition().Table, found)
		h.record(o)
		h.count("a lake snapshot")
	}
	return err
}

func TestR17TransferHistories(t *testing.T) {
	total := runHistories(t, (*history).runTransfers)
	wanted := []string{
		"a transaction, done", "a load, done", "a batch, done", "a batch for one bucket, done", "a transaction that adds a column, done",
		"a transfer that had committed already", "an id that is settled, committed true", "an id that is settled, committed false",
		"a get, done", "a lookup, done", "a scan, done", "a read at a pin, done", "a live load, done", "a lake snapshot",
	}
	for _, s := range strikes {
		if total["histories"] >= 500 {
			wanted = append(wanted, s.String(), "a transaction that is large, done", "a load that is large, done")
		}
		wanted = append(wanted, "a fault "+s.gap.String())
	}
	wantSome(t, total, slices.Compact(slices.Sorted(slices.Values(wanted))))
}
