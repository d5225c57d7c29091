package nodes

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/api"
)

// This file has the reads of a history of transfers.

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
