// Package disk holds the steps that make files and folders survive a power loss.
package disk

import (
	"errors"
	"io"
	"io/fs"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// SyncDir makes the names in dir durable.
func SyncDir(fsys vfs.FS, dir string) error {
	handle, err := fsys.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(handle.Sync(), handle.Close())
}

// MakeDir makes dir and its missing parents durably.
func MakeDir(fsys vfs.FS, dir string) error {
	parent := fsys.PathDir(dir)
	if parent == dir {
		return nil
	}
	if _, err := fsys.Stat(dir); err == nil {
		// Whoever made it may have died before syncing its name. A parent that we
		// may not read is not one that we wrote to.
		return errs.Ignore(SyncDir(fsys, parent), fs.ErrPermission)
	}
	if err := MakeDir(fsys, parent); err != nil {
		return err
	}
	if err := fsys.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return SyncDir(fsys, parent)
}

// Create makes an empty file that is open for writing and for ReadAt.
func Create(fsys vfs.FS, path string) (vfs.File, error) {
	return fsys.Create(path, vfs.WriteCategoryUnspecified)
}

// Writer adapts a file to io.Writer's contract. A simulated file scribbles on
// the buffer that it is given, so it gets a copy.
func Writer(fsys vfs.FS, file vfs.File) io.Writer {
	if fsys == vfs.Default {
		return file
	}
	return copyingWriter{file}
}

type copyingWriter struct{ file vfs.File }

func (w copyingWriter) Write(p []byte) (int, error) { return w.file.Write(append([]byte(nil), p...)) }

// List returns the names in dir, or none if it is missing.
func List(fsys vfs.FS, dir string) ([]string, error) {
	names, err := fsys.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return names, err
}

// RemoveAll durably removes path and whatever is under it.
func RemoveAll(fsys vfs.FS, path string) error {
	if _, err := fsys.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := fsys.RemoveAll(path); err != nil {
		return err
	}
	return SyncDir(fsys, fsys.PathDir(path))
}
