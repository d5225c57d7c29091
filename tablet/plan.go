package tablet

import (
	"bytes"
	"iter"

	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/merge"
	"github.com/tarn-db/tarn/tablet/changelog"
	"github.com/tarn-db/tarn/tablet/kv"
)

// plan turns an engine's decisions into changelog records. It is the only
// place that retracts a RowId, and it forgets the RowId as it does, so each is
// retracted at most once (R4).
type plan struct {
	batch  changelog.Batch
	counts Counts
	bytes  int
	renew  func() bool
	// entries, stored and made are indexed by slot. They follow each key's current version through the write.
	entries []kv.Entry
	stored  Found
	made    []int32
}

// A value of plan.made is one of these, or 1 + the place of the key's row in the batch.
const (
	untouched = 0
	removed   = -1
)

// planWrite does no I/O. It changes entries and stored, which describe w's keys.
func planWrite(w *queuedWrite, base ids.Offset, entries []kv.Entry, stored Found) (*plan, error) {
	p := &plan{entries: entries, stored: stored, made: make([]int32, len(entries)), renew: w.Renew}
	p.batch = changelog.Batch{
		Base: base, Writer: w.Writer, Sequence: w.Sequence, Position: w.Position, Emptied: w.Truncates,
		Ops: make([]changelog.Op, 0, 2*len(w.Rows)), Rows: make([][]byte, 0, len(w.Rows)),
	}
	limit := 3 * MaxBatchBytes
	if w.Divisible && len(w.Rows) > 1 {
		limit = MaxBatchBytes / 4
	}
	for i, r := range w.Rows {
		slot := int(w.keys.slotOfRow[i])
		if w.Expected != nil && (p.stored.Rows[slot] == nil || p.entries[slot].RowID != w.Expected[i]) {
			p.counts.Unchanged++
			continue
		}
		decision, err := w.Engine(p.stored.Stored(slot), merge.Change{Row: r, Delete: w.Deletes != nil && w.Deletes[i]})
		if err != nil {
			return &plan{}, err
		}
		// An aggregate can grow with each row of the batch, and every version is logged.
		p.apply(slot, decision)
		if p.bytes > limit {
			return &plan{}, ErrTooLarge
		}
	}
	if p.stored.Tombstones != nil {
		for slot, made := range p.made {
			if tombstone := p.stored.Tombstones[slot]; made == removed && tombstone != nil {
				p.batch.Tombstones = append(p.batch.Tombstones, tombstone)
			}
		}
	}
	return p, nil
}

func (p *plan) apply(slot int, decision merge.Decision) {
	old := p.stored.Rows[slot]
	switch {
	case decision.Action == merge.Replace && old == nil:
		p.add(slot, changelog.Insert, decision.Row)
		p.counts.Inserted++
	case decision.Action == merge.Replace && (!bytes.Equal(old, decision.Row) || p.renew != nil && p.renew()):
		p.retract(slot, changelog.UpdateBefore)
		p.add(slot, changelog.UpdateAfter, decision.Row)
		p.counts.Updated++
	case decision.Action == merge.Delete && old != nil:
		p.retract(slot, changelog.Delete)
		p.counts.Deleted++
	case decision.Action == merge.Ignore:
		p.counts.Ignored++
	default:
		p.counts.Unchanged++
	}
	if decision.Action == merge.Delete && decision.Row != nil && !bytes.Equal(decision.Row, p.stored.Tombstones[slot]) {
		if p.stored.Tombstones == nil {
			p.stored.Tombstones = map[int][]byte{}
		}
		p.stored.Tombstones[slot], p.made[slot] = decision.Row, removed
	}
}

func (p *plan) add(slot int, op changelog.Op, r []byte) {
	b := &p.batch
	p.entries[slot] = kv.Entry{RowID: ids.RowID(b.End())}
	b.Ops = append(b.Ops, op)
	b.Rows = append(b.Rows, r)
	p.stored.Rows[slot], p.made[slot] = r, int32(len(b.Rows))
	p.bytes += len(r)
	if tombstone := p.stored.Tombstones[slot]; tombstone != nil {
		b.Revived = append(b.Revived, tombstone)
		delete(p.stored.Tombstones, slot)
	}
}

func (p *plan) retract(slot int, op changelog.Op) {
	b, old := &p.batch, p.stored.Rows[slot]
	if b.Images == nil {
		b.Retracted, b.Images = make([]ids.RowID, 0, cap(b.Rows)), make([][]byte, 0, cap(b.Rows))
	}
	b.Ops = append(b.Ops, op)
	b.Retracted = append(b.Retracted, p.entries[slot].RowID)
	b.Images = append(b.Images, old)
	p.entries[slot], p.stored.Rows[slot], p.made[slot] = kv.Entry{}, nil, removed
	p.bytes += len(old)
}

// changedEntries yields, in order, each key that the batch changed, and its new
// entry. The batch must have been appended.
func (p *plan) changedEntries(keys keySet) iter.Seq2[[]byte, kv.Entry] {
	return func(yield func([]byte, kv.Entry) bool) {
		refs := p.batch.Refs()
		for slot, made := range p.made {
			if made > 0 {
				p.entries[slot].Ref = refs[made-1]
			} else if tombstone := p.stored.Tombstones[slot]; tombstone != nil {
				p.entries[slot].Tombstone = &kv.Tombstone{Row: tombstone, Time: p.batch.Time}
			}
		}
		for i, slot := range keys.slotOfKey {
			if p.made[slot] != untouched && !yield(keys.sorted[i], p.entries[slot]) {
				return
			}
		}
	}
}
