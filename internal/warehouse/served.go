package warehouse

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/tarn-db/tarn/internal/errs"
)

// A server holds this lock, and writes how to reach it in the file of the second name.
const (
	serverLock    = "server"
	serverAddress = "server.address"
)

// Contact is how the folder's own user reaches its server.
type Contact struct {
	Address string `json:"address"`
	Token   string `json:"token"`
}

// ClaimFolder marks a folder as served until the result is closed. Only the
// process's own user can read contact, which is given to whoever opens the folder.
func ClaimFolder(dir string, contact []byte) (io.Closer, error) {
	dir = filepath.Join(dir, locksDir)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(dir, serverLock))
	// Other processes take the lock for an instant, to see whether anyone has it.
	for tries := 0; ; tries++ {
		if held, err := lock.TryLock(); err != nil {
			return nil, err
		} else if held {
			break
		} else if tries == 50 {
			return nil, errs.Newf(errs.ErrExists, "another server is serving %s", filepath.Dir(dir))
		}
		time.Sleep(10 * time.Millisecond)
	}
	path := filepath.Join(dir, serverAddress)
	if err := errors.Join(os.WriteFile(path+".new", contact, 0o600), os.Rename(path+".new", path)); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
}

// FindServer returns the contact of the server that has claimed a folder, or nil if none has.
func FindServer(dir string) ([]byte, error) {
	path := filepath.Join(dir, locksDir, serverLock)
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	lock := flock.New(path)
	if free, err := lock.TryRLock(); err != nil || free {
		return nil, errors.Join(err, lock.Close())
	}
	contact, err := os.ReadFile(filepath.Join(dir, locksDir, serverAddress))
	if err != nil {
		return nil, errs.Newf(errs.ErrRetry, "a server holds %s, and how to reach it cannot be read: %w. Use its address", dir, err)
	}
	return contact, nil
}
