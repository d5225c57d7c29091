package table

import (
	"context"

	"github.com/tarn-db/tarn/engine/commitlog"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/snapshot"
)

// AtPin returns the table's read point at a pin. Its snapshot stays, even past the pin's end, until release is called.
func (t *Term) AtPin(ctx context.Context, text string) (point snapshot.PinnedPoint, release func(), err error) {
	d := t.Definition()
	if point.Pin, err = api.ParsePinID(text); err != nil {
		return point, nil, err
	} else if point.Pin.Namespace != d.Namespace {
		return point, nil, errs.Newf(errs.ErrNotFound, "pin %s has the tables of namespace %s, and table %s is in %s", text, point.Pin.Namespace, d.Table, d.Namespace)
	}
	pinned, err := t.Commits.TableAt(ctx, point.Pin, d.Name().String(), d.UUID)
	if err != nil {
		return point, nil, err
	}
	point.Snapshot, point.Ends = pinned.Snapshot, pinned.Ends
	if point.Codec, err = t.CodecAt(pinned.Schema); err != nil {
		return point, nil, err
	}
	release, err = t.Snapshot.Leases.Retake(ctx, point.Snapshot)
	return point, release, err
}

// pinnedSnapshots is snapshot.Config's Pinned. A commit log that is damaged has lost its pins, and must not stop the recovery that replaces it.
func (t *Table) pinnedSnapshots(ctx context.Context) (map[api.PinID]ids.SnapshotID, error) {
	held, err := t.Commits.PinnedSnapshots(ctx, t.Definition().UUID)
	return held, errs.Ignore(err, commitlog.ErrDamaged)
}
