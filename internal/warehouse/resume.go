package warehouse

import (
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/disk"
	"github.com/tarn-db/tarn/internal/env"
)

// loadRegistry remembers the loads that began and did not finish, each as an
// empty file named after its input's fingerprint and its writer id. The same
// input then gets the same writer id, and resumes (R3). Once a load has
// finished, the same input is a new write.
type loadRegistry struct {
	fs  vfs.FS
	dir string
	env env.Env

	mu      sync.Mutex
	running map[string]bool
}

// begin returns the writer id for an input. The caller must call end with it.
func (r *loadRegistry) begin(fingerprint string) (writer string, resumed bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	names, err := disk.List(r.fs, r.dir)
	if err != nil {
		return "", false, err
	}
	for _, name := range names {
		if strings.HasPrefix(name, fingerprint+"-") && !r.running[name] {
			writer = name
		}
	}
	if resumed = writer != ""; !resumed {
		writer = fmt.Sprintf("%s-%016x", fingerprint, r.env.Uint64())
		if err := r.create(writer); err != nil {
			return "", false, err
		}
	}
	if r.running == nil {
		r.running = map[string]bool{}
	}
	r.running[writer] = true
	return writer, resumed, disk.SyncDir(r.fs, r.dir)
}

func (r *loadRegistry) create(name string) error {
	if err := disk.MakeDir(r.fs, r.dir); err != nil {
		return err
	}
	file, err := disk.Create(r.fs, r.fs.PathJoin(r.dir, name))
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

func (r *loadRegistry) end(writer string, finished bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.running, writer)
	if !finished {
		return nil
	}
	return disk.RemoveAll(r.fs, r.fs.PathJoin(r.dir, writer))
}
