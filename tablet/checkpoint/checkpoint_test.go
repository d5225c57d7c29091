package checkpoint

import (
	"errors"
	"maps"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/internal/testing/simdisk"
)

// files maps a name such as kv/runs to the file's content.
type files map[string]string

var (
	older = files{"kv/1.run": "kept", "kv/2.run": "replaced", "rows/0.log": "rows"}
	newer = files{"kv/1.run": "kept", "kv/3.run": "new", "kv/4.run": "new", "rows/0.log": "rows"}
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func on(bucket *simdisk.Disk) Store {
	return Store{Store: store.NewFolder(bucket, "/lake", env.Seeded(1)), Dir: "checkpoint"}
}

func save(t *testing.T, s Store, all files) (api.CheckpointResult, error) {
	local := simdisk.New(time.Now)
	for name, content := range all {
		check(disk.MakeDir(local, path.Dir("/"+name)))
		check(disk.WriteFile(local, "/"+name, []byte(content)))
	}
	return s.Save(t.Context(), Manifest{Floor: 3, Applied: 5, Rows: 2}, local, [][2]string{{"kv", "/kv"}, {"rows", "/rows"}})
}

// restored returns what is left of a restore once the power has failed. It is nil if there is no checkpoint.
func restored(t *testing.T, s Store) files {
	m := must(s.Read(t.Context()))
	if m == nil {
		return nil
	}
	local := simdisk.New(time.Now)
	check(s.Restore(t.Context(), m, local, "/state"))
	local = local.After(simdisk.PowerLoss, 0)
	all := files{}
	for _, folder := range must(disk.List(local, "/state")) {
		for _, name := range must(disk.List(local, "/state/"+folder)) {
			all[folder+"/"+name] = string(must(disk.ReadFile(local, path.Join("/state", folder, name))))
		}
	}
	return all
}

func TestOnlyNewContentIsNewAndOnlyUsedContentKept(t *testing.T) {
	t.Parallel()
	s := on(simdisk.New(time.Now))
	if got := must(save(t, s, older)); got != (api.CheckpointResult{Files: 3, NewFiles: 3, Bytes: 16, NewBytes: 16}) {
		t.Errorf("the first checkpoint: %+v", got)
	}
	if got := must(save(t, s, newer)); got != (api.CheckpointResult{Files: 4, NewFiles: 1, Bytes: 14, NewBytes: 3}) {
		t.Errorf("the second checkpoint: %+v", got)
	}
	if got := restored(t, s); !maps.Equal(got, newer) {
		t.Errorf("restored %q", got)
	}
	if m := must(s.Read(t.Context())); m.Floor != 3 || m.Applied != 5 || m.Rows != 2 {
		t.Errorf("the manifest is %+v", m)
	}
	if stored := must(s.Store.List(t.Context(), s.Dir)); len(stored) != 4 {
		t.Errorf("want the manifest and three distinct files, got %v", stored)
	}
}

func TestACrashLeavesTheOldCheckpointOrTheNew(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		change func(Store)
		after  files
	}{
		"save": {func(s Store) { must(save(t, s, newer)) }, newer},
		"drop": {func(s Store) { check(s.Drop(t.Context())) }, nil},
	} {
		bucket := simdisk.New(time.Now)
		must(save(t, on(bucket), older))
		var crashes []*simdisk.Disk
		bucket.Watch(func(simdisk.Op) simdisk.Fault {
			crashes = append(crashes, bucket.After(simdisk.Kill, 0), bucket.After(simdisk.TornPowerLoss, uint64(len(crashes))))
			return simdisk.None
		})
		c.change(on(bucket))
		for i, crashed := range crashes {
			if got := restored(t, on(crashed)); !maps.Equal(got, older) && !maps.Equal(got, c.after) {
				t.Fatalf("%s, crash %d: restored %q", name, i, got)
			}
		}
		if got := restored(t, on(bucket.After(simdisk.PowerLoss, 0))); !maps.Equal(got, c.after) {
			t.Errorf("after a finished %s: restored %q", name, got)
		}
	}
}

func TestDamageIsNamed(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	putManifest := func(s Store, m *Manifest) error {
		return s.Store.Put(ctx, path.Join(s.Dir, manifestName), must(manifestFormat.EncodeJSON(m)))
	}
	for phrase, damage := range map[string]func(s Store, m *Manifest) error{
		"is missing": func(s Store, m *Manifest) error { return s.Store.Delete(ctx, path.Join(s.Dir, m.Files[2].Hash)) },
		"is damaged": func(s Store, m *Manifest) error {
			return s.Store.Put(ctx, path.Join(s.Dir, m.Files[2].Hash), []byte("raws"))
		},
		`names the file "../outside"`: func(s Store, m *Manifest) error {
			m.Files[0].Name = "../outside"
			return putManifest(s, m)
		},
		`names the file "kv/1.run"`: func(s Store, m *Manifest) error {
			m.Files[0].Hash = "../other"
			return putManifest(s, m)
		},
	} {
		s := on(simdisk.New(time.Now))
		must(save(t, s, older))
		check(s.Check(ctx))
		check(damage(s, must(s.Read(ctx))))
		m, restoreErr := s.Read(ctx)
		if restoreErr == nil {
			restoreErr = s.Restore(ctx, m, simdisk.New(time.Now), "/state")
		}
		for _, err := range []error{s.Check(ctx), restoreErr} {
			if !errors.Is(err, errs.ErrCorrupt) || !strings.Contains(err.Error(), phrase) || !strings.Contains(err.Error(), "/lake/checkpoint/") {
				t.Errorf("got %v, want damage that has a path and says %s", err, phrase)
			}
		}
	}
}
