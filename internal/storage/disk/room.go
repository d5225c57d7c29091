package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Writes leave a twentieth of a disk free, or this much if it is less, for
// what must follow them: the KV's flushes, a round, and the gc that makes room.
const mostReservedBytes = 256 << 20

// CheckRoom fails with syscall.ENOSPC unless the disk of dir, which need not
// exist yet, can take bytes and keep its reserve. It lets pass a disk that it cannot measure.
func CheckRoom(fsys vfs.FS, dir string, bytes int64) error {
	cached := fsys == vfs.Default
	if cached && allowances.spend(dir, bytes) {
		return nil
	}
	usage, err := fsys.GetDiskUsage(dir)
	for at := dir; errors.Is(err, fs.ErrNotExist) && fsys.PathDir(at) != at; {
		at = fsys.PathDir(at)
		usage, err = fsys.GetDiskUsage(at)
	}
	if measured := err == nil && usage.TotalBytes > 0; !measured {
		return nil
	}
	reserve := int64(min(usage.TotalBytes/20, mostReservedBytes))
	spare := int64(min(usage.AvailBytes, 1<<62)) - reserve - bytes
	if spare < 0 {
		return fmt.Errorf("%w: the disk of %s has %d bytes free, the write needs %d, and %d stay in reserve. Make room, then write again",
			syscall.ENOSPC, dir, usage.AvailBytes, bytes, reserve)
	}
	if cached {
		// Other folders draw on the same disk.
		allowances.grant(dir, spare/64)
	}
	return nil
}

var allowances allowance

// allowance is what each folder may write, for a second, before its disk is measured again.
type allowance struct {
	mu    sync.Mutex
	until time.Time
	bytes map[string]int64
}

func (a *allowance) spend(dir string, bytes int64) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if now := time.Now(); now.After(a.until) {
		a.until, a.bytes = now.Add(time.Second), map[string]int64{}
	}
	a.bytes[dir] -= bytes
	return a.bytes[dir] > 0
}

func (a *allowance) grant(dir string, bytes int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.bytes[dir] = bytes
}
