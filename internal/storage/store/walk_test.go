package store

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/testing/expect"
)

func wantWalk(t *testing.T, s Store, dir string, want ...string) {
	t.Helper()
	var got []string
	expect.Error(t, s.Walk(ctx, dir, func(key string, e Entry) error {
		if e.Unfinished {
			key = key[:len(key)-len(e.Name)] + "(unfinished)"
		}
		got = append(got, fmt.Sprint(key, " ", e.Bytes))
		return nil
	}), nil)
	if !slices.Equal(got, want) {
		t.Fatalf("%s holds %q, want %q", dir, got, want)
	}
}

func TestWalkAndPrune(t *testing.T) {
	t.Parallel()
	onEachDisk(t, func(t *testing.T, s *Folder) {
		for _, key := range []string{"t/a/b/one", "t/two", "t/x/y/gone", "t2/other"} {
			expect.Error(t, s.Put(ctx, key, []byte(key)), nil)
		}
		w, err := s.Create(ctx, "t/c/slow")
		expect.Error(t, errors.Join(err, s.Delete(ctx, "t/x/y/gone"), s.Prune(ctx, "t"), s.Prune(ctx, "none")), nil)
		wantWalk(t, s, "t", "t/a/b/one 9", "t/c/(unfinished) 0", "t/two 5")
		wantWalk(t, s, "none")
		if entries, _ := s.List(ctx, "t"); len(entries) != 3 {
			t.Fatalf("pruning left %v", entries)
		}
		expect.Error(t, errors.Join(w.Commit(), s.Put(ctx, "t/x/y/again", nil)), nil)

		expect.Error(t, s.Walk(ctx, "t", func(key string, _ Entry) error { return s.Delete(ctx, key) }), nil)
		expect.Error(t, s.Prune(ctx, "t"), nil)
		inside, _ := s.List(ctx, "t")
		if beside, _ := s.List(ctx, ""); len(inside) != 0 || len(beside) != 2 {
			t.Fatalf("pruning left %v in %v", inside, beside)
		}
		expect.Error(t, s.Walk(ctx, "t2", func(string, Entry) error { return os.ErrClosed }), os.ErrClosed)
	})
}

func TestWalkAndPruneIgnoreLinks(t *testing.T) {
	t.Parallel()
	s := NewFolder(errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(errorfs.Op) error { return nil })), t.TempDir(), env.Seeded(1))
	expect.Error(t, errors.Join(s.Put(ctx, "t/own", nil), s.Put(ctx, "away/file", nil), os.Mkdir(s.Location("away/empty"), 0o755)), nil)
	for name, target := range map[string]string{"t/folder": "away", "t/file": "away/file", "t/broken": "nowhere"} {
		if err := os.Symlink(s.Location(target), s.Location(name)); err != nil {
			t.Skip("this system makes no symbolic links")
		}
	}
	wantWalk(t, s, "t", "t/own 0")
	wantWalk(t, s, "t/folder")
	expect.Error(t, s.Prune(ctx, "t"), nil)
	_, err := os.Stat(s.Location("t/folder/empty"))
	expect.Error(t, err, nil)
}

func TestCreateOutlastsPruning(t *testing.T) {
	t.Parallel()
	s := NewFolder(vfs.NewMem(), "/lake", env.System())
	var done atomic.Bool
	var pruner sync.WaitGroup
	defer pruner.Wait()
	defer done.Store(true)
	pruner.Go(func() {
		for !done.Load() {
			if err := s.Prune(ctx, "t"); err != nil {
				t.Error(err)
			}
		}
	})
	for range 2000 {
		expect.Error(t, s.Put(ctx, "t/a/b/key", []byte("x")), nil)
		wantContent(t, s, "t/a/b/key", "x")
		expect.Error(t, s.Delete(ctx, "t/a/b/key"), nil)
	}
}

func TestCreateOutlastsPruningByAnotherProcess(t *testing.T) {
	t.Parallel()
	mem, pruned := vfs.NewMem(), false
	s := NewFolder(errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind != errorfs.OpCreate || pruned {
			return nil
		}
		pruned = true
		return NewFolder(mem, "/lake", env.Seeded(2)).Prune(ctx, "t")
	})), "/lake", env.Seeded(1))
	expect.Error(t, s.Put(ctx, "t/a/key", []byte("x")), nil)
	wantContent(t, s, "t/a/key", "x")
}
