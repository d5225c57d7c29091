package store

import (
	"context"
	"fmt"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/testing/expect"
)

func onEachDisk(t *testing.T, test func(t *testing.T, s *Folder)) {
	t.Run("real", func(t *testing.T) { test(t, NewFolder(vfs.Default, t.TempDir()+"/a lake", env.Seeded(1))) })
	t.Run("simulated", func(t *testing.T) { test(t, NewFolder(vfs.NewCrashableMem(), "/lake", env.Seeded(1))) })
}

func TestFolderLeavesNoStrayFileAndRemakesDirectories(t *testing.T) {
	t.Parallel()
	onEachDisk(t, func(t *testing.T, s *Folder) {
		expect.Error(t, s.Put(ctx, "a/b/c", nil), nil)
		expect.Error(t, s.fs.RemoveAll(s.Location("a")), nil)
		expect.Error(t, s.Put(ctx, "a/b/c", []byte("again")), nil)
		wantContent(t, s, "a/b/c", "again")
		begin(t, s, "a/b/aborted", []byte("abc")).Abort()
		if names, err := s.fs.List(s.Location("a/b")); len(names) != 1 {
			t.Fatalf("the folder holds %q (%v)", names, err)
		}
	})
}

// Each run fails one file operation. The write is then whole or absent, and
// repeating it makes it durable.
func TestWritesSurviveFailuresAndPowerLoss(t *testing.T) {
	t.Parallel()
	const key = "a/b/c"
	for name, write := range map[string]func(Store, context.Context, string, []byte) error{"Put": Store.Put, "PutIfAbsent": Store.PutIfAbsent} {
		for failAt, done := 1, false; !done; failAt++ {
			done = true // Or a -run that leaves the subtest out would never end.
			t.Run(fmt.Sprint(name, failAt), func(t *testing.T) {
				disk, countdown := vfs.NewCrashableMem(), failAt
				crashed := func() Store { return NewFolder(disk.CrashClone(vfs.CrashCloneCfg{}), "/lake", env.Seeded(2)) }
				s := NewFolder(errorfs.Wrap(disk, errorfs.InjectorFunc(func(errorfs.Op) error {
					if countdown--; countdown == 0 {
						return errorfs.ErrInjected
					}
					return nil
				})), "/lake", env.Seeded(1))
				err := write(s, ctx, key, []byte("first"))
				done, countdown = countdown > 0, 0
				if got := content(t, crashed(), key); got != "first" && (err == nil || got != absent) {
					t.Fatalf("after the error %v and a crash, the object holds %q", err, got)
				}
				expect.Error(t, s.Put(ctx, key, []byte("second")), nil)
				wantContent(t, crashed(), key, "second")
			})
		}
	}
}

func TestKeyUndoesLocation(t *testing.T) {
	t.Parallel()
	s := NewFolder(vfs.NewMem(), "/data/my lake", env.Seeded(1))
	const key = "db/t/a%2Fb c"
	expect.Error(t, s.Put(ctx, key, []byte("x")), nil)
	for _, prefix := range []string{"", "file:", "file://"} {
		object, err := OpenLocation(ctx, s, prefix+s.Location(key))
		expect.Error(t, err, nil)
		expect.Error(t, object.Close(), nil)
	}
	if got, err := s.Key("/data//my lake/./db//x"); got != "db/x" {
		t.Errorf("an untidy location has the key %q: %v", got, err)
	}
	for _, location := range []string{"", key, "/data/my lake", "/data/my lake2/x", "/data/my lake/../x", "s3://data/my lake/x"} {
		if key, err := s.Key(location); err == nil {
			t.Errorf("%q has the key %q", location, key)
		}
	}
}
