package paimon

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/tarn-db/tarn/lake"
)

// The kinds of commit. Paimon calls a write an overwrite if it removes a file or has a deletion vector.
const (
	appendKind    = "APPEND"
	compactKind   = "COMPACT"
	overwriteKind = "OVERWRITE"
)

// fillerUser commits the snapshots that change nothing, and only take an id.
const fillerUser = "tarn-filler"

// pendingCommit is a commit on its way into the table.
type pendingCommit struct {
	producer
	lake.Commit
	guard lake.Guard
	base  *state
	// now is what other engines read, and from is what the commit changes. They differ only if it restores.
	now, from contents
	restored  *snapshot
	// covered is the schema file that hides the commit's columns until it is made, or nil.
	covered *tableSchema
}

// Commit on a base that another engine altered restores Tarn's schema.
func (t *table) Commit(ctx context.Context, guard lake.Guard, commit lake.Commit) (lake.Snapshot, error) {
	base, err := t.load(ctx)
	if err == nil && !commit.Relocate {
		err = t.checkBase(base, commit.Base)
	}
	if err != nil {
		return lake.Snapshot{}, err
	}
	// Tarn's ids only grow, even where a rollback has freed some.
	c := &pendingCommit{producer: producer{table: t, id: max(base.latest.id(), base.own.id()) + 1}, Commit: commit, guard: guard, base: base}
	s, err := c.write(ctx)
	if err != nil {
		c.discard(ctx)
		return lake.Snapshot{}, err
	}
	t.changing.Lock()
	defer t.changing.Unlock()
	t.seen.Store(nil)
	if err = t.publish(ctx, guard, s, base.latest); errors.Is(err, lake.ErrConflict) {
		c.discard(ctx)
	}
	if err == nil {
		err = t.finish(ctx, s, s.ID)
	}
	// The snapshot is stored, so losing the id to another engine's schema is no conflict. The next commit meets that schema.
	if err == nil {
		if err = c.uncover(ctx); errors.Is(err, lake.ErrConflict) {
			err = nil
		}
	}
	if err == nil && commit.Relocate {
		commit.Pins, err = nil, t.dropAllBefore(ctx, s.ID)
	}
	if err == nil {
		err = t.setPins(ctx, s.ID, commit.Pins)
	}
	return t.describe(s), err
}

// checkBase fails with lake.ErrConflict unless s is, in all that matters, the head that was seen.
func (t *table) checkBase(s *state, seen lake.Head) error {
	switch head := s.head; {
	case head.Current.ID != seen.Current.ID || !head.Current.Time.Equal(seen.Current.Time):
		return fmt.Errorf("%w: its current snapshot is %d, not %d", lake.ErrConflict, head.Current.ID, seen.Current.ID)
	case head.Tarn.ID != seen.Tarn.ID:
		return fmt.Errorf("%w: Tarn's newest snapshot is %d, not %d", lake.ErrConflict, head.Tarn.ID, seen.Tarn.ID)
	case head.SchemaID != seen.SchemaID || head.Altered != seen.Altered:
		return fmt.Errorf("%w: it was altered", lake.ErrConflict)
	}
	return errors.Join(t.checkPlace(s), s.checkWritable())
}

// write stores all but the snapshot file.
func (c *pendingCommit) write(ctx context.Context) (s *snapshot, err error) {
	if err := c.readContents(ctx); err != nil {
		return nil, err
	}
	next, err := c.survivors()
	if err != nil {
		return nil, err
	}
	if c.schema, c.covered, err = c.installSchemas(ctx, c.guard, c.base, c.Commit); err != nil {
		return nil, err
	}
	if next, err = c.addFiles(ctx, next); err != nil {
		return nil, err
	}
	c.renewMasked(next)
	leaving, arriving := without(c.now.live, next), without(next, c.now.live)
	if s, err = c.writeLists(ctx, c.now, leaving, arriving); err != nil {
		return nil, err
	}
	if err := c.writeChangelog(ctx, s, c.Changelog); err != nil {
		return nil, err
	}
	indexes, err := c.writeIndexes(ctx, next, c.from.indexes, c.Deletes)
	if err == nil && len(indexes) > 0 {
		s.Index, _, err = writeRecords(ctx, &c.producer, indexManifestFile, indexes)
	}
	if err != nil {
		return nil, err
	}
	s.User, s.Kind, s.Properties = c.user(), appendKind, map[string]string{locationProperty: c.Location()}
	maps.Copy(s.Properties, c.Properties)
	if c.Replace {
		s.Kind = compactKind
	} else if len(leaving)+len(c.Deletes) > 0 || c.Restore != nil {
		s.Kind = overwriteKind
	}
	return s, c.prepareHistory(ctx)
}

func (c *pendingCommit) readContents(ctx context.Context) (err error) {
	c.now, err = c.contentsOf(ctx, c.base.latest)
	if c.Restore == nil && !c.Relocate {
		c.from = c.now
		return err
	} else if err != nil && !isCorrupt(err) {
		return err
	} else if err != nil || c.Relocate {
		c.now = contents{}
	}
	if c.Relocate {
		return nil
	}
	if c.restored, err = c.find(ctx, *c.Restore, true); err == nil {
		c.from, err = c.contentsOf(ctx, c.restored)
	}
	return err
}

// survivors checks the commit, and returns the files that it does not remove.
func (c *pendingCommit) survivors() ([]*entry, error) {
	rows := make(map[string]int64, len(c.from.live))
	for _, e := range c.from.live {
		rows[e.file.Path] = e.file.Rows
	}
	removed, err := c.CheckFiles(func(path string) (int64, bool) {
		count, found := rows[path]
		return count, found
	})
	return slices.DeleteFunc(slices.Clone(c.from.live), func(e *entry) bool { return removed[e.file.Path] }), err
}

func (c *pendingCommit) addFiles(ctx context.Context, files []*entry) ([]*entry, error) {
	trees := map[tree][]*entry{}
	for _, e := range files {
		trees[e.tree()] = append(trees[e.tree()], e)
	}
	for _, f := range c.Added {
		e, err := c.newEntry(ctx, f, c.schema, c.Replace)
		if err != nil {
			return nil, err
		}
		e.File.Level = levelFor(e, trees[e.tree()])
		files, trees[e.tree()] = append(files, e), append(trees[e.tree()], e)
	}
	return files, nil
}

// without returns the entries of all that others does not have.
func without(all, others []*entry) []*entry {
	have := make(map[identity]bool, len(others))
	for _, e := range others {
		have[e.identity()] = true
	}
	return slices.DeleteFunc(slices.Clone(all), func(e *entry) bool { return have[e.identity()] })
}

// prepareHistory tags the files that the commit brings back, and fills the gap that a
// rollback left below its id: Paimon's readers take the ids to be consecutive.
func (c *pendingCommit) prepareHistory(ctx context.Context) error {
	latest := c.base.latest
	if c.restored != nil && latest != nil && latest.Base != c.restored.Base {
		if err := c.store.Put(ctx, c.restoreTagKey(c.id), c.restored.file); err != nil {
			return err
		}
	}
	// A restore tag holds only against later ids, and after a rollback another engine's commits may have earlier ones.
	// So those snapshots are dropped, since Paimon never deletes what its oldest snapshot removed.
	if c.restored != nil && c.base.head.RestoreExpires {
		if err := c.drop(ctx, latest.ID, nil); err != nil {
			return err
		}
	}
	if latest == nil || latest.ID+1 == c.id {
		return nil
	}
	return c.fill(ctx, c.guard, c.base, c.now, c.id-1)
}

// fill commits snapshots that change nothing, up to the id last.
func (t *table) fill(ctx context.Context, guard lake.Guard, base *state, now contents, last int64) error {
	previous := base.latest
	p := &producer{table: t, schema: base.schema, id: previous.id() + 1}
	filler, err := p.writeLists(ctx, now, nil, nil)
	if err != nil {
		return err
	}
	filler.User, filler.Kind = fillerUser, compactKind
	if len(now.indexes) > 0 {
		filler.Index = previous.Index
	}
	for id := p.id; id <= last; id++ {
		next := *filler
		next.ID = id
		if err := t.publish(ctx, guard, &next, previous); err != nil {
			return err
		}
		previous = &next
	}
	return t.putHint(ctx, latestHint, last)
}
