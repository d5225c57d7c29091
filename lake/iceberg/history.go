package iceberg

import (
	"cmp"
	"context"
	"maps"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	ice "github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/internal/cache"
)

const (
	gcEnabledProperty = "gc.enabled"
	// keysSignature marks a cached manifest of which only the store keys were kept.
	keysSignature     = "keys"
	stringHeaderBytes = 16
)

func (t *lakeTable) History(ctx context.Context) (lake.History, error) {
	v, err := t.load(ctx)
	if err != nil {
		return lake.History{}, err
	}
	h := lake.History{Dirs: []string{path.Join(t.dir, dataDir), path.Join(t.dir, metadataDir)}}
	if h.Head, err = t.head(v); err != nil {
		return lake.History{}, err
	}
	h.Replaced, _ = t.store.Key(v.location)
	// Java takes any other word for false. A later format may need files that we do not know of.
	enabled, isSet := v.Properties()[gcEnabledProperty]
	h.Frozen = isSet && !strings.EqualFold(enabled, "true") || v.laterFormat != 0
	finder := keyFinder{lakeTable: t, shared: map[string]string{}, manifests: map[string][]string{}}
	for _, key := range finder.add([]string{path.Join(t.dir, metadataDir, hintName)}, v.location) {
		h.Needed = append(h.Needed, key, hadoopChecksumKey(key))
	}
	if h.Superseded, err = finder.superseded(ctx, v); err != nil {
		return lake.History{}, err
	}
	statistics := map[int64][]string{}
	for s := range v.Statistics() {
		statistics[s.SnapshotID] = finder.add(statistics[s.SnapshotID], s.StatisticsPath)
	}
	for s := range v.PartitionStatistics() {
		statistics[s.SnapshotID] = finder.add(statistics[s.SnapshotID], s.StatisticsPath)
	}
	refs := v.usersRefs(t.env.Now().UnixMilli())
	for _, s := range v.oldestFirst() {
		r := lake.Retained{Snapshot: describe(&s), Refs: refs[s.SnapshotID]}
		r.Keys, r.Unreadable = finder.ofSnapshot(ctx, &s, statistics[s.SnapshotID])
		h.Snapshots = append(h.Snapshots, r)
	}
	// The manifests of expired snapshots would otherwise stay until the cache is full.
	t.cache.Forget(func(location string) bool {
		key, _ := t.store.Key(location)
		return t.holds(location) && finder.shared[key] == "" && finder.manifests[location] == nil
	})
	return h, ctx.Err()
}

// usersRefs returns, by snapshot, the names of the users' tags and branches that keep it.
func (m *metadata) usersRefs(nowMs int64) map[int64][]string {
	onMain := map[int64]bool{}
	for s := range m.ancestry(m.CurrentSnapshot()) {
		onMain[s.SnapshotID] = true
	}
	keepers, refs := map[int64][]string{}, maps.Collect(m.Refs())
	for _, name := range slices.Sorted(maps.Keys(refs)) {
		if name == table.MainBranch || isOwnTag(name) {
			continue
		}
		ref, kept := refs[name], 0
		count, age := ref.MinSnapshotsToKeep, ref.MaxSnapshotAgeMs
		for s := range m.ancestry(m.SnapshotByID(ref.SnapshotID)) {
			branchKeeps := count != nil && kept < *count || age != nil && nowMs-s.TimestampMs <= *age ||
				count == nil && age == nil && !onMain[s.SnapshotID]
			if kept > 0 && (ref.SnapshotRefType != table.BranchRef || !branchKeeps) {
				break
			}
			keepers[s.SnapshotID] = append(keepers[s.SnapshotID], name)
			kept++
		}
	}
	return keepers
}

// keyFinder finds the store keys of snapshots. It reads a manifest once, however small the cache.
type keyFinder struct {
	*lakeTable
	// shared interns the keys, which many snapshots repeat.
	shared map[string]string
	// manifests has, by location, a manifest's own key and those of its live files.
	manifests map[string][]string
}

// add appends the key of a location, unless that is outside the store. Most engines take
// a file's URL literally, but iceberg-go unescapes it, so one with escapes may have two keys.
func (f *keyFinder) add(keys []string, location string) []string {
	if path := store.WithoutScheme(location); path != location {
		if unescaped, err := url.PathUnescape(path); err == nil && unescaped != path {
			keys = f.add(keys, unescaped)
		}
	}
	key, err := f.store.Key(location)
	if err != nil {
		return keys
	}
	if _, seen := f.shared[key]; !seen {
		f.shared[key] = key
	}
	return append(keys, f.shared[key])
}

// ofSnapshot returns what it can find even if it fails.
func (f *keyFinder) ofSnapshot(ctx context.Context, s *table.Snapshot, statistics []string) ([]string, error) {
	parts := [][]string{f.add(statistics, s.ManifestList)}
	list, failure := f.readManifestList(ctx, s)
	for _, listed := range list {
		keys, err := f.ofManifest(ctx, listed)
		parts, failure = append(parts, keys), cmp.Or(failure, err)
	}
	return slices.Concat(parts...), failure
}

func (f *keyFinder) ofManifest(ctx context.Context, listed ice.ManifestFile) ([]string, error) {
	if keys, found := f.manifests[listed.FilePath()]; found {
		return keys, nil
	}
	keys, err := cache.Through(f.cache, cache.Key{Location: listed.FilePath(), Signature: keysSignature}, func() ([]string, int, error) {
		keys, known, size := f.add(nil, listed.FilePath()), len(f.shared), listedManifestBytes
		err := f.readEntries(ctx, listed, func(e ice.ManifestEntry) error {
			location := e.DataFile().FilePath()
			keys = f.add(keys, location)
			if len(f.shared) > known {
				known, size = len(f.shared), size+len(location)
			}
			return nil
		})
		// Deletion vectors share files.
		slices.Sort(keys)
		return slices.Compact(keys), size + stringHeaderBytes*cap(keys), err
	})
	if err == nil {
		f.manifests[listed.FilePath()] = keys
	}
	return keys, err
}

// superseded returns the metadata files that v's log names, and the numbered ones that have dropped out of it.
func (f *keyFinder) superseded(ctx context.Context, v *version) ([]string, error) {
	var keys []string
	for previous := range v.PreviousFiles() {
		if previous.MetadataFile != v.location {
			keys = f.add(keys, previous.MetadataFile)
		}
	}
	dir := path.Join(f.dir, metadataDir)
	entries, err := f.store.List(ctx, dir)
	if err != nil {
		return nil, err
	}
	for _, e := range entries {
		key := path.Join(dir, e.Name)
		if _, logged := f.shared[key]; !logged && 0 < versionOf(key) && versionOf(key) < versionOf(v.location) {
			keys = append(keys, key)
		}
	}
	// A log may name the files of the table that this one was registered from.
	keys = slices.DeleteFunc(keys, func(key string) bool { return path.Dir(key) != dir })
	slices.SortStableFunc(keys, func(a, b string) int { return cmp.Compare(versionOf(a), versionOf(b)) })
	return keys, nil
}

// versionOf returns the N of vN.metadata.json, or 0 for any other name.
func versionOf(location string) int {
	digits, _, _ := strings.Cut(path.Base(location), ".")
	if !strings.HasPrefix(digits, "v") || !strings.HasSuffix(location, plainSuffix) {
		return 0
	}
	number, _ := strconv.Atoi(digits[1:])
	return number
}

// KindOf goes by the names that Tarn and Iceberg's Java give to files.
func (t *lakeTable) KindOf(key string) string {
	name := strings.TrimSuffix(path.Base(key), ".crc")
	switch inMetadata := strings.HasPrefix(key, path.Join(t.dir, metadataDir)+"/"); {
	case inMetadata && strings.HasSuffix(name, ".avro"):
		return "manifest"
	case inMetadata:
		return "metadata"
	case strings.HasSuffix(name, ".puffin") || strings.Contains(name, "-deletes."):
		return "deletes"
	default:
		return "data"
	}
}
