//go:build unix

package disk

import (
	"os"
	"runtime/debug"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// WithMapped calls use with the bytes of a file from at to end, which it may only
// read, and only during the call. That is cheaper than many small reads. It reports
// false if they could not all be had, perhaps after use has begun. The caller then reads the file, which gives the error.
func WithMapped(file vfs.File, at, end int64, use func(data []byte)) (done bool) {
	fd, start := file.Fd(), at&^int64(os.Getpagesize()-1)
	if fd == vfs.InvalidFd {
		return false
	}
	data, err := syscall.Mmap(int(fd), start, int(end-start), syscall.PROT_READ, syscall.MAP_SHARED)
	if err != nil {
		return false
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		_ = syscall.Munmap(data) // It fails only for what is not mapped.
		if cause := recover(); cause != nil {
			if _, isFault := cause.(interface{ Addr() uintptr }); !isFault {
				panic(cause)
			}
		}
	}()
	use(data[at-start:])
	return true
}
