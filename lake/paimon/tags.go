package paimon

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"

	"github.com/tarn-db/tarn/internal/base/ids"
)

// The starts of the names of tag files.
const (
	tagPrefix = "tag-"
	// A pin keeps Tarn's newest snapshot, or one that is being read, from Paimon's expiry.
	pinPrefix = tagPrefix + "tarn-pin-"
	// A restore tag is on a restored snapshot, and is named after the snapshot that brought its files back.
	// Without it they would be lost: Paimon's expiry deletes each file that an expired snapshot removed, unless an earlier tag has it.
	restoreTagPrefix = tagPrefix + "tarn-restored-by-"
)

func (t *table) pinKey(id int64) string { return t.key(tagDir, numberedName(pinPrefix, id)) }

func (t *table) restoreTagKey(restorer int64) string {
	return t.key(tagDir, numberedName(restoreTagPrefix, restorer))
}

// tagRolledBack keeps the files that Tarn still reads with a restore tag. A pin would not do, since a missing pin is what shows the rollback.
func (t *table) tagRolledBack(ctx context.Context, own *snapshot) error {
	if found, err := t.exists(ctx, t.restoreTagKey(own.ID+1)); found || err != nil {
		return err
	}
	return t.store.Put(ctx, t.restoreTagKey(own.ID+1), own.file)
}

func isTarnsTag(key string) bool {
	_, isPin := numberOf(pinPrefix, path.Base(key))
	_, isRestoreTag := numberOf(restoreTagPrefix, path.Base(key))
	return isPin || isRestoreTag
}

// tags reads every tag, Tarn's too.
func (t *table) tags(ctx context.Context) (tags []*snapshot, err error) {
	entries, err := t.store.List(ctx, t.key(tagDir))
	if err != nil {
		return nil, err
	}
	for _, e := range entries {
		if e.IsDir || !strings.HasPrefix(e.Name, tagPrefix) {
			continue
		}
		if tag, err := t.readTag(ctx, t.key(tagDir, e.Name)); err != nil {
			return nil, err
		} else if tag != nil {
			tags = append(tags, tag)
		}
	}
	return tags, nil
}

// readTag makes a damaged pin again from Tarn's copy.
func (t *table) readTag(ctx context.Context, key string) (*snapshot, error) {
	tag, err := t.readSnapshot(ctx, key)
	id, isPin := numberOf(pinPrefix, path.Base(key))
	if !isPin || !isCorrupt(err) || t.former {
		return tag, err
	}
	copied, failed := t.readSnapshot(ctx, t.copyKey(id))
	if copied == nil {
		return nil, cmp.Or(failed, err)
	}
	copied.key = key
	return copied, t.store.Put(ctx, key, copied.file)
}

// finish does what follows the commit of a snapshot of Tarn's. The copy comes last, and so says that all is done.
func (t *table) finish(ctx context.Context, own *snapshot, latest int64) error {
	if err := t.putHint(ctx, latestHint, latest); err != nil {
		return err
	}
	if err := t.store.Put(ctx, t.pinKey(own.ID), own.file); err != nil {
		return err
	}
	return t.store.Put(ctx, t.copyKey(own.ID), copyFormat.Encode(own.file))
}

// setPins leaves pins, and copies, for Tarn's newest snapshot and for those of wanted that are retained.
func (t *table) setPins(ctx context.Context, own int64, wanted []ids.SnapshotID) error {
	pinned, err := t.numbered(ctx, t.key(tagDir), pinPrefix)
	if err != nil {
		return err
	}
	copied, err := t.numbered(ctx, t.layout.OwnDir, snapshotPrefix)
	if err != nil {
		return err
	}
	for _, id := range wanted {
		if slices.Contains(pinned, int64(id)) {
			continue
		}
		s, err := t.find(ctx, id, true)
		if s != nil {
			err = t.store.Put(ctx, t.pinKey(s.ID), s.file)
		}
		if err != nil && !isCorrupt(err) {
			return err
		}
	}
	for _, id := range slices.Concat(pinned, copied) {
		if id >= own && slices.Contains(copied, id) || id == own || slices.Contains(wanted, ids.SnapshotID(id)) {
			continue
		}
		for _, key := range []string{t.copyKey(id), t.pinKey(id)} {
			if err := t.store.Delete(ctx, key); err != nil {
				return err
			}
		}
	}
	return nil
}
