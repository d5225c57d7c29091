package iceberg

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/lake"
)

const hintKey = "db/t/metadata/" + hintName

func (f *fixture) read(key string) []byte { return must(f.store.Get(ctx, key)) }

// distrust lets the time pass for which a catalog relies on what it has seen.
func (f *fixture) distrust() {
	c := f.catalog.versionKeeper.(*folderCatalog)
	c.checked = c.checked.Add(-headTTL)
}

func TestCreate(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(2), "id long, m map<string, list<int>>")
	equal(t, "new head", f.now(), lake.Head{LastFieldID: 5, FormatVersion: 3, MetadataLocation: "file:///lake/db/t/metadata/v1.metadata.json"})
	equal(t, "new table", []any{f.Location(), f.scan(), f.stored().CurrentSchema().IdentifierFieldIDs}, "[file:///lake/db/t [] [1]]")
	s := f.add()
	check(f.Create(ctx, lake.Unguarded, f.layout, f.columns))
	equal(t, "head after creating again", f.now().Current.ID, s.ID)

	other := f.layout
	other.UUID = f.env.UUID().String()
	expect.Error(t, f.Create(ctx, lake.Unguarded, other, f.columns), errs.ErrExists, "/lake/db/t")
	_, err := f.Open(other).Head(ctx)
	expect.Error(t, err, errs.ErrCorrupt, "belongs to another table")
	other.Name = "absent"
	_, err = f.Open(other).Head(ctx)
	expect.Error(t, err, errs.ErrCorrupt, "/lake/db/absent")
}

func TestHeadRefusesACopiedFolder(t *testing.T) {
	t.Parallel()
	f := newFixtureInFolder(t, testLayout(1), "id long")
	s, root := f.add(), t.TempDir()
	check(os.CopyFS(root, os.DirFS(f.store.Location(""))))
	copied := f.on(store.NewFolder(vfs.Default, root, f.env))
	_, err := copied.Head(ctx)
	expect.Error(t, err, errs.ErrCorrupt, "copied or moved from "+f.store.Location(f.dir))
	_, err = copied.Files(ctx, s.ID, f.columns)
	expect.Error(t, err, errs.ErrCorrupt, "copied or moved")
}

func TestHeadNoticesATableMadeAgain(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(1), "id long")
	before := f.stored()
	if f.stored() != before {
		t.Fatal("unchanged metadata was parsed again")
	}
	check(f.store.Delete(ctx, f.keyOf(before.location)))
	other := f.layout
	other.UUID = f.env.UUID().String()
	check(f.Create(ctx, lake.Unguarded, other, f.columns))
	f.distrust()
	_, err := f.Head(ctx)
	expect.Error(t, err, errs.ErrCorrupt, "belongs to another table")
}

func TestHeadRepairsTheHint(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(1), "id long")
	for range 11 {
		f.add()
	}
	want := f.now()
	check(f.store.Delete(ctx, f.catalog.key(1, plainSuffix)))
	check(f.store.Put(ctx, "db/t/metadata/v99.notes", nil))
	const checksumKey = "db/t/metadata/." + hintName + ".crc"
	for _, hint := range []string{"missing", "", "1", "3", "12\n", "13", "-4", "\x00\xff", "99999999999999999999"} {
		for _, reader := range []*fixture{f, f.reopen()} {
			check(errors.Join(f.store.Put(ctx, hintKey, []byte(hint)), f.store.Put(ctx, checksumKey, nil)))
			if hint == "missing" {
				check(f.store.Delete(ctx, hintKey))
			}
			reader.distrust()
			equal(t, "head after the hint "+hint, reader.now(), want)
			equal(t, "hint", string(f.read(hintKey)), 12)
			_, err := f.store.Open(ctx, checksumKey)
			expect.Error(t, err, fs.ErrNotExist, "")
		}
	}
}

func TestUnchangedHeadOnlyProbesForItsFileAndTheNext(t *testing.T) {
	t.Parallel()
	var ops []string
	now := time.Now()
	f := newFixtureOn(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		ops = append(ops, path.Base(op.Path))
		return nil
	})), "/lake", testLayout(1), "id long")
	f.catalog.versionKeeper.(*folderCatalog).now = func() time.Time { return now }
	f.add()
	ops = nil
	f.now()
	equal(t, "files touched", slices.Compact(ops), "[v3.metadata.json v3.gz.metadata.json v2.metadata.json]")
	s := f.reopen().add()
	equal(t, "head after another's commit", f.now().Current.ID, s.ID)
}

// Once old metadata is deleted, a writer that slept since version 1 can make version 2 again.
func TestALowerVersionIsNeverAccepted(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(1), "id long")
	slow := f.reopen()
	first := slow.stored()
	for range 4 {
		f.add()
	}
	want, second := f.now(), f.read(f.catalog.key(2, plainSuffix))
	for number := 1; number <= 4; number++ {
		check(f.store.Delete(ctx, f.catalog.key(number, plainSuffix)))
	}
	expect.Error(t, slow.catalog.swap(ctx, lake.Unguarded, first, first.metadata), lake.ErrConflict, "")
	equal(t, "the slow writer's head", slow.now(), want)

	for _, reader := range []*fixture{f, f.reopen()} {
		check(errors.Join(f.store.Put(ctx, f.catalog.key(2, plainSuffix), second), f.catalog.putHint(ctx, "2")))
		reader.distrust()
		equal(t, "head", reader.now(), want)
		equal(t, "hint", string(f.read(hintKey)), 5)
	}
	check(f.store.Delete(ctx, f.catalog.key(5, plainSuffix)))
	f.distrust()
	_, err := f.Head(ctx)
	expect.Error(t, err, errs.ErrCorrupt, "v5.metadata.json is gone")
}

func TestCommitFollowsCompressedMetadata(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(1), "id long")
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	must(w.Write(f.read(f.catalog.key(1, plainSuffix))))
	check(errors.Join(w.Close(), f.store.Put(ctx, f.catalog.key(2, gzippedSuffix), zipped.Bytes())))
	f.add()
	equal(t, "version", f.stored().number, 3)
}

func TestDamagedFilesAreNamed(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(2), "id long")
	s := f.add(f.phantoms(3)...)
	for _, location := range []string{f.now().MetadataLocation, f.stored().CurrentSnapshot().ManifestList, f.manifests()[0].FilePath()} {
		key := f.keyOf(location)
		whole := f.read(key)
		lengths := []int{0, 3, len(whole) / 2, len(whole) - 1}
		if strings.HasSuffix(key, ".avro") {
			marker := whole[len(whole)-16:]
			lengths = append(lengths, bytes.Index(whole, marker)+len(marker), -1)
		}
		for _, length := range lengths {
			check(f.store.Delete(ctx, key))
			if length >= 0 {
				check(f.store.Put(ctx, key, whole[:length]))
			}
			_, err := f.reopen().Files(ctx, s.ID, f.columns)
			expect.Error(t, err, errs.ErrCorrupt, location)
		}
		check(f.store.Put(ctx, key, whole))
	}
}

// Each run fails one file operation of a commit, and cuts the power at that
// moment, after the commit returned, and after the Head that follows.
func TestCommitIsAtomicAndHeadDurable(t *testing.T) {
	t.Parallel()
	const before, after = "[[1] [2]]", "[[2] [3]]"
	for failAt, done := 1, false; !done; failAt++ {
		disk, countdown := vfs.NewCrashableMem(), 0
		var crashes []*vfs.MemFS
		faulty := errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
				if countdown--; countdown == 0 {
					some := vfs.CrashCloneCfg{UnsyncedDataPercent: 50, RNG: rand.New(rand.NewPCG(uint64(failAt), 0))}
					crashes = append(crashes, disk.CrashClone(vfs.CrashCloneCfg{}), disk.CrashClone(some))
					return errorfs.ErrInjected
				}
			}
			return nil
		}))
		f := newFixtureOn(t, faulty, "/lake", testLayout(1), "id long")
		revive := func(crashed *vfs.MemFS) *fixture { return f.on(store.NewFolder(crashed, "/lake", f.env)) }
		old := f.write(record{int64(1)}, record{int64(2)})
		f.add(old)
		commit := lake.Commit{Base: f.now(), Columns: f.columns, Added: []lake.DataFile{f.write(record{int64(3)})}, Deletes: masks{old.Path: roaring.BitmapOf(0)}}

		countdown = failAt
		_, err := f.Commit(ctx, lake.Unguarded, commit)
		done, countdown = countdown > 0, 0
		if err == nil {
			equal(t, "rows after an acknowledged commit", revive(disk.CrashClone(vfs.CrashCloneCfg{})).scan(), after)
		} else if errors.Is(err, lake.ErrConflict) {
			t.Fatalf("failure %d was reported as a conflict", failAt)
		}
		for _, crashed := range crashes {
			revived := revive(crashed)
			want := map[bool]string{true: before, false: after}[revived.now().Current.ID == commit.Base.Current.ID]
			equal(t, "rows after a crash", revived.scan(), want)
		}
		head := f.now()
		revived := revive(disk.CrashClone(vfs.CrashCloneCfg{}))
		equal(t, "durable hint", string(revived.read(hintKey)), f.stored().number)
		equal(t, "durable head", revived.now(), head)
		if done && failAt < 20 {
			t.Fatalf("a commit took only %d file operations", failAt)
		}
	}
}
