package disk

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// ReadFile returns a whole file.
func ReadFile(fsys vfs.FS, path string) ([]byte, error) {
	file, err := fsys.Open(path)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(file)
	return data, errors.Join(err, file.Close())
}

// WriteFile durably makes a file that appears whole or not at all.
func WriteFile(fsys vfs.FS, path string, data []byte) error {
	file, err := Create(fsys, path+".new")
	if err != nil {
		return err
	}
	if _, err = Writer(fsys, file).Write(data); err == nil {
		err = file.Sync()
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	if err := fsys.Rename(path+".new", path); err != nil {
		return err
	}
	return SyncDir(fsys, fsys.PathDir(path))
}

// AsidePrefix starts the name of what SetAside has moved. The time in milliseconds follows.
const AsidePrefix = "set-aside-"

// SetAside durably renames a damaged file or folder, if it exists, so that nothing uses it and a person can.
func SetAside(fsys vfs.FS, path string, now time.Time) error {
	if _, err := fsys.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	dir := fsys.PathDir(path)
	for millis := now.UnixMilli(); ; millis++ {
		aside := fsys.PathJoin(dir, fmt.Sprintf("%s%d-%s", AsidePrefix, millis, fsys.PathBase(path)))
		if _, err := fsys.Stat(aside); err == nil {
			continue
		}
		if err := fsys.Rename(path, aside); err != nil {
			return err
		}
		return SyncDir(fsys, dir)
	}
}

// Size returns the bytes of a file, or of all the files under a folder.
func Size(fsys vfs.FS, path string) (int64, error) {
	info, err := fsys.Stat(path)
	if err != nil {
		return 0, err
	} else if !info.IsDir() {
		return info.Size(), nil
	}
	names, err := fsys.List(path)
	var total int64
	for _, name := range names {
		size, failed := Size(fsys, fsys.PathJoin(path, name))
		total, err = total+size, errors.Join(err, failed)
	}
	return total, err
}

// Unnamed is a temporary file that goes when it is closed. It has no name where
// the system allows that, so not even a killed process leaves it behind.
type Unnamed struct {
	*os.File
	unlinked bool
}

// CreateUnnamed makes the file in dir, or in the system's folder if that is empty.
func CreateUnnamed(dir, prefix string) (*Unnamed, error) {
	if dir != "" {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return nil, err
		}
	}
	file, err := os.CreateTemp(dir, prefix)
	if err != nil {
		return nil, err
	}
	return &Unnamed{file, os.Remove(file.Name()) == nil}, nil
}

// Close closes and removes the file.
func (u *Unnamed) Close() error {
	if u.unlinked {
		return u.File.Close()
	}
	return errors.Join(u.File.Close(), os.Remove(u.Name()))
}

// Shrink gives back the space past size, if the file is longer. vfs cannot do that, so only the real disk does.
// The caller must not depend on it: it is not durable.
func Shrink(fsys vfs.FS, path string, size int64) {
	if vfs.Root(fsys) != vfs.Default {
		return
	}
	if info, err := os.Stat(path); err == nil && info.Size() > size {
		_ = os.Truncate(path, size) // Retention frees the bytes later.
	}
}
