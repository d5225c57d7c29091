package iceberg

import (
	"slices"
	"strings"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"
	ice "github.com/apache/iceberg-go"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/lake"
)

// locations returns those of every kind of file that a masking commit writes.
func (f *fixture) locations() []string {
	file := f.write(record{int64(1)}, record{int64(2)})
	f.commit(lake.Commit{Added: []lake.DataFile{file}, Deletes: masks{file.Path: roaring.BitmapOf(0)}})
	v, files := f.stored(), f.files()
	at := slices.IndexFunc(files, func(listed lake.DataFile) bool { return listed.Path == file.Path })
	manifests := f.manifests()
	return []string{f.Location(), v.Location(), v.location, v.CurrentSnapshot().ManifestList, manifests[len(manifests)-1].FilePath(), files[at].Deletes.Path}
}

func wantPrefix(t *testing.T, prefix string, locations []string) {
	t.Helper()
	for _, location := range locations {
		if !strings.HasPrefix(location, prefix) {
			t.Errorf("%s does not start with %s", location, prefix)
		}
	}
}

func TestLocationsOfANewTable(t *testing.T) {
	t.Parallel()
	for root, prefix := range map[string]string{"/a b/100%/%20": "file:///a b/100%/%20/db/t", "/a#b": "/a#b/db/t"} {
		f := newFixtureOn(t, vfs.NewMem(), root, testLayout(1), "id long")
		wantPrefix(t, prefix, f.locations())
		wantPrefix(t, prefix, f.reopen().locations())
	}
}

func TestAnOldTableKeepsBarePathsUntilItIsGivenAScheme(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(1), "id long")
	f.rewrite(map[string]any{"location": "/lake/db/t"})
	wantPrefix(t, "/lake/db/t", f.locations())
	check(f.AddScheme(ctx, lake.Unguarded))
	once := f.now().MetadataLocation
	check(f.AddScheme(ctx, lake.Unguarded))
	equal(t, "the metadata after a second call", f.now().MetadataLocation, once)
	wantPrefix(t, "file:///lake/db/t", f.locations())
	equal(t, "rows", f.scan(), "[[2] [2]]")
}

func TestACopyIsNotTakenForTheOriginalByItsEscapes(t *testing.T) {
	t.Parallel()
	disk := vfs.NewMem()
	f := newFixtureOn(t, disk, "/a%20b", testLayout(1), "id long")
	must(vfs.Clone(disk, disk, "/a%20b", "/a b"))
	_, err := f.on(store.NewFolder(disk, "/a b", f.env)).Head(ctx)
	expect.Error(t, err, errs.ErrCorrupt, "copied or moved from /a%20b/db/t")
}

func TestHistoryKeepsAFileUnderEverySpelling(t *testing.T) {
	t.Parallel()
	f := newFixtureOn(t, vfs.NewMem(), "/my lake", testLayout(1), "id long")
	f.add()
	for _, root := range []string{"/my lake", "file:/my lake", "file:///my lake", "file://localhost/my lake", "file:///my%20lake"} {
		key := f.NewDataKey(f.columns, 0, nil)
		f.commitForeign("main", 0, must(ice.NewDataFileBuilder(*ice.UnpartitionedSpec, ice.EntryContentData, root+"/"+key, ice.ParquetFile, nil, nil, nil, 1, 100)).Build())
		snapshots := f.history().Snapshots
		equal(t, "a file under "+root+" is kept", slices.Contains(snapshots[len(snapshots)-1].Keys, key), true)
	}
}
