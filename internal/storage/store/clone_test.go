package store

import (
	"io/fs"
	"os"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/testing/expect"
)

func TestACloneOutlivesItsSource(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, s Store) {
		expect.Error(t, s.Put(ctx, "a/source", large()), nil)
		expect.Error(t, Clone(ctx, s, "a/source", "b/clone"), nil)
		expect.Error(t, s.Delete(ctx, "a/source"), nil)
		wantContent(t, s, "b/clone", string(large()))
		expect.Error(t, Clone(ctx, s, "a/source", "b/another"), fs.ErrNotExist)
		wantContent(t, s, "b/another", absent)
	})
}

func TestACloneInAFolderTakesNoRoom(t *testing.T) {
	t.Parallel()
	s := Count(NewFolder(vfs.Default, t.TempDir(), env.Seeded(1)))
	expect.Error(t, s.Put(ctx, "source", []byte("rows")), nil)
	expect.Error(t, Clone(ctx, s, "source", "clone"), nil)
	source, err := os.Stat(s.Location("source"))
	expect.Error(t, err, nil)
	clone, err := os.Stat(s.Location("clone"))
	expect.Error(t, err, nil)
	if !os.SameFile(source, clone) {
		t.Error("the bytes were written again")
	}
}
