package simulation

import (
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// batch is one write. Writer 0 has no identity.
type batch struct {
	mode     api.Mode
	rows     []row
	writer   int
	sequence uint64
	// loads sends it as a load.
	loads bool
}

func (h *history) someRow(mode api.Mode) row {
	r := blankRow()
	// Versions drift upwards, so that old tombstones do not end up refusing every row.
	r[idField], r[tagField] = value(h.IntN(ownIDs)), value(h.IntN(2))
	r[versionField] = value(h.counts["operations"]/20 + h.IntN(6))
	if mode == api.Delete && h.oneIn(3) {
		r[versionField] = null
	}
	for field := sumField; field < fieldLimit && mode != api.Delete; field++ {
		if mode == api.Upsert || h.oneIn(2) {
			r[field] = pick(h, null, 1, 2)
		}
	}
	return r
}

func (h *history) write(mode api.Mode) {
	b := batch{mode: mode, writer: h.IntN(writers + 1)}
	for range 1 + h.IntN(pick(h, 2, 6, 14)) {
		b.rows = append(b.rows, h.someRow(mode))
	}
	if b.writer != 0 {
		b.sequence = h.batches[b.writer].sequence + 1
	}
	b.loads = b.writer == 0 && h.oneIn(2)
	h.batches[b.writer] = b
	h.send(b)
}

func (h *history) upsert() { h.write(api.Upsert) }

func (h *history) remove() { h.write(api.Delete) }

func (h *history) update() {
	if h.merge != "first" {
		h.write(api.Partial)
	}
}

// retry sends a writer's last batch again, as it must if the reply was lost (R3).
func (h *history) retry() {
	if b := h.batches[1+h.IntN(writers)]; b.rows != nil {
		h.counts["retries"]++
		h.send(b)
	}
}

// probe makes writes whose outcome depends on what no read shows: sequence numbers and tombstones.
func (h *history) probe() {
	for _, b := range h.batches[1:] {
		if b.rows != nil {
			h.send(b)
		}
	}
	if h.merge == "versioned:version" {
		late := batch{mode: api.Upsert}
		for key := range 2 * ownIDs {
			r := h.someRow(late.mode)
			r[idField], r[tagField], r[versionField] = value(key/2), value(key%2), r[versionField]/2
			late.rows = append(late.rows, r)
		}
		h.send(late)
	}
}

// repeat writes a row as it is, which must still win over another engine's delete of it.
func (h *history) repeat() {
	rows := &h.buckets[h.IntN(len(h.buckets))].worlds[0]
	key := slices.IndexFunc(rows.doomed[:2*ownIDs], func(file uint8) bool { return file != 0 })
	if key < 0 {
		key = h.IntN(2 * ownIDs)
	}
	if r := rows.rows[key]; r.exists() {
		for field := range r {
			r[field] = r.get(field)
		}
		h.send(batch{mode: api.Upsert, rows: []row{r}})
	}
}

func (h *history) send(b batch) {
	fields, id := h.fields(), api.Identity{Sequence: b.sequence}
	if b.mode == api.Delete {
		fields = fields[:versionField]
	}
	if b.writer != 0 {
		id.Writer = fmt.Sprint("writer", b.writer)
	}
	shares, sent := make([][]row, len(h.buckets)), make([]row, len(b.rows))
	for i, given := range b.rows {
		sent[i] = blankRow()
		for _, f := range fields {
			sent[i][f.ID] = given[f.ID]
		}
		bucket := h.bucketOf[given.key()]
		shares[bucket] = append(shares[bucket], sent[i])
	}
	h.logf("write in mode %v as %v: %v", b.mode, id, sent)
	// Each doubt doubles the model's worlds, so after a few a write must get through.
	const mostDoubts = 3
	if plan := h.plan; slices.ContainsFunc(h.buckets, func(b bucket) bool { return b.openDoubts() >= mostDoubts }) {
		defer func() { h.plan = plan }()
		h.plan = nil
		h.makeRoom()
		h.subscribe()
	}
	changes := map[int]change{}
	for i, share := range shares {
		if share != nil {
			changes[i] = b.change(h.merge, share)
		}
	}
	batch := encode(fields, sent, b.mode == api.Partial)
	if b.loads {
		h.load(batch, b.mode, changes)
		return
	}
	write := func() error {
		_, err := h.table.Write(ctx, batch, b.mode, id)
		return err
	}
	if len(changes) > 1 {
		h.transact("write", changes, write)
		return
	}
	acknowledged := h.attempt("write", write)
	for i, c := range changes {
		h.buckets[i].record(c, acknowledged)
	}
}

func (h *history) load(batch arrow.RecordBatch, mode api.Mode, changes map[int]change) {
	h.logf("  as a load")
	h.transact("write", changes, func() error {
		options := api.LoadOptions{Delete: mode == api.Delete, Partial: mode == api.Partial, NoTier: true}
		_, err := h.table.Load(ctx, must(array.NewRecordReader(batch.Schema(), []arrow.RecordBatch{batch})), api.LoadRequest{LoadOptions: options})
		return err
	})
}

// transact makes a call that changes all of some buckets, or none. One that says that it has written nothing is held to that (R17).
func (h *history) transact(call string, changes map[int]change, do func() error) {
	var err error
	switch acknowledged := h.attempt(call, func() error { err = do(); return err }); {
	case acknowledged:
		for i, c := range changes {
			h.buckets[i].record(c, true)
		}
	case h.crashed() || !strings.Contains(err.Error(), "Nothing was written"):
		h.counts["transactions left in doubt"]++
		h.parties = nil
		for i, c := range changes {
			h.buckets[i].split(c)
			h.parties = append(h.parties, &h.buckets[i])
		}
	default:
		h.counts["transactions aborted"]++
	}
}

func (b batch) change(mergeEngine string, rows []row) change {
	return func(s *state) {
		if b.writer != 0 && b.sequence <= s.sequences[b.writer] {
			return
		}
		s.sequences[b.writer] = b.sequence
		for _, r := range rows {
			if b.mode == api.Delete {
				s.remove(mergeEngine, r)
			} else {
				s.upsert(mergeEngine, r)
			}
		}
	}
}

func (h *history) truncate() {
	h.logf("truncate")
	changes := map[int]change{}
	for i := range h.buckets {
		changes[i] = (*state).truncate
	}
	h.transact("truncate", changes, func() error {
		_, err := h.table.Load(ctx, nil, api.LoadRequest{Truncate: true, LoadOptions: api.LoadOptions{NoTier: true}})
		return err
	})
}

func describe(d *catalog.Definition) (text string) {
	for _, f := range d.Schema().Fields {
		text += fmt.Sprintf("%d:%s:%v ", f.ID, f.Name, f.Type.Kind)
	}
	return text
}

func (h *history) seeDefinition() {
	if got := describe(h.table.Definition()); !slices.Contains(h.definitions, got) {
		failf("the columns are %q, and should be among %q", got, h.definitions)
	}
}

func (h *history) someAlteration() catalog.Alteration {
	d, name := h.table.Definition(), pick(h, "p", "q", "r")
	added, narrow := h.fields()[textField:], pick(h, idField, versionField, sumField)
	switch {
	case d.Field(narrow).Type.Kind == schema.Int && h.oneIn(3) && (narrow != idField || !h.isPaimon()):
		return catalog.WidenColumn(d.Field(narrow).Name, schema.Type{Kind: schema.Long})
	case slices.Contains(schema.Names(added), name):
		return catalog.DropColumn(name)
	case len(added) > 0 && h.oneIn(2):
		return catalog.RenameColumn(pick(h, added...).Name, name)
	}
	// The id is settled only when the change is made, since an earlier one may yet turn out to have been stored.
	return func(d *catalog.Definition) error {
		column := catalog.NewColumn{Field: schema.Field{Name: name, Type: schema.Type{Kind: schema.Long}}}
		if d.LastFieldID+1 == fieldLimit {
			return nil
		} else if fallback := defaultOf(d.LastFieldID + 1); fallback != null {
			column.DefaultText = new(fmt.Sprint(fallback))
		}
		return catalog.AddColumns(column)(d)
	}
}

func (h *history) alter() {
	alteration := h.someAlteration()
	next := describe(must(h.table.Definition().Alter(alteration)))
	h.logf("alter to %s", next)
	if h.attempt("alter", func() error { return h.table.Redefine(ctx, alteration) }) {
		h.definitions = nil
	}
	h.definitions = append(h.definitions, next)
	h.seeDefinition()
}
