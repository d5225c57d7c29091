// Package simdisk is a disk in memory for tests, as docs/faults.md describes
// it: it fills up, fails any operation, and loses power, all by a seed.
package simdisk

import (
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Op is one call to the disk.
type Op struct {
	Name, Path string
	// Changes is false for a read.
	Changes bool
	// Data is what a write is to store. It is valid only during the call.
	Data []byte
}

// Fault is what becomes of an operation.
type Fault int

// The faults.
const (
	None Fault = iota
	// Fail reports an error. A write stores half its bytes, and a sync gives up on those that it was to store.
	Fail
	// LoseReply does the operation, and then reports an error.
	LoseReply
	// Refuse reports an error, and changes nothing. So it goes for a process that has been killed.
	Refuse
)

// capacityBytes is the size that the disk reports.
const capacityBytes = 1 << 30

// Disk is a vfs.FS with absolute, slash-separated paths. It is safe for concurrent use.
type Disk struct {
	*medium
	// judge is guarded by mu.
	judge func(Op) Fault
}

// medium is what the processes of one machine share.
type medium struct {
	now func() time.Time

	mu   sync.Mutex
	root *node
	// room is how many more bytes fit, or negative for any number. Removing a file gives none back.
	room int64
}

// New returns an empty disk whose files take their times from now.
func New(now func() time.Time) *Disk {
	return &Disk{medium: &medium{now: now, root: newDir(now()), room: -1}}
}

// Share returns the same disk for another process, which has a judge of its own.
func (d *Disk) Share() *Disk { return &Disk{medium: d.medium} }

// Watch has judge, which may be nil, decide the fate of each operation. It may be called concurrently.
func (d *Disk) Watch(judge func(Op) Fault) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.judge = judge
}

// SetRoom says how many more bytes fit. A negative number lifts the limit.
func (d *Disk) SetRoom(bytes int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.room = bytes
}

// run does an operation under the lock. spoil, if not nil, is what a failed one leaves behind.
func (d *Disk) run(op Op, do func() error, spoil func()) error {
	d.mu.Lock()
	judge, fault := d.judge, None
	d.mu.Unlock()
	if judge != nil {
		fault = judge(op)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	var err error
	if fault == None || fault == LoseReply {
		err = do()
	} else if fault == Fail && spoil != nil {
		spoil()
	}
	if err == nil && fault != None {
		err = syscall.EIO
	}
	if err != nil {
		return &fs.PathError{Op: op.Name, Path: op.Path, Err: err}
	}
	return nil
}

func (d *Disk) find(name string) (*node, error) {
	at := d.root
	for part := range strings.SplitSeq(path.Clean(name), "/") {
		if part == "" {
			continue
		}
		if at = at.children[part]; at == nil {
			return nil, syscall.ENOENT
		}
	}
	return at, nil
}

// place gives n the name, in a folder that exists.
func (d *Disk) place(name string, n *node) error {
	parent, err := d.find(path.Dir(name))
	switch {
	case err != nil:
		return err
	case !parent.isDir():
		return syscall.ENOTDIR
	case n != nil && d.room == 0:
		return syscall.ENOSPC
	}
	parent.change(names{path.Base(name): n})
	return nil
}

func (d *Disk) open(op Op, get func() (*node, error)) (vfs.File, error) {
	f := &file{disk: d, path: op.Path}
	err := d.run(op, func() (err error) {
		f.node, err = get()
		return err
	}, nil)
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (d *Disk) create(name string) (*node, error) {
	n := &node{modified: d.now()}
	return n, d.place(name, n)
}

// Create implements vfs.FS.
func (d *Disk) Create(name string, _ vfs.DiskWriteCategory) (vfs.File, error) {
	return d.open(Op{"create", name, true, nil}, func() (*node, error) { return d.create(name) })
}

// Open implements vfs.FS.
func (d *Disk) Open(name string, _ ...vfs.OpenOption) (vfs.File, error) {
	return d.open(Op{"open", name, false, nil}, func() (*node, error) { return d.find(name) })
}

// OpenDir implements vfs.FS.
func (d *Disk) OpenDir(name string) (vfs.File, error) { return d.Open(name) }

// OpenReadWrite implements vfs.FS.
func (d *Disk) OpenReadWrite(name string, _ vfs.DiskWriteCategory, _ ...vfs.OpenOption) (vfs.File, error) {
	return d.open(Op{"open", name, false, nil}, func() (*node, error) {
		if n, err := d.find(name); err == nil {
			return n, nil
		}
		return d.create(name)
	})
}

// ReuseForWrite implements vfs.FS.
func (d *Disk) ReuseForWrite(from, to string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if err := d.Rename(from, to); err != nil {
		return nil, err
	}
	return d.OpenReadWrite(to, category)
}

// Link implements vfs.FS.
func (d *Disk) Link(from, to string) error {
	return d.run(Op{"link", to, true, nil}, func() error {
		n, err := d.find(from)
		if err != nil {
			return err
		}
		if _, err := d.find(to); err == nil {
			return syscall.EEXIST
		}
		return d.place(to, n)
	}, nil)
}

// Rename implements vfs.FS. One between folders is durable at once, which keeps it atomic.
func (d *Disk) Rename(from, to string) error {
	return d.run(Op{"rename", to, true, nil}, func() error {
		n, err := d.find(from)
		if err != nil {
			return err
		}
		source, _ := d.find(path.Dir(from))
		target, err := d.find(path.Dir(to))
		switch {
		case err != nil:
			return err
		case target.children[path.Base(to)] != nil && len(target.children[path.Base(to)].children) > 0:
			return syscall.ENOTEMPTY
		case source == target:
			source.change(names{path.Base(from): nil, path.Base(to): n})
		default:
			source.change(names{path.Base(from): nil})
			target.change(names{path.Base(to): n})
			source.sync()
			target.sync()
		}
		return nil
	}, nil)
}

// Remove implements vfs.FS.
func (d *Disk) Remove(name string) error {
	return d.run(Op{"remove", name, true, nil}, func() error {
		n, err := d.find(name)
		if err != nil {
			return err
		} else if len(n.children) > 0 {
			return syscall.ENOTEMPTY
		}
		return d.place(name, nil)
	}, nil)
}

// RemoveAll implements vfs.FS, one file at a time.
func (d *Disk) RemoveAll(name string) error {
	d.mu.Lock()
	var inside []string
	n, _ := d.find(name)
	if n != nil {
		inside = slices.Sorted(maps.Keys(n.children))
	}
	d.mu.Unlock()
	for _, child := range inside {
		if err := d.RemoveAll(path.Join(name, child)); err != nil {
			return err
		}
	}
	if n == nil {
		return nil
	}
	return d.Remove(name)
}

// MkdirAll implements vfs.FS.
func (d *Disk) MkdirAll(dir string, _ fs.FileMode) error {
	return d.run(Op{"mkdir", dir, true, nil}, func() error { return d.mkdirAll(path.Clean(dir)) }, nil)
}

func (d *Disk) mkdirAll(dir string) error {
	if _, err := d.find(dir); err == nil {
		return nil
	}
	if err := d.mkdirAll(path.Dir(dir)); err != nil {
		return err
	}
	return d.place(dir, newDir(d.now()))
}

// Lock implements vfs.FS. It keeps nobody out.
func (d *Disk) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

// List implements vfs.FS.
func (d *Disk) List(dir string) (found []string, _ error) {
	err := d.run(Op{"list", dir, false, nil}, func() error {
		n, err := d.find(dir)
		if err == nil {
			found = slices.Sorted(maps.Keys(n.children))
		}
		return err
	}, nil)
	return found, err
}

// Stat implements vfs.FS.
func (d *Disk) Stat(name string) (found vfs.FileInfo, _ error) {
	err := d.run(Op{"stat", name, false, nil}, func() error {
		n, err := d.find(name)
		if err == nil {
			found = n.info(name)
		}
		return err
	}, nil)
	return found, err
}

// GetDiskUsage implements vfs.FS. It shows no limit, as if another program filled the disk just afterwards.
func (d *Disk) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{TotalBytes: capacityBytes, AvailBytes: capacityBytes}, nil
}

// PathBase implements vfs.FS.
func (d *Disk) PathBase(name string) string { return path.Base(name) }

// PathJoin implements vfs.FS.
func (d *Disk) PathJoin(parts ...string) string { return path.Join(parts...) }

// PathDir implements vfs.FS.
func (d *Disk) PathDir(name string) string { return path.Dir(name) }

// Unwrap implements vfs.FS.
func (d *Disk) Unwrap() vfs.FS { return nil }
