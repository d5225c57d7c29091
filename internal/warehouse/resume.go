package warehouse

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/disk"
)

// receiptWait is how long a load whose result is on its way to a client stays that client's.
const receiptWait = 30 * time.Second

// loadRegistry remembers the loads that began and did not finish, each as an
// empty file named after its input's fingerprint and its id. That name is its
// writer id, so the same input, or the same id, resumes it (R3). Once a load has
// finished, the same input is a new write. Loads of one input take turns.
type loadRegistry struct {
	fs  vfs.FS
	dir string

	mu     sync.Mutex
	claims map[string]claim
}

// claim says whose an unfinished load is. It is running, kept until a time, or about to be forgotten.
type claim struct {
	id                uint64
	running, finished bool
	until             time.Time
}

func idSuffix(id uint64) string { return fmt.Sprintf("-%016x", id) }

// begin returns the writer id for a load. The caller must then leave it or forget it.
func (r *loadRegistry) begin(ctx context.Context, fingerprint string, id uint64) (writer string, err error) {
	if err := r.finishWaiting(); err != nil {
		return "", err
	}
	for {
		if writer, err = r.tryBegin(fingerprint, id); writer != "" || err != nil {
			return writer, err
		}
		select {
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
}

func (r *loadRegistry) tryBegin(fingerprint string, id uint64) (writer string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	names, err := disk.List(r.fs, r.dir)
	if err != nil {
		return "", err
	}
	earlier := slices.IndexFunc(names, func(name string) bool { return strings.HasSuffix(name, idSuffix(id)) })
	if earlier < 0 {
		earlier = slices.IndexFunc(names, func(name string) bool { return strings.HasPrefix(name, fingerprint+"-") && !r.claims[name].finished })
	}
	if writer = fingerprint + idSuffix(id); earlier < 0 {
		err = r.create(writer)
	} else {
		writer = names[earlier]
		if held := r.claims[writer]; held.running || held.id != id && time.Now().Before(held.until) {
			return "", nil
		}
	}
	if err := errors.Join(err, disk.SyncDir(r.fs, r.dir)); err != nil {
		return "", err
	}
	r.claims[writer] = claim{id: id, running: true}
	return writer, nil
}

// finishLater finishes a load at the next call of finishWaiting.
func (r *loadRegistry) finishLater(writer string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.claims[writer] = claim{finished: true}
}

func (r *loadRegistry) finishWaiting() (err error) {
	r.mu.Lock()
	claims := maps.Clone(r.claims)
	r.mu.Unlock()
	for writer, held := range claims {
		if held.finished {
			err = errors.Join(err, r.forget(writer, true))
		}
	}
	return err
}

// forgetAll makes every input a new write, once the table has lost the rows of their earlier tries.
func (r *loadRegistry) forgetAll() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return disk.RemoveAll(r.fs, r.dir)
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

// leave ends a try at a load, which stays its caller's for keep, and is then anyone's to resume.
func (r *loadRegistry) leave(writer string, keep time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.claims[writer] = claim{id: r.claims[writer].id, until: time.Now().Add(keep)}
}

// forget finishes a load, unless another try is running it and force is not set.
func (r *loadRegistry) forget(writer string, force bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	names, err := disk.List(r.fs, r.dir)
	if r.claims[writer].running && !force {
		return nil
	}
	if delete(r.claims, writer); err != nil || !slices.Contains(names, writer) {
		return err
	}
	return disk.RemoveAll(r.fs, r.fs.PathJoin(r.dir, writer))
}

// FinishLoad says that the result with this receipt has reached its client.
func (t *Table) FinishLoad(receipt string) error { return t.loads.forget(receipt, false) }
