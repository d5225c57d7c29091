package local

import (
	"context"
	"sync"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/merge"
	"github.com/tarn-db/tarn/snapshot"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/kv"
)

// Handler implements table.Tablet, for a tablet that this process owns.
type Handler struct {
	Table  *table.Table
	Bucket int
	Owner  Owner
}

// Owner gives a handler its tablet, and refuses the calls that must not run.
type Owner interface {
	Open(ctx context.Context, bucket int) (*tablet.Tablet, error)
	// CheckWhole fails while the table is half truncated.
	CheckWhole() error
	// CheckWrite fails if the sender of the write whose turn has come has given up on it.
	CheckWrite() error
}

func (h Handler) open(ctx context.Context) (*tablet.Tablet, error) {
	return h.Owner.Open(ctx, h.Bucket)
}

// confirmed opens the tablet for a read that must have every acknowledged write (R16).
func (h Handler) confirmed(ctx context.Context) (*tablet.Tablet, error) {
	target, err := h.open(ctx)
	if err != nil {
		return nil, err
	} else if err := h.Owner.CheckWhole(); err != nil {
		return nil, err
	}
	return target, target.Confirm(ctx)
}

// reached opens the tablet for a read of a fixed range, which never changes once a tablet has it.
func (h Handler) reached(ctx context.Context, offset ids.Offset) (*tablet.Tablet, error) {
	target, err := h.open(ctx)
	if err != nil || offset <= target.Visible() {
		return target, err
	} else if err := target.Confirm(ctx); err != nil {
		return nil, err
	}
	return nil, errs.Invalidf("bucket %d has not reached offset %d", h.Bucket, offset)
}

func (h Handler) Write(ctx context.Context, asked table.Write) (none api.WriteResult, _ error) {
	t := h.Table
	target, err := h.open(ctx)
	if err != nil {
		return none, err
	} else if err := t.CheckLake(ctx); err != nil {
		return none, err
	}
	if !asked.IgnoresBacklog {
		untiered, err := target.BytesFrom(t.TieredOffset(h.Bucket))
		if err != nil {
			return none, err
		} else if err := t.CheckBacklog(ctx, h.Bucket, untiered); err != nil {
			return none, err
		}
	}
	t.TabletLock.RLock()
	defer t.TabletLock.RUnlock()
	if err := h.Owner.CheckWhole(); err != nil {
		return none, err
	}
	w := asked.Under(t.Version())
	w.Check = h.Owner.CheckWrite
	if asked.Forced == merge.Keep {
		// A row that is written as it was must still win over another engine's delete that Tarn has yet to adopt.
		w.Renew = sync.OnceValue(func() bool {
			head, err := t.Lake.Head(ctx)
			return err != nil || t.Snapshot.Adopter.Unadopted(head)
		})
	}
	return target.Write(ctx, w)
}

func (h Handler) LastWrite(ctx context.Context, writer string) (table.WriterState, error) {
	target, err := h.confirmed(ctx)
	if err != nil {
		return table.WriterState{}, err
	}
	last, err := target.LastWrite(writer)
	return table.WriterState{LastWrite: last, Visible: target.Visible()}, err
}

func (h Handler) Truncate(ctx context.Context, version int) (result api.WriteResult, _ error) {
	target, err := h.open(ctx)
	if err != nil {
		return result, err
	}
	h.Table.TabletLock.RLock()
	defer h.Table.TabletLock.RUnlock()
	v := h.Table.Version()
	if v.Version != version {
		return result, table.ErrDeposed
	}
	result.Deleted, err = target.Truncate(ctx, v.Codec)
	return result, err
}

func (h Handler) Forget(ctx context.Context, writers map[string]kv.LastWrite) error {
	target, err := h.open(ctx)
	if err == nil {
		target.Forget(writers)
	}
	return err
}

func (h Handler) Advance(ctx context.Context, step snapshot.Step, to *snapshot.Readable) error {
	target, err := h.open(ctx)
	if err != nil {
		return err
	} else if step == snapshot.Prepare {
		return target.Prepare(ctx, to.Bases[h.Bucket])
	}
	return target.Switch(ctx, to.Bases[h.Bucket])
}
