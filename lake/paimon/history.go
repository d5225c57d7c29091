package paimon

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/internal/cache"
)

// mostReadsAtOnce hides an object store's latency when each snapshot is read.
const mostReadsAtOnce = 16

// series reads the snapshot files, oldest first.
func (t *table) series(ctx context.Context) ([]*snapshot, error) {
	entries, err := t.store.List(ctx, t.key(snapshotDir))
	if err != nil {
		return nil, err
	}
	series := make([]*snapshot, len(entries))
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(mostReadsAtOnce)
	for i, e := range entries {
		if _, ok := numberOf(snapshotPrefix, e.Name); !ok {
			continue
		}
		key := t.key(snapshotDir, e.Name)
		readers.Go(func() (err error) {
			// After a rollback, another snapshot may have the name.
			series[i], err = cache.Through(t.cache, t.cacheKey(key, fmt.Sprint(e.Bytes, e.Modified.UnixNano())), func() (*snapshot, int, error) {
				s, err := t.readSnapshot(ctx, key)
				return s, 4 * int(e.Bytes), err
			})
			return err
		})
	}
	if err := readers.Wait(); err != nil {
		return nil, err
	}
	series = slices.DeleteFunc(series, func(s *snapshot) bool { return s == nil })
	slices.SortFunc(series, func(a, b *snapshot) int { return cmp.Compare(a.ID, b.ID) })
	return series, nil
}

// retained returns, oldest first, all the files that hold each snapshot: Tarn's copy, the snapshot file and tags, in that order.
func (t *table) retained(ctx context.Context) (_ [][]*snapshot, err error) {
	copied, err := t.numbered(ctx, t.layout.OwnDir, snapshotPrefix)
	copies := make([]*snapshot, len(copied))
	for i := 0; i < len(copied) && err == nil; i++ {
		copies[i], err = t.readSnapshot(ctx, t.copyKey(copied[i]))
	}
	if err != nil {
		return nil, err
	}
	series, err := t.series(ctx)
	if err != nil {
		return nil, err
	}
	tags, err := t.tags(ctx)
	byID := map[int64][]*snapshot{}
	for _, s := range slices.Concat(copies, series, tags) {
		if s != nil {
			byID[s.ID] = append(byID[s.ID], s)
		}
	}
	return slices.SortedFunc(maps.Values(byID), func(a, b []*snapshot) int { return cmp.Compare(a[0].ID, b[0].ID) }), err
}

func (t *table) Snapshots(ctx context.Context) (snapshots []lake.Snapshot, err error) {
	if _, err := t.Head(ctx); err != nil {
		return nil, err
	}
	retained, err := t.retained(ctx)
	for _, holders := range retained {
		snapshots = append(snapshots, t.describe(holders[0]))
	}
	return snapshots, err
}

func (t *table) Timeline(ctx context.Context) (timeline []lake.Snapshot, err error) {
	if _, err := t.Head(ctx); err != nil {
		return nil, err
	}
	series, err := t.series(ctx)
	for i, s := range series {
		if i > 0 && series[i-1].ID != s.ID-1 {
			timeline = nil
		}
		timeline = append(timeline, t.describe(s))
	}
	return timeline, err
}

func (t *table) History(ctx context.Context) (h lake.History, err error) {
	s, err := t.reload(ctx)
	if err == nil {
		err = t.checkPlace(s)
	}
	if err != nil {
		return h, err
	}
	h = lake.History{Head: s.head, Dirs: []string{t.dir, t.layout.OwnDir}, Frozen: s.checkWritable() != nil}
	if err := t.findOthers(ctx, &h); err != nil {
		return h, err
	}
	retained, err := t.retained(ctx)
	if err != nil {
		return h, err
	}
	keepers, err := t.keepers(ctx, retained)
	if err != nil {
		return h, err
	}
	inUse := map[string]bool{}
	for _, holders := range retained {
		r := lake.Retained{Snapshot: t.describe(holders[0]), Refs: keepers[holders[0].ID]}
		for i, holder := range holders {
			r.Keys = append(r.Keys, holder.key)
			if !slices.ContainsFunc(holders[:i], func(s *snapshot) bool { return s.Delta == holder.Delta }) {
				var err error
				r.Keys, err = t.appendKeys(ctx, r.Keys, holder)
				r.Unreadable = cmp.Or(r.Unreadable, err)
			}
			// A tag keeps no changelog, here as in Paimon's own expiry.
			if holder.key == t.snapshotKey(holder.ID) {
				var err error
				r.Keys, err = t.appendChangelogKeys(ctx, r.Keys, holder)
				r.Unreadable = cmp.Or(r.Unreadable, err)
			}
		}
		for _, key := range r.Keys {
			inUse[key] = true
		}
		h.Snapshots = append(h.Snapshots, r)
	}
	// The manifests of expired snapshots would otherwise stay until the cache is full.
	t.cache.Forget(func(location string) bool {
		key, err := t.store.Key(location)
		return err == nil && strings.HasPrefix(key, t.dir+"/") && path.Dir(key) != t.key(schemaDir) && !inUse[key]
	})
	return h, ctx.Err()
}

// findOthers keeps all in the table's folder that no snapshot accounts for, such as schemas.
func (t *table) findOthers(ctx context.Context, h *lake.History) error {
	h.Needed = []string{t.key(snapshotDir, latestHint), t.key(snapshotDir, earliestHint)}
	entries, err := t.store.List(ctx, t.dir)
	for i := 0; i < len(entries) && err == nil; i++ {
		name := entries[i].Name
		if !entries[i].IsDir {
			h.Needed = append(h.Needed, t.key(name))
		} else if !holdsData(name) && !slices.Contains([]string{snapshotDir, manifestDir, indexDir, statisticsDir, tagDir}, name) {
			err = t.store.Walk(ctx, t.key(name), func(key string, e store.Entry) error {
				if !e.Unfinished {
					// Branches and long-lived changelogs name files in snapshots of their own.
					h.Needed, h.Frozen = append(h.Needed, key), h.Frozen || name == "branch" || name == "changelog"
				}
				return nil
			})
		}
	}
	return err
}

// keepers returns, by snapshot, the users' tags and streaming readers that keep it.
func (t *table) keepers(ctx context.Context, retained [][]*snapshot) (map[int64][]string, error) {
	const consumerDir, consumerPrefix = "consumer", "consumer-"
	keepers := map[int64][]string{}
	for _, s := range slices.Concat(retained...) {
		if path.Dir(s.key) == t.key(tagDir) && !isTarnsTag(s.key) {
			keepers[s.ID] = append(keepers[s.ID], strings.TrimPrefix(path.Base(s.key), tagPrefix))
		}
	}
	consumers, err := t.store.List(ctx, t.key(consumerDir))
	if err != nil {
		return nil, err
	}
	for _, e := range consumers {
		if e.IsDir || !strings.HasPrefix(e.Name, consumerPrefix) {
			continue
		}
		data, err := t.read(ctx, t.key(consumerDir, e.Name))
		if err != nil {
			return nil, err
		}
		var consumer struct {
			Next int64 `json:"nextSnapshot"`
		}
		_ = json.Unmarshal(data, &consumer) // One that is being rewritten keeps everything.
		for _, holders := range retained {
			if id := holders[0].ID; id >= consumer.Next {
				keepers[id] = append(keepers[id], e.Name)
			}
		}
	}
	return keepers, nil
}

// appendKeys appends what it can find of the objects that a read of a snapshot needs, even if it fails.
func (t *table) appendKeys(ctx context.Context, keys []string, s *snapshot) ([]string, error) {
	c, err := t.contentsOf(ctx, s)
	for _, name := range []string{s.Base, s.Delta, s.Index} {
		if name != "" {
			keys = append(keys, t.key(manifestDir, name))
		}
	}
	if s.Statistics != "" {
		keys = append(keys, t.key(statisticsDir, s.Statistics))
	}
	for _, m := range c.manifests {
		keys = append(keys, t.key(manifestDir, m.listed.Name))
	}
	for _, e := range c.live {
		keys = e.appendKeys(keys)
	}
	for _, index := range c.indexes {
		key, _ := t.place(index.ExternalPath, indexDir, index.Name)
		keys = append(keys, key)
	}
	return keys, err
}
