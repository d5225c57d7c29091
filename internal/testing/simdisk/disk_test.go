package simdisk

import (
	"errors"
	"io"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/storage/disk"
)

func content(d *Disk) string {
	file, err := d.Open("/f")
	if err != nil {
		return "missing"
	}
	data, _ := io.ReadAll(file)
	return string(data)
}

func write(file vfs.File, text string) error {
	_, err := file.Write([]byte(text))
	return err
}

func TestWhatEachCrashKeeps(t *testing.T) {
	d := New(time.Now)
	file, _ := disk.Create(d, "/f")
	expect := func(err error, killed, powerLost string) {
		t.Helper()
		next := d.After(Kill, 0)
		if got := [2]string{content(next), content(next.After(PowerLoss, 0))}; err != nil || got != [2]string{killed, powerLost} {
			t.Fatalf("got %q and %v, want %q and %q", got, err, killed, powerLost)
		}
	}
	expect(errors.Join(write(file, "ab"), file.Sync()), "ab", "missing")
	expect(errors.Join(disk.SyncDir(d, "/"), write(file, "cd")), "abcd", "ab")

	torn := map[string]bool{}
	for seed := range uint64(100) {
		torn[content(d.After(TornPowerLoss, seed))] = true
	}
	if len(torn) != 4 || !torn["ab"] || !torn["abc"] || !torn["abcd"] || !torn["ab\x00d"] {
		t.Fatalf("torn files: %v", torn)
	}

	d.Watch(func(Op) Fault { return Fail })
	if err := file.Sync(); !errors.Is(err, syscall.EIO) {
		t.Fatal(err)
	}
	d.Watch(nil)
	expect(errors.Join(write(file, "e"), file.Sync()), "abcde", "ab\x00\x00e")

	d.SetRoom(1)
	if err := write(file, "fg"); !errors.Is(err, syscall.ENOSPC) {
		t.Fatal(err)
	}
	expect(nil, "abcdef", "ab\x00\x00e")
}
