package simdisk

import (
	"io"
	"io/fs"
	"path"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// file is an open node.
type file struct {
	disk *Disk
	node *node
	path string
	at   int64
}

func (f *file) Read(p []byte) (int, error) {
	n, err := f.ReadAt(p, f.at)
	f.at += int64(n)
	return n, err
}

func (f *file) ReadAt(p []byte, at int64) (n int, _ error) {
	err := f.disk.run(Op{"read", f.path, false, nil}, func() error {
		n = copy(p, f.node.data[min(at, int64(len(f.node.data))):])
		return nil
	}, nil)
	if err != nil {
		return 0, err
	} else if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

func (f *file) Write(p []byte) (int, error) {
	n, err := f.WriteAt(p, f.at)
	f.at += int64(n)
	return n, err
}

func (f *file) WriteAt(p []byte, at int64) (n int, _ error) {
	write := func(p []byte) error {
		d, size := f.disk, int64(len(f.node.data))
		n = len(p)
		if d.room >= 0 {
			n = int(max(0, min(int64(n), size+d.room-at)))
			d.room -= min(d.room, max(0, at+int64(n)-size))
		}
		if n > 0 {
			f.node.write(p[:n], int(at), d.now())
		}
		if n < len(p) {
			return syscall.ENOSPC
		}
		return nil
	}
	err := f.disk.run(Op{"write", f.path, true, p}, func() error { return write(p) }, func() { _ = write(p[:len(p)/2]) })
	return n, err
}

// Sync fails as Linux does: the bytes can still be read, and no later sync stores them.
func (f *file) Sync() error {
	return f.disk.run(Op{"sync", f.path, true, nil}, func() error {
		f.node.sync()
		return nil
	}, func() { f.node.dirty = nil })
}

func (f *file) Stat() (vfs.FileInfo, error) {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	return f.node.info(f.path), nil
}

func (f *file) SyncData() error              { return f.Sync() }
func (f *file) SyncTo(int64) (bool, error)   { return false, nil }
func (f *file) Close() error                 { return nil }
func (f *file) Preallocate(_, _ int64) error { return nil }
func (f *file) Prefetch(_, _ int64) error    { return nil }
func (f *file) Fd() uintptr                  { return vfs.InvalidFd }

type info struct {
	name     string
	size     int64
	mode     fs.FileMode
	modified time.Time
}

func (n *node) info(name string) info {
	i := info{path.Base(name), int64(len(n.data)), 0o644, n.modified}
	if n.isDir() {
		i.mode = fs.ModeDir | 0o755
	}
	return i
}

func (i info) Name() string           { return i.name }
func (i info) Size() int64            { return i.size }
func (i info) Mode() fs.FileMode      { return i.mode }
func (i info) ModTime() time.Time     { return i.modified }
func (i info) IsDir() bool            { return i.mode.IsDir() }
func (i info) Sys() any               { return nil }
func (i info) DeviceID() vfs.DeviceID { return vfs.DeviceID{} }
