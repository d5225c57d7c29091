package tablet

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// Oldest returns the first offset that retention has left in the changelog.
func (t *Tablet) Oldest() ids.Offset { return t.log.Start() }

// OffsetAt returns the first offset that was written at or after moment, or the
// visible end. It is ErrInvalid if retention may have removed some.
func (t *Tablet) OffsetAt(ctx context.Context, moment time.Time) (ids.Offset, error) {
	return t.log.OffsetAt(ctx, moment, t.Visible())
}

// Segments lists the changelog's files. A snapshot at or above a file's End does not need it.
// A newest file with no record is listed only if blank is set, because expiring it copies its batches to a new file.
func (t *Tablet) Segments(ctx context.Context, blank bool) ([]changelog.Segment, error) {
	if b := t.openBranch(); b != nil && b.files != nil {
		return slices.Clone(b.files[blank]), nil
	} else if err := t.takeTurn(ctx); err != nil {
		return nil, err
	}
	defer func() { <-t.queue.turn }()
	return t.segments(blank), nil
}

// segments needs the turn.
func (t *Tablet) segments(blank bool) []changelog.Segment {
	segments := t.log.Segments(blank)
	for i := range segments {
		// A snapshot at End lacks a batch with no record that starts at End, so the file is needed
		// for one more offset. At the log's end it is not, because Expire copies such batches forward.
		if s := &segments[i]; s.Trailing && s.End != t.log.End() {
			s.End++
		}
	}
	return segments
}

// NewestFileBegan returns when the first record of the changelog's newest file was written, or the zero time.
func (t *Tablet) NewestFileBegan(ctx context.Context) (time.Time, error) {
	start := t.log.NewestStart()
	return t.batchTime(ctx, start, min(start+1, t.Visible()))
}

// Roll ends the changelog's newest file, if it holds a record, so that it can expire apart from later ones.
func (t *Tablet) Roll(ctx context.Context) error {
	return t.withTurn(ctx, func() error {
		if t.log.NewestStart() == t.log.End() {
			return nil
		}
		return t.log.Roll()
	})
}

// Expire removes the changelog's files up to last, which Segments gave and no snapshot needs.
// It reports false if a KV still reads rows in them, or if a write has been added to last since.
func (t *Tablet) Expire(ctx context.Context, last changelog.Segment) (removed bool, err error) {
	t.maintenanceMu.Lock()
	defer t.maintenanceMu.Unlock()
	if _, floor := t.Floor(); last.End > floor {
		return false, nil
	}
	err = t.withTurn(ctx, func() error {
		if t.log.End() == last.End {
			removed = true
			return t.copyTrailingBatches(ctx)
		}
		segments := t.log.Segments(false)
		i := slices.IndexFunc(segments, func(s changelog.Segment) bool { return s.Number == last.Number })
		removed = i >= 0 && !t.log.IsNewest(last.Number) && (segments[i].End < last.End || segments[i].End == last.End && !segments[i].Trailing)
		if t.log.IsNewest(last.Number) {
			return t.log.Roll()
		}
		return nil
	})
	if err != nil || !removed {
		return false, err
	}
	return true, t.withTurn(ctx, func() error { return t.log.Trim(last.Number) })
}

// copyTrailingBatches starts a new segment, and repeats in it the batches that start at the log's
// end. They have no record, but their sequence numbers and tombstones are in no snapshot yet (R3).
func (t *Tablet) copyTrailingBatches(ctx context.Context) error {
	var batches []changelog.Batch
	trailing := false
	err := t.log.Scan(ctx, t.log.End(), math.MaxUint64, changelog.IndexOnly, func(b *changelog.Batch) error {
		kept := changelog.Batch{Base: b.Base, Time: b.Time, Writer: b.Writer, Sequence: b.Sequence, Position: slices.Clone(b.Position), Emptied: b.Emptied}
		if !t.tombstoneExpired(b.Time) {
			for _, tombstone := range b.Tombstones {
				kept.Tombstones = append(kept.Tombstones, slices.Clone(tombstone))
			}
		}
		trailing = true
		if !kept.Blank() {
			batches = append(batches, kept)
		}
		return nil
	})
	if err == nil && (trailing || t.log.NewestStart() < t.log.End() || t.log.EndsInGarbage()) {
		err = t.log.Roll()
	}
	for i := 0; i < len(batches) && err == nil; i++ {
		err = t.log.Append(&batches[i])
	}
	if err == nil && len(batches) > 0 {
		err = t.log.Sync()
	}
	return err
}

func (t *Tablet) tombstoneExpired(deleted time.Time) bool {
	return t.config.Env.Now().Sub(deleted) >= t.config.TombstoneRetention()
}
