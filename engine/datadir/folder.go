// Package datadir looks after a folder of tables: who holds it and its tables, and which lake belongs to it.
package datadir

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/gofrs/flock"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/internal/storage/store"
)

const locksDir = "locks"

// Waiting is told, once, who holds a table that this process must wait for.
type Waiting func(table, holder string)

// Folder is a real folder of tables, which need not exist yet.
type Folder struct {
	// Dir is absolute, and has no links in it.
	Dir string
	// Lake is nil for the folder's own. EngineSettings are the Iceberg properties by which other engines reach it.
	Lake           store.Store
	EngineSettings map[string]string

	waiting Waiting
	serving bool
	// pairedWith is where the lake lies that the folder must be paired with, or nothing.
	pairedWith string
	paired     atomic.Bool
}

// Open changes nothing. serving says that this process is the folder's server.
func Open(dir string, waiting Waiting, serving bool) (*Folder, error) {
	if store.IsURL(dir) {
		return nil, errs.Invalidf("the folder of tables must be on this machine. Name a bucket with --lake")
	}
	dir, err := realFolder(dir)
	return &Folder{Dir: dir, waiting: waiting, serving: serving}, err
}

func realFolder(dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return "", errs.Invalidf("%s is a file, not a folder", dir)
	}
	return resolveLinks(dir)
}

// resolveLinks gives a folder one spelling, since the lake's metadata holds absolute paths.
func resolveLinks(dir string) (string, error) {
	resolved, err := filepath.EvalSymlinks(dir)
	if parent := filepath.Dir(dir); errors.Is(err, fs.ErrNotExist) && parent != dir {
		resolved, err = resolveLinks(parent)
		resolved = filepath.Join(resolved, filepath.Base(dir))
	}
	return resolved, err
}

// Lock keeps other processes off a table until the result is closed.
func (f *Folder) Lock(ctx context.Context, name catalog.Name) (io.Closer, error) {
	if err := f.pair(ctx); err != nil {
		return nil, err
	}
	return f.lock(ctx, name)
}

// lock takes a lock that the operating system drops when the process ends.
func (f *Folder) lock(ctx context.Context, name catalog.Name) (io.Closer, error) {
	dir := filepath.Join(f.Dir, locksDir)
	if err := disk.MakeDir(vfs.Default, dir); err != nil {
		return nil, err
	}
	base := filepath.Join(dir, name.Namespace+"."+name.Table)
	lock := flock.New(base + ".lock")
	waiter := flock.New(base + waitersSuffix)
	defer func() { _ = waiter.Close() }()
	const poll = 20 * time.Millisecond
	for tries := 0; ; tries++ {
		if held, err := lock.TryLock(); err != nil {
			return nil, err
		} else if held {
			_ = os.WriteFile(base+".holder", []byte(describeProcess()), 0o600) // It only improves a message.
			return lock, nil
		}
		_, _ = waiter.TryRLock() // It only hurries the holder, and is tried again.
		// A server never lets go of a table.
		if contact, _ := FindServer(f.Dir); contact != (Contact{}) && !f.serving {
			return nil, errs.Newf(errs.ErrRetry, "a server has just started on %s. Try again, and it will be used", f.Dir)
		}
		// The first pause gives a new holder time to say who it is.
		if tries == 1 && f.waiting != nil {
			holder, err := os.ReadFile(base + ".holder")
			if err != nil || len(holder) == 0 {
				holder = []byte("another process")
			}
			f.waiting(name.String(), string(holder))
		}
		select {
		case <-time.After(poll):
		case <-ctx.Done():
			return nil, fmt.Errorf("waiting for table %s: %w", name, ctx.Err())
		}
	}
}

// LockCommitLog keeps other processes off a namespace's commit log until the result is closed. Each holds it for about one sync.
func (f *Folder) LockCommitLog(ctx context.Context, namespace string) (io.Closer, error) {
	if err := f.pair(ctx); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(f.Dir, locksDir, namespace+".commits"))
	_, err := lock.TryLockContext(ctx, time.Millisecond)
	if !errors.Is(err, fs.ErrNotExist) {
		return lock, err
	} else if f.Lake == nil && !exists(ownLake(f.Dir)) {
		return nil, errs.Newf(errs.ErrNotFound, "the folder %s has no tables", f.Dir)
	}
	// The folder is new to its lake, or has been restored without its locks.
	if err = disk.MakeDir(vfs.Default, filepath.Join(f.Dir, locksDir)); err == nil {
		_, err = lock.TryLockContext(ctx, time.Millisecond)
	}
	return lock, err
}

// Whoever waits for a table holds a shared lock on the file with this suffix.
const waitersSuffix = ".waiters"

// Awaited reports whether a process is waiting for a table of a folder, so that one that keeps it open can give way.
func Awaited(folder string, name catalog.Name) bool {
	probe := flock.New(filepath.Join(folder, locksDir, name.Namespace+"."+name.Table+waitersSuffix))
	defer func() { _ = probe.Close() }()
	free, err := probe.TryLock()
	return err == nil && !free
}

// describeProcess stops before the first flag, whose value may be private.
func describeProcess() string {
	const mostWords = 4
	words := []string{filepath.Base(os.Args[0])}
	for _, arg := range os.Args[1:] {
		if strings.HasPrefix(arg, "-") || len(words) == mostWords {
			break
		}
		words = append(words, arg)
	}
	return fmt.Sprintf("process %d, %.120q", os.Getpid(), strings.Join(words, " "))
}
