package snapshot

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/lake"
)

// A view at a pin is a chain of one view, staged when an engine first loads the table. It needs no lease of its own, since it goes with its pins.

// pinnedSuffix ends the name of such a chain's folder.
const pinnedSuffix = "-pinned"

// PinnedPoint is a table's read point at a pin.
type PinnedPoint struct {
	Pin      api.PinID
	Snapshot ids.SnapshotID
	Codec    *row.Codec
	// Ends has an offset for each bucket.
	Ends []ids.Offset
}

type pinnedView struct {
	dir string
	// point is equal for pins that show the same rows and columns. It is empty for a view that cannot be handed out.
	point    string
	metadata lake.Metadata
	// pins has those that it was handed out for. It is nil for a view of an earlier process, whose pins are not known yet.
	pins map[api.PinID]bool
}

// StagePinned returns metadata whose snapshot is the table at a pin. The caller has leased the point's snapshot. ctx and life are as for Stage.
func (s *Stager) StagePinned(ctx, life context.Context, p PinnedPoint) (lake.Metadata, error) {
	unlock, err := s.pinning.lock(ctx)
	if err != nil {
		return lake.Metadata{}, err
	}
	defer unlock()
	point := fmt.Sprint(p.Snapshot, p.Codec.Schema.ID, p.Ends)
	i := slices.IndexFunc(s.pinned, func(v *pinnedView) bool { return v.point == point })
	if i < 0 {
		if err := s.addPinned(life, p, point); err != nil {
			return lake.Metadata{}, err
		}
		i = len(s.pinned) - 1
	}
	s.pinned[i].pins[p.Pin] = true
	return s.pinned[i].metadata, nil
}

// addPinned leaves what it has written to the next collection if it fails.
func (s *Stager) addPinned(ctx context.Context, p PinnedPoint, point string) (err error) {
	defer errs.CatchPanic(&err)
	from, err := s.leases.Leased(ctx, p.Snapshot)
	if err != nil {
		return err
	}
	settings := s.storage.Settings()
	settings.Codec = p.Codec
	cut, err := cutAt(ctx, s.term, from, p.Ends, settings)
	if err != nil {
		return err
	}
	ch, err := s.newChain(ctx, from, pinnedSuffix)
	if err != nil {
		return err
	}
	view := &pinnedView{dir: ch.scratch.Dir, pins: map[api.PinID]bool{}}
	s.pinned = append(s.pinned, view)
	if _, err := s.stage(ctx, ch, cut); err != nil {
		return err
	}
	view.point, view.metadata = point, ch.metadata
	return nil
}

// collectPinned removes the views whose pins have all ended.
func (s *Stager) collectPinned(ctx context.Context) error {
	unlock, err := s.pinning.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if len(s.pinned) == 0 {
		return nil
	}
	held, err := s.storage.pinnedSnapshots(ctx)
	if err != nil {
		return err
	}
	s.pinned = slices.DeleteFunc(s.pinned, func(v *pinnedView) bool {
		if v.dropEnded(held); len(v.pins) > 0 {
			return false
		}
		v.point = ""
		failed := s.remove(ctx, leftover{dir: v.dir})
		err = errors.Join(err, failed)
		return failed == nil
	})
	return err
}

// dropEnded leaves the view only pins that are held. An earlier process may have handed it out for any pin of its snapshot.
func (v *pinnedView) dropEnded(held map[api.PinID]ids.SnapshotID) {
	if v.pins == nil {
		v.pins = map[api.PinID]bool{}
		for id, snapshot := range held {
			if snapshot == snapshotOfChain(path.Base(v.dir)) {
				v.pins[id] = true
			}
		}
	}
	maps.DeleteFunc(v.pins, func(id api.PinID, _ bool) bool {
		_, lasts := held[id]
		return !lasts
	})
}
