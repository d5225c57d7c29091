package localdb

import (
	"io"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/storage/disk"
)

// content names the one file in a backlogFile's memory.
const content = "content"

// backlogFile is a file that Pebble appends to.
type backlogFile struct {
	// File takes the writes. It is stored, or the copy in memory.
	vfs.File
	fs     *backlogFS
	name   string
	memory *vfs.MemFS
	size   int64

	// Once the file is in memory, only steps use these.
	stored vfs.File
	synced int64
}

func (f *backlogFile) create() (err error) {
	f.stored, err = disk.Create(f.fs.FS, f.name)
	return err
}

// moveToMemory fails only if the disk cannot be read either. Pebble then writes the table again.
func (f *backlogFile) moveToMemory() error {
	if f.memory != nil {
		return nil
	}
	memory := vfs.NewMem()
	file, err := disk.Create(memory, content)
	if err == nil && f.size > 0 {
		_, err = io.Copy(file, io.NewSectionReader(f.stored, 0, f.size))
	}
	if err != nil {
		return err
	}
	f.File, f.memory = file, memory
	f.fs.inMemory.Store(f.name, memory)
	return nil
}

// direct tries an operation on the disk itself. If that does not do, the file moves to memory.
func (f *backlogFile) direct(try func() error) (done bool, _ error) {
	if f.memory == nil && !f.fs.behind() && try() == nil {
		return true, nil
	}
	return false, f.moveToMemory()
}

func (f *backlogFile) Write(p []byte) (int, error) {
	done, err := f.direct(func() error {
		_, err := disk.Writer(f.fs.FS, f.stored).Write(p)
		return err
	})
	if !done && err == nil {
		_, err = f.File.Write(p)
	}
	if err != nil {
		return 0, err
	}
	f.size += int64(len(p))
	return len(p), nil
}

// SyncTo only starts the disk early, and promises nothing.
func (f *backlogFile) SyncTo(length int64) (bool, error) {
	_, err := f.direct(func() error {
		_, err := f.stored.SyncTo(length)
		return err
	})
	return false, err
}

func (f *backlogFile) SyncData() error { return f.Sync() }

func (f *backlogFile) Sync() error {
	if done, err := f.direct(func() error { return f.stored.SyncData() }); done || err != nil {
		return err
	}
	size := f.size
	f.fs.do(func() error { return f.store(size) })
	return nil
}

// store writes again all that is not known to be synced. After a failed sync the system marks
// the lost pages clean, so another sync alone would skip them.
func (f *backlogFile) store(size int64) error {
	if f.synced == size {
		return nil
	}
	if _, err := io.Copy(io.NewOffsetWriter(f.stored, f.synced), io.NewSectionReader(f.File, f.synced, size-f.synced)); err != nil {
		return err
	}
	if err := f.stored.SyncData(); err != nil {
		return err
	}
	f.synced = size
	return nil
}

func (f *backlogFile) Close() error {
	if f.memory == nil {
		return f.stored.Close()
	}
	f.fs.do(func() error {
		if err := f.store(f.size); err != nil {
			return err
		}
		_ = f.stored.Close() // All of it is synced.
		// A later file may have the name by now.
		f.fs.inMemory.CompareAndDelete(f.name, f.memory)
		return nil
	})
	return nil
}
