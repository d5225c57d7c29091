package localdb

import (
	"errors"
	"io"
	"io/fs"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/disk"
)

// backlogFS never tells Pebble that a write failed, since Pebble would retry
// for ever or end the process. From a failed step on, steps wait in memory, in
// order, until the disk takes them. So the disk always holds what a crash at
// some earlier moment would have left. It does not serve Pebble's checkpoints or ingestion, which Tarn does not use.
type backlogFS struct {
	vfs.FS
	// inMemory has, by name, the memory of each file that the disk may lack a part of.
	inMemory sync.Map

	mu sync.Mutex
	// steps may each be run again after failing. failing is set while there are any.
	steps   []func() error
	failing atomic.Bool
}

// do runs step after those that wait.
func (b *backlogFS) do(step func() error) {
	if b.behind() {
		b.hold(step, false)
		_ = b.catchUp() // The step stays in the backlog.
	} else if step() != nil {
		b.hold(step, true)
	}
}

func (b *backlogFS) behind() bool { return b.failing.Load() }

func (b *backlogFS) hold(step func() error, failed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.steps = append(b.steps, step)
	if failed {
		b.failing.Store(true)
	}
}

// catchUp runs the waiting steps, or says why it cannot.
func (b *backlogFS) catchUp() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for ; len(b.steps) > 0; b.steps = b.steps[1:] {
		if err := b.steps[0](); err != nil {
			b.failing.Store(true)
			return err
		}
	}
	b.steps = nil
	b.failing.Store(false)
	return nil
}

func (b *backlogFS) MkdirAll(dir string, mode fs.FileMode) error {
	b.do(func() error { return b.FS.MkdirAll(dir, mode) })
	return nil
}

func (b *backlogFS) List(dir string) ([]string, error) { return disk.List(b.FS, dir) }

// Lock does without a lock file that it cannot make. The table's own lock is held.
func (b *backlogFS) Lock(name string) (io.Closer, error) {
	lock, err := b.FS.Lock(name)
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, fs.ErrNotExist) {
		return io.NopCloser(nil), nil
	}
	return lock, err
}

func (b *backlogFS) Remove(name string) error {
	b.inMemory.Delete(name)
	b.do(func() error { return unlessMissing(b.FS.Remove(name)) })
	return nil
}

// Rename is used for no file that Pebble reads before its next open.
func (b *backlogFS) Rename(from, to string) error {
	b.do(func() error { return unlessMissing(b.FS.Rename(from, to)) })
	return nil
}

// unlessMissing passes a step that is done, or no longer needed.
func unlessMissing(err error) error { return errs.Ignore(err, fs.ErrNotExist) }

func (b *backlogFS) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	if memory, found := b.inMemory.Load(name); found {
		return memory.(vfs.FS).Open(content)
	}
	return b.FS.Open(name, options...)
}

func (b *backlogFS) Stat(name string) (vfs.FileInfo, error) {
	if memory, found := b.inMemory.Load(name); found {
		return memory.(vfs.FS).Stat(content)
	}
	return b.FS.Stat(name)
}

func (b *backlogFS) OpenDir(name string) (vfs.File, error) {
	root, err := vfs.NewMem().OpenDir("/")
	return backlogDir{root, b, name}, err
}

type backlogDir struct {
	vfs.File
	fs   *backlogFS
	name string
}

func (d backlogDir) Sync() error {
	d.fs.do(func() error { return unlessMissing(disk.SyncDir(d.fs.FS, d.name)) })
	return nil
}

// Create writes a table straight to the disk while it can. The other files are small, and start in memory.
func (b *backlogFS) Create(name string, _ vfs.DiskWriteCategory) (vfs.File, error) {
	f := &backlogFile{fs: b, name: name}
	if !b.behind() && strings.HasSuffix(name, ".sst") && f.create() == nil {
		f.File = f.stored
		return f, nil
	}
	if err := f.moveToMemory(); err != nil {
		return nil, err
	}
	b.do(f.create)
	return f, nil
}
