package store

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/disk"
)

func (f *Folder) Walk(ctx context.Context, dir string, visit func(key string, e Entry) error) error {
	return f.descend(ctx, dir, func(key string, info fs.FileInfo) error {
		if !info.Mode().IsRegular() || info.IsDir() {
			return nil
		}
		name := path.Base(key)
		return visit(key, Entry{Name: name, Bytes: info.Size(), Modified: info.ModTime(), Unfinished: strings.HasPrefix(name, unfinishedPrefix)})
	})
}

func (f *Folder) Prune(ctx context.Context, dir string) error {
	return f.descend(ctx, dir, func(key string, info fs.FileInfo) error {
		if !info.IsDir() || key == dir {
			return nil
		}
		return f.removeIfEmpty(f.Location(key))
	})
}

func (f *Folder) removeIfEmpty(dir string) error {
	f.pruning.Lock()
	defer f.pruning.Unlock()
	if names, err := disk.List(f.fs, dir); err != nil || len(names) > 0 {
		return err
	}
	f.durableDirs.Delete(f.fs.PathJoin(dir))
	// Another process may have filled it since, or removed it.
	return errs.Ignore(f.fs.Remove(dir), fs.ErrExist, fs.ErrNotExist)
}

// descend visits what lies under key in order of name, and then key itself.
func (f *Folder) descend(ctx context.Context, key string, visit func(key string, info fs.FileInfo) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	info, err := f.statNoFollow(f.Location(key))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if info.IsDir() {
		names, err := disk.List(f.fs, f.Location(key))
		if err != nil {
			return err
		}
		slices.Sort(names)
		for _, name := range names {
			if err := f.descend(ctx, path.Join(key, name), visit); err != nil {
				return err
			}
		}
	}
	return visit(key, info)
}

func (f *Folder) statNoFollow(location string) (fs.FileInfo, error) {
	if vfs.Root(f.fs) == vfs.Default {
		return os.Lstat(location)
	}
	return f.fs.Stat(location) // A simulated disk has no symbolic links.
}
