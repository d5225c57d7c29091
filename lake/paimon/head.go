package paimon

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
)

// state is a table at one moment. It is not changed once shared.
type state struct {
	schema *tableSchema
	// latest is the snapshot that other engines read, and own is Tarn's newest. Either may be nil.
	latest, own *snapshot
	head        lake.Head
}

func isCorrupt(err error) bool { return errors.Is(err, errs.ErrCorrupt) }

// Head comes before every write, so it costs three small reads if nothing has changed.
func (t *table) Head(ctx context.Context) (lake.Head, error) {
	s, err := t.load(ctx)
	if err != nil {
		return lake.Head{}, err
	}
	return s.head, t.checkPlace(s)
}

func (t *table) load(ctx context.Context) (*state, error) {
	if s := t.seen.Load(); s != nil && s.latest != nil {
		if current, err := t.isCurrent(ctx, s); current || err != nil {
			return s, err
		}
	}
	return t.reload(ctx)
}

// isCurrent reports whether s is still the table's state. It looks for the next snapshot, and then for s's own:
// expiry deletes the oldest first, so if s's is still there, the next was not made and deleted.
func (t *table) isCurrent(ctx context.Context, s *state) (bool, error) {
	for _, key := range []string{t.snapshotKey(s.latest.ID + 1), t.schemaKey(s.schema.ID + 1)} {
		if found, err := t.exists(ctx, key); found || err != nil {
			return false, err
		}
	}
	file, err := t.store.Get(ctx, s.latest.key)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return bytes.Equal(file, s.latest.file), err
}

func (t *table) reload(ctx context.Context) (s *state, err error) {
	t.changing.Lock()
	defer t.changing.Unlock()
	t.seen.Store(nil)
	s = &state{}
	// Copies are read before snapshots, so that one from a later commit is not taken for a rollback.
	copied, err := t.newestCopy(ctx)
	if err != nil {
		return nil, err
	}
	retained, err := t.numbered(ctx, t.key(snapshotDir), snapshotPrefix)
	if err != nil {
		return nil, err
	}
	if s.schema, err = t.newestSchema(ctx); err != nil {
		return nil, err
	} else if err := t.checkOwn(s.schema); err != nil {
		return nil, err
	}
	if err := t.findNewest(ctx, s, retained, copied); err != nil {
		return nil, err
	}
	if err := t.makeDurable(ctx, s, copied); err != nil {
		return nil, err
	}
	if s.head, err = t.headOf(ctx, s); err != nil {
		return nil, err
	}
	if s.head.RolledBack && !t.former {
		if err := t.tagRolledBack(ctx, s.own); err != nil {
			return nil, err
		}
	}
	t.seen.Store(s)
	return s, nil
}

func (t *table) newestCopy(ctx context.Context) (*snapshot, error) {
	copied, err := t.numbered(ctx, t.layout.OwnDir, snapshotPrefix)
	if err != nil {
		return nil, err
	}
	for _, id := range slices.Backward(copied) {
		if s, err := t.readSnapshot(ctx, t.copyKey(id)); s != nil || err != nil {
			return s, err
		}
	}
	return nil, nil
}

// findNewest sets latest and own. Tarn may have committed since its newest copy, or lost that.
func (t *table) findNewest(ctx context.Context, s *state, retained []int64, copied *snapshot) error {
	s.own = copied
	for _, id := range slices.Backward(retained) {
		if s.latest != nil && id <= s.own.id() {
			return nil
		}
		found, err := t.readSnapshot(ctx, t.snapshotKey(id))
		if err != nil {
			return err
		} else if s.latest == nil {
			s.latest = found
		}
		if found != nil && found.User == t.user() && id > s.own.id() {
			s.own = found
			return nil
		}
	}
	pinned, err := t.numbered(ctx, t.key(tagDir), pinPrefix)
	for i := len(pinned) - 1; i >= 0 && pinned[i] > s.own.id() && err == nil; i-- {
		var tag *snapshot
		if tag, err = t.readSnapshot(ctx, t.pinKey(pinned[i])); tag != nil && tag.User == t.user() {
			s.own = tag
		}
	}
	return err
}

// makeDurable makes s durable, and finishes a commit that was interrupted.
func (t *table) makeDurable(ctx context.Context, s *state, copied *snapshot) error {
	for _, dir := range []string{schemaDir, snapshotDir} {
		if err := t.store.Settle(ctx, t.key(dir)); err != nil {
			return err
		}
	}
	if s.own == copied || t.former {
		return nil
	}
	return t.finish(ctx, s.own, s.latest.id())
}

func (t *table) headOf(ctx context.Context, s *state) (head lake.Head, err error) {
	head = lake.Head{
		Current: t.describe(s.latest), Tarn: t.describe(s.own), SchemaID: s.schema.columnsID, LastFieldID: s.schema.HighestFieldID,
		Outdated: !s.schema.hasReaderOptions(), MetadataLocation: t.store.Location(t.schemaKey(s.schema.ID)),
	}
	if s.latest != nil {
		head.MetadataLocation = t.store.Location(s.latest.key)
	}
	if head.Altered, err = t.alterations(ctx, s.schema); err != nil {
		return head, err
	} else if err := s.checkWritable(); err != nil {
		head.Altered = err.Error()
	}
	pinned, err := t.numbered(ctx, t.key(tagDir), pinPrefix)
	if err != nil {
		return head, err
	}
	for _, id := range pinned {
		if id != s.own.id() {
			head.Pins = append(head.Pins, ids.SnapshotID(id))
		}
	}
	head.RolledBack, err = t.rolledBack(ctx, s, slices.Contains(pinned, s.own.id()))
	head.RestoreExpires = head.RolledBack && s.latest != nil && s.latest.User != t.user()
	return head, err
}

// rolledBack reports whether another engine has rolled the table back past Tarn's snapshot.
// A rollback deletes the later snapshots and their tags, and frees their ids.
func (t *table) rolledBack(ctx context.Context, s *state, pinned bool) (bool, error) {
	if s.own.id() > s.latest.id() {
		return true, nil
	} else if s.own == nil {
		return false, nil
	}
	inPlace, err := t.readSnapshot(ctx, t.snapshotKey(s.own.ID))
	switch {
	case err != nil || inPlace == nil:
		return !pinned, err
	case bytes.Equal(inPlace.file, s.own.file):
		return false, nil
	case inPlace.UUID == s.own.UUID || inPlace.Base == s.own.Base:
		return false, t.damaged(inPlace.key, fmt.Sprint("it differs from its copy in ", t.store.Location(s.own.key)))
	}
	return true, nil
}

func (s *state) checkWritable() error {
	if s.schema.Version > schemaVersion || s.latest != nil && s.latest.Version > snapshotVersion {
		return errs.Stoppedf("another engine wrote a later version of Paimon's format than %d, which is the one that Tarn writes", snapshotVersion)
	}
	return nil
}

func (t *table) checkPlace(s *state) error {
	if s.own != nil && s.own.Properties[locationProperty] != t.Location() {
		return &lake.MovedError{From: s.own.Properties[locationProperty], To: t.Location()}
	}
	return nil
}

func (t *table) Former(ctx context.Context) (lake.Table, func(string) string, error) {
	s, err := t.load(ctx)
	if err != nil {
		return nil, nil, err
	}
	moved, isMoved := errors.AsType[*lake.MovedError](t.checkPlace(s))
	if !isMoved {
		return nil, nil, errs.Invalidf("the table at %s has not been moved", t.Location())
	}
	view := formerStore{t.store, t.dir, moved.From}
	former := &table{format: New(view, t.env).(*format), layout: t.layout, dir: t.dir, former: true}
	return former, func(path string) string {
		key, _ := view.Key(path) // former lists no other paths.
		return t.store.Location(key)
	}, nil
}

// formerStore gives the objects under dir the locations that they had.
type formerStore struct {
	store.Store
	dir, from string
}

func (s formerStore) Location(key string) string {
	if rest, inside := strings.CutPrefix(key, s.dir); inside {
		return s.from + rest
	}
	return s.Store.Location(key)
}

func (s formerStore) Key(location string) (string, error) {
	if rest, inside := strings.CutPrefix(location, s.from+"/"); inside && fs.ValidPath(rest) {
		return s.dir + "/" + rest, nil
	}
	return s.Store.Key(location)
}
