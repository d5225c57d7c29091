package disk

import (
	"errors"
	"io/fs"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// sized is a disk on which only /data exists.
type sized struct {
	vfs.FS
	total, free uint64
}

func (s sized) GetDiskUsage(path string) (vfs.DiskUsage, error) {
	if path != "/data" {
		return vfs.DiskUsage{}, fs.ErrNotExist
	}
	return vfs.DiskUsage{TotalBytes: s.total, AvailBytes: s.free}, nil
}

func TestCheckRoomKeepsAReserve(t *testing.T) {
	for _, c := range []struct {
		total, free uint64
		bytes       int64
		fits        bool
	}{
		{2000, 150, 50, true},
		{2000, 150, 51, false},
		{1 << 40, 256<<20 + 7, 7, true},
		{1 << 40, 256<<20 + 7, 8, false},
		{0, 0, 1 << 50, true},
	} {
		err := CheckRoom(sized{vfs.NewMem(), c.total, c.free}, "/data/not/yet", c.bytes)
		if (err == nil) != c.fits || err != nil && !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestCheckRoomOnTheRealDisk(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	for _, bytes := range []int64{1, 1, 1 << 61, 1} {
		if err := CheckRoom(vfs.Default, dir, bytes); (err == nil) != (bytes == 1) {
			t.Errorf("%d bytes: %v", bytes, err)
		}
	}
}
