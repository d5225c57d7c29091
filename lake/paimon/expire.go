package paimon

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
)

// Expire removes the snapshot files up to the last that expires, since Paimon
// allows no gap. The snapshots among them that are retained live on as their tags.
func (t *table) Expire(ctx context.Context, guard lake.Guard, expiry lake.Expiry) error {
	base, err := t.reload(ctx)
	if err == nil {
		err = t.checkBase(base, expiry.Base)
	}
	if err != nil {
		return err
	}
	retained, err := t.retained(ctx)
	if err != nil {
		return err
	}
	keepers, err := t.keepers(ctx, retained)
	if err != nil {
		return err
	}
	gone, earliest := map[int64]bool{}, int64(0)
	for _, id := range expiry.Snapshots {
		if id == base.head.Current.ID || id == base.head.Tarn.ID || slices.Contains(expiry.Pins, id) {
			return errs.Invalidf("snapshot %d cannot expire, since it is current or pinned", id)
		} else if names := keepers[int64(id)]; names != nil {
			return fmt.Errorf("%w: %s now keeps snapshot %d", lake.ErrConflict, names[0], id)
		}
		gone[int64(id)], earliest = true, max(earliest, int64(id)+1)
	}
	var restoreTags []string
	for _, s := range slices.Concat(retained...) {
		// Without its restore tag, the snapshots that were left behind must not be there for Paimon to expire.
		if restorer, isRestoreTag := numberOf(restoreTagPrefix, path.Base(s.key)); isRestoreTag && gone[s.ID] {
			restoreTags, earliest = append(restoreTags, s.key), max(earliest, restorer)
		}
	}
	t.changing.Lock()
	defer t.changing.Unlock()
	t.seen.Store(nil)
	if err := t.fence(ctx, guard, base); err != nil {
		return err
	}
	if err := t.setPins(ctx, base.own.id(), expiry.Pins); err != nil {
		return err
	}
	return t.drop(ctx, min(earliest, base.latest.id()), restoreTags)
}

// fence takes the next snapshot's id, if a commit has written its manifests for that one and may yet land.
func (t *table) fence(ctx context.Context, guard lake.Guard, base *state) error {
	manifests, err := t.store.List(ctx, t.key(manifestDir))
	next := max(base.latest.id(), base.own.id()) + 1
	if err != nil || !slices.ContainsFunc(manifests, func(e store.Entry) bool { return strings.HasPrefix(e.Name, namePrefix(listFile, next)) }) {
		return err
	}
	now, err := t.contentsOf(ctx, base.latest)
	if err != nil {
		return err
	}
	return t.fill(ctx, guard, base, now, next)
}

// dropAllBefore forgets the snapshots before one, and Tarn's tags of them. Users' tags go on working, since paths are relative.
func (t *table) dropAllBefore(ctx context.Context, id int64) error {
	tags, err := t.tags(ctx)
	if err != nil {
		return err
	}
	var keys []string
	for _, tag := range tags {
		if tag.ID < id && isTarnsTag(tag.key) {
			keys = append(keys, tag.key)
		}
	}
	return t.drop(ctx, id, keys)
}

// drop durably removes the snapshot files below earliest, oldest first, and then some tags.
func (t *table) drop(ctx context.Context, earliest int64, tags []string) error {
	series, err := t.numbered(ctx, t.key(snapshotDir), snapshotPrefix)
	if err == nil && len(series) > 0 && series[0] < earliest {
		err = t.putHint(ctx, earliestHint, earliest)
	}
	for i := 0; err == nil && i < len(series) && series[i] < earliest; i++ {
		err = t.store.Delete(ctx, t.snapshotKey(series[i]))
	}
	if err == nil {
		err = t.store.Settle(ctx, t.key(snapshotDir))
	}
	for i := 0; err == nil && i < len(tags); i++ {
		err = t.store.Delete(ctx, tags[i])
	}
	if err != nil {
		return err
	}
	if err := t.store.Settle(ctx, t.key(tagDir)); err != nil {
		return err
	}
	return t.store.Settle(ctx, t.layout.OwnDir)
}
