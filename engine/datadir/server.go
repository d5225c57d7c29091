package datadir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/tarn-db/tarn/internal/base/errs"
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
	// Catalog is the URL of the catalog that the server puts new tables in, or nothing.
	Catalog string `json:"catalog,omitempty"`
	// Lake is where the server's lake lies.
	Lake string `json:"lake,omitempty"`
}

// ClaimFolder marks a folder as served until the result is closed. Only the
// process's own user can read contact, which is given to whoever opens the folder.
func ClaimFolder(dir string, contact Contact) (io.Closer, error) {
	encoded, err := json.Marshal(contact)
	if err != nil {
		return nil, err
	}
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
	if err := errors.Join(os.WriteFile(path+".new", encoded, 0o600), os.Rename(path+".new", path)); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
}

// FindServer returns the contact of the server that has claimed a folder, or the zero value if none has.
func FindServer(dir string) (contact Contact, err error) {
	path := filepath.Join(dir, locksDir, serverLock)
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return contact, nil
	}
	lock := flock.New(path)
	if free, err := lock.TryRLock(); err != nil || free {
		return contact, errors.Join(err, lock.Close())
	}
	encoded, err := os.ReadFile(filepath.Join(dir, locksDir, serverAddress))
	if err == nil {
		err = json.Unmarshal(encoded, &contact)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return contact, errs.Newf(errs.ErrRetry, "a server is starting on %s. Try again", dir)
	} else if err != nil {
		return contact, fmt.Errorf("a server holds %s, and how to reach it cannot be read: %w. Use its address", dir, err)
	}
	return contact, nil
}
