package tablet

import (
	"context"
	"math"
	"time"

	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/row"
)

// A read point is offsets that were all visible at one moment (R18). A reader finds one by asking each tablet
// twice, and comparing. In between it holds them, which keeps the answers equal but is not needed for safety.

// Now stands for the offset that is visible when a read begins.
const Now = ids.Offset(math.MaxUint64)

// Held is a tablet's answer to Hold.
type Held struct {
	Offset ids.Offset
	// Fence is as in Part.
	Fence uint64
}

// holds keep writes from becoming visible. visibleMu guards them.
type holds struct {
	// terms has, by reader, the end of its hold.
	terms map[uint64]<-chan time.Time
	// changed is closed when a hold ends, and when a write stops waiting. It is nil while nobody waits for that.
	changed chan struct{}
	// waiting says that a write is waiting to become visible.
	waiting bool
}

func (h *holds) notify() {
	if h.changed != nil {
		close(h.changed)
		h.changed = nil
	}
}

func (h *holds) nextChange() <-chan struct{} {
	if h.changed == nil {
		h.changed = make(chan struct{})
	}
	return h.changed
}

// Hold returns the visible offset, and keeps it there until Release, or for a term.
func (t *Tablet) Hold(ctx context.Context, reader uint64, term time.Duration) (Held, error) {
	if err := t.Settle(ctx); err != nil {
		return Held{}, err
	}
	t.visibleMu.Lock()
	defer t.visibleMu.Unlock()
	// A write that has waited for one reader does not wait for the next too.
	for t.holds.waiting {
		changed := t.holds.nextChange()
		t.visibleMu.Unlock()
		<-changed
		t.visibleMu.Lock()
	}
	if t.holds.terms == nil {
		t.holds.terms = map[uint64]<-chan time.Time{}
	}
	t.holds.terms[reader] = t.config.Env.After(term)
	return Held{t.visible, t.log.Fence()}, nil
}

// Release ends a hold. It reports whether the tablet is as Hold found it, with no transaction in doubt.
func (t *Tablet) Release(reader uint64, held Held) (unchanged bool) {
	t.visibleMu.Lock()
	defer t.visibleMu.Unlock()
	delete(t.holds.terms, reader)
	t.holds.notify()
	return held == Held{t.visible, t.log.Fence()} && (t.branch == nil || !t.branch.prepared)
}

// awaitHolds returns once no reader holds the tablet. The caller has the turn, and holds visibleMu.
func (t *Tablet) awaitHolds() {
	h := &t.holds
	for reader, ended := range h.terms {
		h.waiting = true
		for expired := false; !expired && h.terms[reader] != nil; {
			changed := h.nextChange()
			t.visibleMu.Unlock()
			select {
			case <-changed:
			case <-ended:
				expired = true
			}
			t.visibleMu.Lock()
		}
		delete(h.terms, reader)
	}
	h.waiting = false
	h.notify()
}

// Fence is as in Part.
func (t *Tablet) Fence() uint64 { return t.log.Fence() }

// retractedSince visits the rows that were live at from, and that [from, to) has retracted. With them the KV serves an earlier offset.
func (t *Tablet) retractedSince(ctx context.Context, codec *row.Codec, from, to ids.Offset, visit func(key, r []byte)) error {
	var key []byte
	return retryIfExpired(t.Changes(ctx, from, to, func(record Record) error {
		if record.Op.Retracts() && ids.Offset(record.RowID) < from {
			r := codec.Upgrade(record.Row)
			key = codec.AppendKey(key[:0], r)
			visit(key, r)
		}
		return nil
	}))
}
