package paimon

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/internal/cache"
)

// Estimates of decoded sizes, for the cache.
const (
	recordBytes = 400
	columnBytes = 150
)

const vectorsIndex = "DELETION_VECTORS"

type manifest struct {
	listed  listedManifest
	entries []*entry
}

// contents is what a snapshot's manifests say.
type contents struct {
	manifests []*manifest
	// live has the adding entries that no other undoes, oldest first.
	live    []*entry
	indexes []storedIndex
}

func (t *table) readList(ctx context.Context, name string, size int64) ([]listedManifest, error) {
	key := t.key(manifestDir, name)
	return cache.Through(t.cache, t.cacheKey(key, ""), func() ([]listedManifest, int, error) {
		list, err := readRecords[listedManifest](ctx, t, name, size)
		if slices.ContainsFunc(list, func(m listedManifest) bool { return m.Version != manifestVersion || !isName(m.Name) }) {
			err = t.damaged(key, "a record is malformed")
		}
		return list, recordBytes * (1 + len(list)), err
	})
}

func (t *table) readManifest(ctx context.Context, listed listedManifest) (*manifest, error) {
	key := t.key(manifestDir, listed.Name)
	return cache.Through(t.cache, t.cacheKey(key, "entries"), func() (m *manifest, size int, err error) {
		records, err := readRecords[storedEntry](ctx, t, listed.Name, listed.Bytes)
		if err != nil {
			return nil, 0, err
		}
		var s *tableSchema
		var altered string
		m = &manifest{listed: listed}
		for _, stored := range records {
			if s == nil || s.ID != stored.File.SchemaID {
				if s, err = t.schemaOf(ctx, stored.File.SchemaID); err != nil {
					return nil, 0, err
				} else if altered, err = t.alterations(ctx, s); err != nil {
					return nil, 0, err
				}
			}
			e, err := t.decodeEntry(stored, s, altered != "")
			if err != nil {
				return nil, 0, t.damaged(key, err)
			}
			m.entries, size = append(m.entries, e), size+2*(recordBytes+len(stored.File.MinKey)+len(stored.File.MaxKey))+columnBytes*len(s.columns)
		}
		return m, size, nil
	})
}

// readManifests returns what it could read even if it fails.
func (t *table) readManifests(ctx context.Context, name string, size int64) (manifests []*manifest, err error) {
	list, err := t.readList(ctx, name, size)
	if err != nil {
		return nil, err
	}
	for _, listed := range list {
		m, err := t.readManifest(ctx, listed)
		if err != nil {
			return manifests, err
		}
		manifests = append(manifests, m)
	}
	return manifests, nil
}

func (t *table) readIndexes(ctx context.Context, name string) ([]storedIndex, error) {
	key := t.key(manifestDir, name)
	return cache.Through(t.cache, t.cacheKey(key, "indexes"), func() (indexes []storedIndex, size int, err error) {
		indexes, err = readRecords[storedIndex](ctx, t, name, 0)
		for _, index := range indexes {
			size += recordBytes + columnBytes*len(index.Vectors)
			if index.Version != indexVersion || index.Kind != added || !isName(index.Name) ||
				slices.ContainsFunc(index.Vectors, func(v *storedVector) bool { return v == nil || v.Rows == nil || *v.Rows < 0 }) {
				return nil, 0, t.damaged(key, "a record is malformed")
			}
		}
		return indexes, size, err
	})
}

// contentsOf takes nil for the empty table. It returns what it could read even if it fails.
func (t *table) contentsOf(ctx context.Context, s *snapshot) (c contents, err error) {
	if s == nil {
		return c, nil
	}
	if c.manifests, err = t.readManifests(ctx, s.Base, s.BaseBytes); err != nil {
		return c, err
	}
	delta, err := t.readManifests(ctx, s.Delta, s.DeltaBytes)
	c.manifests = append(c.manifests, delta...)
	if err != nil {
		return c, err
	}
	places := map[identity]int{}
	for _, m := range c.manifests {
		for _, e := range m.entries {
			at, present := places[e.identity()]
			switch {
			case e.Kind == added && present:
				return c, t.damaged(t.key(manifestDir, m.listed.Name), fmt.Sprintf("it adds %s, which the table has", e.File.Name))
			case e.Kind == added:
				places[e.identity()], c.live = len(c.live), append(c.live, e)
			case present:
				c.live[at] = nil
				delete(places, e.identity())
			}
		}
	}
	c.live = slices.DeleteFunc(c.live, func(e *entry) bool { return e == nil })
	if s.Index != "" {
		c.indexes, err = t.readIndexes(ctx, s.Index)
	}
	return c, err
}

// fileName names a data file as an index does.
type fileName struct {
	tree
	name string
}

func (e *entry) fileName() fileName { return fileName{e.tree(), e.File.Name} }

func (index storedIndex) tree() tree { return tree{string(index.Partition), index.Bucket} }

// vectors returns where each deletion vector lies. Its data file may have left the table.
func (t *table) vectors(indexes []storedIndex) map[fileName]lake.DeletionVector {
	vectors := map[fileName]lake.DeletionVector{}
	for _, index := range indexes {
		_, location := t.place(index.ExternalPath, indexDir, index.Name)
		for _, v := range index.Vectors {
			if *v.Rows > 0 {
				vectors[fileName{index.tree(), v.DataFile}] = lake.DeletionVector{Path: location, Offset: int64(v.Offset), Bytes: int64(v.Bytes), Rows: *v.Rows}
			}
		}
	}
	return vectors
}

// listing is a snapshot's data files, each beside its entry.
type listing struct {
	files   []lake.DataFile
	entries []*entry
	// objection says why Tarn cannot build on them.
	objection string
}

func (t *table) list(ctx context.Context, id ids.SnapshotID, preferOwn bool) (listing, error) {
	s, err := t.find(ctx, id, preferOwn)
	if s == nil {
		return listing{}, err
	}
	if s.User == t.user() && s.Properties[locationProperty] != t.Location() {
		if _, err := t.Head(ctx); err != nil {
			return listing{}, err
		}
	}
	return cache.Through(t.cache, t.cacheKey(t.key(manifestDir, s.Delta), s.Base+s.Index), func() (l listing, size int, err error) {
		c, err := t.contentsOf(ctx, s)
		if err != nil {
			return l, 0, err
		}
		l.entries = c.live
		vectors, seen := t.vectors(c.indexes), map[string]bool{}
		for _, e := range c.live {
			f := e.file
			f.Deletes = vectors[e.fileName()]
			switch {
			case e.key == "" || !strings.HasSuffix(e.key, ".parquet"):
				return l, 0, errs.Stoppedf("another engine added %s, and Tarn reads only Parquet files within the lake", f.Path)
			case f.Deletes.Rows > f.Rows:
				return l, 0, t.damaged(t.key(manifestDir, s.Index), fmt.Sprintf("it masks %d of the %d rows of %s", f.Deletes.Rows, f.Rows, f.Path))
			case seen[f.Path]:
				return l, 0, t.damaged(s.key, fmt.Sprintf("it has %s at two levels", f.Path))
			case f.Bucket < 0:
				l.objection = fmt.Sprintf("another engine put %s in bucket %d of %d", f.Path, e.Bucket, e.Buckets)
			case e.unmerged():
				l.objection = fmt.Sprintf("another engine wrote rows to %s, which Paimon's compaction has yet to merge", f.Path)
			}
			l.files, seen[f.Path] = append(l.files, f), true
		}
		for _, index := range c.indexes {
			if index.Type != vectorsIndex {
				l.objection = fmt.Sprintf("another engine added an index of the type %q, which Tarn cannot keep up", index.Type)
			}
		}
		// The listing keeps its entries alive when the cache has let go of their manifests.
		return l, recordBytes * (1 + 3*len(l.files)), nil
	})
}

// Files has no use for columns, since no value depends on how far its type has been widened.
func (t *table) Files(ctx context.Context, id ids.SnapshotID, _ *schema.Schema) ([]lake.DataFile, error) {
	l, err := t.list(ctx, id, true)
	if err == nil && l.objection != "" {
		return nil, errs.Stoppedf("%s", l.objection)
	}
	return l.files, err
}
