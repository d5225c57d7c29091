package store

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/disk"
)

// Folder is a Store in a directory.
type Folder struct {
	fs   vfs.FS
	root string
	env  env.Env
	// durableDirs remembers the directories whose names are known to be synced.
	durableDirs sync.Map
	// pruning keeps a directory from being removed between its making and its first file.
	pruning sync.RWMutex
}

// NewFolder returns the store under root, an absolute path that need not exist yet.
func NewFolder(fsys vfs.FS, root string, e env.Env) *Folder {
	return &Folder{fs: fsys, root: root, env: e}
}

func (f *Folder) Location(key string) string {
	return filepath.ToSlash(filepath.Join(f.root, key))
}

func (f *Folder) Key(location string) (string, error) {
	// A doubled slash must not hide a file from whoever works out which are in use.
	key, inside := strings.CutPrefix(filepath.ToSlash(filepath.Clean(WithoutScheme(location))), strings.TrimSuffix(f.Location(""), "/")+"/")
	if !inside || !fs.ValidPath(key) {
		return "", fmt.Errorf("%s is outside the lake at %s", location, f.root)
	}
	return key, nil
}

type folderObject struct {
	vfs.File
	size int64
}

func (o folderObject) Size() int64 { return o.size }

func (f *Folder) Open(ctx context.Context, key string) (Object, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	file, err := f.fs.Open(f.Location(key))
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return folderObject{file, info.Size()}, nil
}

func (f *Folder) Get(ctx context.Context, key string) ([]byte, error) {
	object, err := f.Open(ctx, key)
	if err != nil {
		return nil, err
	}
	defer func() { _ = object.Close() }()
	data := make([]byte, object.Size())
	if n, err := object.ReadAt(data, 0); err != nil && (n < len(data) || !errors.Is(err, io.EOF)) {
		return nil, fmt.Errorf("read %s: %w", f.Location(key), err)
	}
	return data, nil
}

func (f *Folder) Create(ctx context.Context, key string) (Writer, error) {
	return f.create(ctx, key, f.fs.Rename)
}

func (f *Folder) Put(ctx context.Context, key string, data []byte) error {
	return f.put(ctx, key, data, f.fs.Rename)
}

// PutIfAbsent implements Store. Unlike a rename, a link fails if its name is taken.
func (f *Folder) PutIfAbsent(ctx context.Context, key string, data []byte) error {
	return f.put(ctx, key, data, func(unfinished, final string) error {
		if err := f.fs.Link(unfinished, final); err != nil {
			return err
		}
		_ = f.fs.Remove(unfinished) // The object is made; a stray second name is harmless.
		return nil
	})
}

func (f *Folder) put(ctx context.Context, key string, data []byte, publish func(from, to string) error) error {
	w, err := f.create(ctx, key, publish)
	if err != nil {
		return err
	}
	defer w.Abort()
	if _, err := w.Write(data); err != nil {
		return err
	}
	return w.Commit()
}

func (f *Folder) create(ctx context.Context, key string, publish func(from, to string) error) (Writer, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	final := f.Location(key)
	dir := f.fs.PathDir(final)
	unfinished := f.fs.PathJoin(dir, fmt.Sprintf("%s%016x", unfinishedPrefix, f.env.Uint64()))
	file, err := f.createIn(dir, unfinished)
	if err != nil {
		return nil, err
	}
	buffered := bufio.NewWriterSize(disk.Writer(f.fs, file), 32<<10)
	return &folderWriter{Writer: buffered, fs: f.fs, file: file, unfinished: unfinished, final: final, publish: func(from, to string) error {
		// A folder can look empty in the middle of a rename.
		f.pruning.RLock()
		defer f.pruning.RUnlock()
		return publish(from, to)
	}}, nil
}

func (f *Folder) createIn(dir, path string) (file vfs.File, err error) {
	f.pruning.RLock()
	defer f.pruning.RUnlock()
	_, known := f.durableDirs.Load(dir)
	// Another process may prune the directory at any step, but does so once.
	for range 3 {
		err = nil
		if !known {
			err = disk.MakeDir(f.fs, dir)
		}
		if err == nil {
			f.durableDirs.Store(dir, true)
			file, err = disk.Create(f.fs, path)
		}
		known = false
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return file, err
}

func (f *Folder) link(ctx context.Context, from, to string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	f.pruning.RLock()
	defer f.pruning.RUnlock()
	dir := f.fs.PathDir(f.Location(to))
	if err := disk.MakeDir(f.fs, dir); err != nil {
		return err
	} else if err := f.fs.Link(f.Location(from), f.Location(to)); err != nil {
		return err
	}
	return disk.SyncDir(f.fs, dir)
}

type folderWriter struct {
	*bufio.Writer
	fs                vfs.FS
	file              vfs.File
	unfinished, final string
	publish           func(from, to string) error
	published         bool
}

func (w *folderWriter) Commit() error {
	err := w.Flush()
	if err == nil {
		err = w.file.Sync()
	}
	err = errors.Join(err, w.file.Close())
	w.file = nil
	if err == nil {
		err = w.publish(w.unfinished, w.final)
	}
	if err != nil {
		return err
	}
	w.published = true
	return disk.SyncDir(w.fs, w.fs.PathDir(w.final))
}

func (w *folderWriter) Abort() {
	if w.file != nil {
		_ = w.file.Close()
		w.file = nil
	}
	if !w.published {
		_ = w.fs.Remove(w.unfinished) // At worst an orphan stays behind.
	}
}

func (f *Folder) List(ctx context.Context, dir string) ([]Entry, error) {
	return f.list(ctx, dir, "", math.MaxInt, true)
}

func (f *Folder) ListAfter(ctx context.Context, dir, name string, limit int) ([]Entry, error) {
	return f.list(ctx, dir, name, limit, false)
}

func (f *Folder) list(ctx context.Context, dir, after string, limit int, withDirs bool) ([]Entry, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	names, err := disk.List(f.fs, f.Location(dir))
	if err != nil {
		return nil, err
	}
	slices.Sort(names)
	var entries []Entry
	for _, name := range names {
		if name <= after || len(entries) >= limit || strings.HasPrefix(name, unfinishedPrefix) {
			continue
		}
		info, err := f.fs.Stat(f.fs.PathJoin(f.Location(dir), name))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		if withDirs || !info.IsDir() {
			entries = append(entries, Entry{Name: name, IsDir: info.IsDir(), Bytes: info.Size(), Modified: info.ModTime()})
		}
	}
	return entries, nil
}

func (f *Folder) Delete(ctx context.Context, key string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return errs.Ignore(f.fs.Remove(f.Location(key)), fs.ErrNotExist)
}

func (f *Folder) DeleteAll(ctx context.Context, dir string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return disk.RemoveAll(f.fs, f.Location(dir))
}

func (f *Folder) Settle(_ context.Context, dir string) error {
	return errs.Ignore(disk.SyncDir(f.fs, f.Location(dir)), fs.ErrNotExist)
}
