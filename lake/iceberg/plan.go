package iceberg

import (
	"cmp"
	"maps"
	"slices"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/lake"
)

// maxManifestEntries bounds the cost of changing one entry.
const maxManifestEntries = 1024

// change is what a commit does to one kind of entry.
type change struct {
	added, removed []*entry
	// dropped entries leave no record, which could spell out a partition value that is being erased.
	dropped []*entry
}

// drop takes out entries, unless the change removes them already.
func (ch *change) drop(entries []*entry) {
	removed := setOf(ch.removed)
	ch.dropped = slices.DeleteFunc(entries, func(e *entry) bool { return removed[e] })
}

func (ch change) leaving() []*entry { return slices.Concat(ch.removed, ch.dropped) }

func setOf(entries []*entry) map[*entry]bool {
	set := make(map[*entry]bool, len(entries))
	for _, e := range entries {
		set[e] = true
	}
	return set
}

// planChanges checks a commit against the head's contents, and returns what it
// does to data files and to deletion vectors. New vectors have no place yet.
func planChanges(held contents, commit lake.Commit, c *codec) (data, vectors change, err error) {
	removed, err := commit.CheckFiles(func(path string) (int64, bool) {
		if found := find(held.data, path); len(found) > 0 {
			return found[0].file.Rows, true
		}
		return 0, false
	})
	if err != nil {
		return data, vectors, err
	}
	added := map[string]*entry{}
	for _, f := range commit.Added {
		if err := c.checkFile(f); err != nil {
			return data, vectors, errs.Invalidf("the commit cannot add %s: %w", f.Path, err)
		}
		f.Deletes = lake.DeletionVector{}
		added[f.Path] = &entry{file: f}
		data.added = append(data.added, added[f.Path])
		// Another engine may have removed the file once, and left its vector.
		vectors.removed = append(vectors.removed, find(held.vectors, f.Path)...)
	}
	for _, path := range commit.Removed {
		data.removed = append(data.removed, find(held.data, path)...)
		vectors.removed = append(vectors.removed, find(held.vectors, path)...)
	}
	for _, path := range slices.Sorted(maps.Keys(commit.Deletes)) {
		if removed[path] {
			continue
		}
		target := added[path]
		if target == nil {
			target = find(held.data, path)[0]
			vectors.removed = append(vectors.removed, find(held.vectors, path)...)
		}
		if mask := commit.Deletes[path]; mask != nil && !mask.IsEmpty() {
			vectors.added = append(vectors.added, &entry{file: lake.DataFile{Path: path, Bucket: target.file.Bucket, Partition: target.file.Partition}})
		}
	}
	return data, vectors, nil
}

// planManifests returns the manifests that a commit reuses, and the entries that
// it carries into new ones: the rest of each manifest that loses an entry or is
// stale, and all of each small one that is at most twice what is written anyway.
// So small manifests more than double in size from one to the next, and there
// are at most log2(maxManifestEntries) of them.
func planManifests(manifests []*manifest, ch change, stale func(*manifest) bool) (kept []*manifest, carried []*entry) {
	leaving := ch.leaving()
	removed := setOf(leaving)
	carry := func(m *manifest) {
		for _, e := range m.entries {
			if !removed[e] {
				carried = append(carried, e)
			}
		}
	}
	for _, m := range manifests {
		loses := func(e *entry) bool { return slices.Contains(m.byPath[e.file.Path], e) }
		if stale(m) || slices.ContainsFunc(leaving, loses) {
			carry(m)
		} else {
			kept = append(kept, m)
		}
	}
	slices.SortStableFunc(kept, func(a, b *manifest) int { return cmp.Compare(len(a.entries), len(b.entries)) })
	for len(kept) > 0 && len(kept[0].entries) <= min(2*(len(ch.added)+len(carried)), maxManifestEntries/2-1) {
		carry(kept[0])
		kept = kept[1:]
	}
	return kept, carried
}
