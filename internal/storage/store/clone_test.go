package store

import (
	"io/fs"
	"os"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/env"
)

func TestACloneOutlivesItsSource(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, s Store) {
		wantError(t, s.Put(ctx, "a/source", large()), nil)
		wantError(t, Clone(ctx, s, "a/source", "b/clone"), nil)
		wantError(t, s.Delete(ctx, "a/source"), nil)
		wantContent(t, s, "b/clone", string(large()))
		wantError(t, Clone(ctx, s, "a/source", "b/another"), fs.ErrNotExist)
		wantContent(t, s, "b/another", absent)
	})
}

func TestACloneInAFolderTakesNoRoom(t *testing.T) {
	t.Parallel()
	s := Count(NewFolder(vfs.Default, t.TempDir(), env.Seeded(1)))
	wantError(t, s.Put(ctx, "source", []byte("rows")), nil)
	wantError(t, Clone(ctx, s, "source", "clone"), nil)
	source, err := os.Stat(s.Location("source"))
	wantError(t, err, nil)
	clone, err := os.Stat(s.Location("clone"))
	wantError(t, err, nil)
	if !os.SameFile(source, clone) {
		t.Error("the bytes were written again")
	}
}
