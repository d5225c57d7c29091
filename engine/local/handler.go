package local

import (
	"context"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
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

// Owner gives a handler its tablet.
type Owner interface {
	Open(ctx context.Context, bucket int) (*tablet.Tablet, error)
}

func (h Handler) open(ctx context.Context) (*tablet.Tablet, error) {
	return h.Owner.Open(ctx, h.Bucket)
}

// confirmed opens the tablet for a read that must have every acknowledged write (R16), of some keys or else of all.
func (h Handler) confirmed(ctx context.Context, keys ...[]byte) (*tablet.Tablet, error) {
	target, err := h.open(ctx)
	if err != nil {
		return nil, err
	} else if err := target.Settle(ctx, keys...); err != nil {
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

// at opens the tablet for a read at an offset, or at tablet.Now.
func (h Handler) at(ctx context.Context, offset ids.Offset, keys ...[]byte) (*tablet.Tablet, error) {
	if offset == tablet.Now {
		return h.confirmed(ctx, keys...)
	}
	return h.reached(ctx, offset)
}

func (h Handler) LastWrite(ctx context.Context, writer string) (table.WriterState, error) {
	target, err := h.confirmed(ctx)
	if err != nil {
		return table.WriterState{}, err
	}
	last, err := target.LastWrite(writer)
	return table.WriterState{LastWrite: last, Visible: target.Visible()}, err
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
