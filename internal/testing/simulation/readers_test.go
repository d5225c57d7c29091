package simulation

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/api"
)

// see tells the model what a read returned. From then on, no read may go back on it (R1).
func (h *history) see(what string, rows []row, asked func(key int) bool, passes func(row) bool) {
	got, fields := tableOf(what, rows), h.fields()
	for key, r := range got {
		if r.exists() && !asked(key) {
			failf("%s has the row %v, which was not asked for", what, r)
		}
	}
	for i := range h.buckets {
		matters := func(key int) bool { return h.bucketOf[key] == i && asked(key) }
		differences := h.buckets[i].narrow(func(want *table) string { return difference(fields, got, want, matters, passes) })
		if differences != nil {
			failf("%s is wrong in bucket %d:%s", what, i, strings.Join(differences, "\nor else:"))
		}
	}
	if !agree(h.parties) {
		failf("%s has a part of a transaction", what)
	}
}

// read checks the rows that a call gives to keep.
func (h *history) read(what string, asked func(key int) bool, passes func(row) bool, call func(keep func(arrow.RecordBatch)) error) {
	h.logf("%s", what)
	var rows []row
	if h.attempt("read", func() error {
		return call(func(batch arrow.RecordBatch) { rows = appendRows(rows, h.fields(), batch) })
	}) {
		h.see(what, rows, asked, passes)
	}
}

func (h *history) scanWhere(where string, passes func(row) bool) {
	h.read(fmt.Sprintf("the scan where %q", where), all, passes, func(keep func(arrow.RecordBatch)) error {
		return visit(h.table.Scan(ctx, api.Query{Where: where}))(keep)
	})
}

func (h *history) scanAll() { h.scanWhere("", all) }

func (h *history) scan() {
	switch n := value(h.IntN(ownIDs)); h.IntN(4) {
	case 0:
		h.scanWhere(fmt.Sprint("id = ", n), func(r row) bool { return r[idField] == n })
	case 1:
		h.scanWhere(fmt.Sprint("s = '1' OR version > ", n), func(r row) bool { return r[textField] == 1 || r[versionField] > n })
	default:
		h.scanAll()
	}
}

func (h *history) lookUpAll() {
	asked := make([]row, keys)
	for key := range asked {
		asked[key][idField], asked[key][tagField] = value(key/2), value(key%2)
	}
	h.read("the lookup of every key", all, all, func(keep func(arrow.RecordBatch)) error {
		batch, err := h.table.Lookup(ctx, encode(h.fields()[:tagField], asked, false))
		if err == nil {
			h.stateless = h.stateless && h.crashed()
			h.unredone.Store(h.unredone.Load() && h.crashed())
			keep(batch)
		}
		return err
	})
}

func (h *history) get() {
	wanted := h.IntN(2 * ownIDs)
	id, tag := strconv.Itoa(wanted/2), strconv.Itoa(wanted%2)
	if h.oneIn(2) {
		h.read("the prefix "+id, func(key int) bool { return key/2 == wanted/2 }, all, func(keep func(arrow.RecordBatch)) error {
			return visit(h.table.GetPrefix(ctx, []any{id}))(keep)
		})
		return
	}
	h.read("the key "+id+" "+tag, func(key int) bool { return key == wanted }, all, func(keep func(arrow.RecordBatch)) error {
		batch, err := h.table.Get(ctx, []any{id, tag})
		if err == nil {
			keep(batch)
		}
		return err
	})
}

func (h *history) count() {
	h.logf("count")
	var got int64
	if h.subscribe() && h.attempt("read", func() (err error) {
		got, err = h.table.Count(ctx, api.Query{})
		return err
	}) {
		if want := len(h.subscriber.now().list()); got != int64(want) {
			failf("the count is %d, and should be %d", got, want)
		}
	}
}
