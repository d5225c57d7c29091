package tablet

import (
	"bytes"
	"iter"

	"github.com/tarn-db/tarn/internal/changelog"
	"github.com/tarn-db/tarn/internal/ids"
	"github.com/tarn-db/tarn/internal/kv"
	"github.com/tarn-db/tarn/internal/merge"
)

// plan turns an engine's decisions into changelog records. It is the only
// place that retracts a RowId, and it forgets the RowId as it does, so each is
// retracted at most once (R4).
type plan struct {
	batch  changelog.Batch
	counts Counts
	// entries, rows and made follow each key's current version through the write.
	entries []kv.Entry
	rows    [][]byte
	made    []int32
}

// A value of plan.made is one of these, or 1 + the place of the key's row in the batch.
const (
	untouched = 0
	removed   = -1
)

// planWrite does no I/O. It takes over entries and stored, which describe w's keys.
func planWrite(w *queuedWrite, base ids.Offset, entries []kv.Entry, stored [][]byte) (*plan, error) {
	p := &plan{entries: entries, rows: stored, made: make([]int32, len(entries))}
	p.batch = changelog.Batch{
		Base: base, Writer: w.Writer, Sequence: w.Sequence,
		Ops: make([]changelog.Op, 0, 2*len(w.Rows)), Rows: make([][]byte, 0, len(w.Rows)),
	}
	for i, r := range w.Rows {
		slot := w.keys.slots[i]
		decision, err := w.Engine(p.rows[slot], merge.Change{Row: r, Delete: w.Deletes != nil && w.Deletes[i]})
		if err != nil {
			return &plan{}, err
		}
		p.apply(slot, decision)
	}
	return p, nil
}

func (p *plan) apply(slot int32, decision merge.Decision) {
	old := p.rows[slot]
	switch {
	case decision.Action == merge.Replace && old == nil:
		p.add(slot, changelog.Insert, decision.Row)
		p.counts.Inserted++
	case decision.Action == merge.Replace && !bytes.Equal(old, decision.Row):
		p.retract(slot, changelog.UpdateBefore)
		p.add(slot, changelog.UpdateAfter, decision.Row)
		p.counts.Updated++
	case decision.Action == merge.Delete && old != nil:
		p.retract(slot, changelog.Delete)
		p.counts.Deleted++
	default:
		p.counts.Unchanged++
	}
}

func (p *plan) add(slot int32, op changelog.Op, r []byte) {
	b := &p.batch
	p.entries[slot].RowID = ids.RowID(b.End())
	b.Ops, b.Rows = append(b.Ops, op), append(b.Rows, r)
	p.rows[slot], p.made[slot] = r, int32(len(b.Rows))
}

func (p *plan) retract(slot int32, op changelog.Op) {
	b := &p.batch
	if b.Images == nil {
		b.Retracted, b.Images = make([]ids.RowID, 0, cap(b.Rows)), make([][]byte, 0, cap(b.Rows))
	}
	b.Ops, b.Retracted, b.Images = append(b.Ops, op), append(b.Retracted, p.entries[slot].RowID), append(b.Images, p.rows[slot])
	p.entries[slot], p.rows[slot], p.made[slot] = kv.Entry{}, nil, removed
}

// changedEntries yields, in key order, the new entry of each key that the batch
// changed. The batch must have been appended.
func (p *plan) changedEntries() iter.Seq2[int, kv.Entry] {
	return func(yield func(int, kv.Entry) bool) {
		refs := p.batch.Refs()
		for slot, made := range p.made {
			if made > 0 {
				p.entries[slot].Ref = refs[made-1]
			}
			if made != untouched && !yield(slot, p.entries[slot]) {
				return
			}
		}
	}
}
