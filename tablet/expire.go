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
// A newest file with no record is listed only if blank is set, since Expire would mostly copy it.
func (t *Tablet) Segments(blank bool) []changelog.Segment {
	t.queue.turn <- struct{}{}
	defer func() { <-t.queue.turn }()
	segments := t.log.Segments(blank)
	for i := range segments {
		// No round has covered a batch that starts at its cut, but Expire can move those that end the log.
		if s := &segments[i]; s.Trailing && s.End != t.log.End() {
			s.End++
		}
	}
	return segments
}

// NewestFileBegan returns when the first record of the changelog's newest file was written, or the zero time.
func (t *Tablet) NewestFileBegan(ctx context.Context) (began time.Time, err error) {
	start := t.log.NewestStart()
	err = t.log.Scan(ctx, start, min(start+1, t.Visible()), changelog.IndexOnly, func(b *changelog.Batch) error {
		began = b.Time
		return nil
	})
	return began, err
}

// Roll ends the changelog's newest file, if it holds a record, so that it can expire apart from later ones.
func (t *Tablet) Roll() error {
	return t.withTurn(func() error {
		if t.log.NewestStart() == t.log.End() {
			return nil
		}
		return t.log.Roll()
	})
}

// Expire removes the changelog's files up to last, as Segments gave it, which no
// snapshot needs. It reports false if a KV, or a write since, does need them.
func (t *Tablet) Expire(ctx context.Context, last changelog.Segment) (removed bool, err error) {
	t.tending.Lock()
	defer t.tending.Unlock()
	if _, floor := t.Floor(); last.End > floor {
		return false, nil
	}
	err = t.withTurn(func() error {
		if t.log.End() == last.End {
			removed = true
			return t.carryOver(ctx)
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
	return true, t.withTurn(func() error { return t.log.Trim(last.Number) })
}

// carryOver starts a new segment, and repeats in it the batches that start at the log's end.
func (t *Tablet) carryOver(ctx context.Context) error {
	var batches []changelog.Batch
	err := t.log.Scan(ctx, t.log.End(), math.MaxUint64, changelog.IndexOnly, func(b *changelog.Batch) error {
		kept := cloneBlank(b)
		if t.expired(b.Time) {
			kept.Tombstones = nil
		}
		batches = append(batches, kept)
		return nil
	})
	if err == nil && (len(batches) > 0 || t.log.NewestStart() < t.log.End()) {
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

// cloneBlank copies a batch that has no record.
func cloneBlank(b *changelog.Batch) changelog.Batch {
	clone := changelog.Batch{Base: b.Base, Time: b.Time, Writer: b.Writer, Sequence: b.Sequence, Position: slices.Clone(b.Position), Emptied: b.Emptied}
	for _, tombstone := range b.Tombstones {
		clone.Tombstones = append(clone.Tombstones, slices.Clone(tombstone))
	}
	return clone
}

// expired reports whether a tombstone from this time no longer counts.
func (t *Tablet) expired(buried time.Time) bool {
	return t.config.Env.Now().Sub(buried) >= t.config.TombstoneRetention()
}
