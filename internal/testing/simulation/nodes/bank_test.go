package nodes

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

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

func (h *history) banking() []action {
	name := pick(h, h.tables...)
	here, there := (*node).doOn, (*node).forwardOn
	return []action{
		{10, func() { h.pay(h.transaction(false), h.oneIn(6)) }},
		{3, func() { h.pay(h.transaction(true), h.oneIn(6)) }},
		{2, func() { h.pay(h.lengthen(h.transaction(h.oneIn(2)), h.oneIn(2)), h.oneIn(6)) }},
		{6, func() { h.pay(h.batch(name, false), h.oneIn(8)) }},
		{8, func() { h.pay(h.batch(name, true), h.oneIn(8)) }},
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
	// In every fourth history, nodes send a call again if its tablet has moved or it gets no answer.
	if h.seed%4 == 3 {
		h.moveTimeout = 5 * time.Millisecond
	}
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
	err := h.play(*steps/4, func() {
		h.choose(append(h.banking(),
			action{16, h.aim}, action{3, h.stallRead},
			action{12, func() { h.choose(h.faults()) }}, action{6, h.passTime}, action{3, h.recover}, action{2, h.finishReads},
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
		"a get, done", "a lookup, done", "a scan, done", "a read at a pin, done", "a live load, done", "a lake snapshot", "a read that is held up at hold",
	}
	for _, s := range strikes {
		if total["histories"] >= 500 {
			wanted = append(wanted, s.String(), "a transaction that is large, done", "a load that is large, done")
		}
		wanted = append(wanted, "a fault "+s.gap.String())
	}
	wantSome(t, total, slices.Compact(slices.Sorted(slices.Values(wanted))))
}
