package commitlog

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/goleak"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/storage/fenced"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/internal/testing/simdisk"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/changelog"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) }

var (
	ctx         = context.Background()
	errInjected = errors.New("injected fault")
	// The tablets of most tests.
	left, right = Tablet{Table: "l", UUID: "left"}, Tablet{Table: "r", UUID: "right"}
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

// namespace is the storage that some processes or nodes share.
type namespace struct {
	*testing.T
	// stored puts the records in bucket, and not on disk. The archives always lie in bucket.
	stored  bool
	disk    *simdisk.Disk
	bucket  *store.Counted
	env     env.Env
	elapsed atomic.Int64
	lock    sync.Mutex
	// seal, if set, answers for the tablets. judge, if set, decides the fate of each sync or conditional put.
	seal  Sealer
	judge atomic.Pointer[func() simdisk.Fault]
}

func newNamespace(t *testing.T, stored bool) *namespace {
	n := &namespace{T: t, stored: stored, env: env.Seeded(1)}
	n.env.Now = func() time.Time { return time.Unix(1e9, n.elapsed.Load()) }
	n.bucket = store.Count(store.NewMemory(n.env))
	n.use(simdisk.New(n.env.Now))
	return n
}

// eachKind runs test on a log in a folder, and on one in a bucket.
func eachKind(t *testing.T, test func(*namespace)) {
	t.Parallel()
	t.Run("local", func(t *testing.T) { test(newNamespace(t, false)) })
	t.Run("stored", func(t *testing.T) { test(newNamespace(t, true)) })
}

func (n *namespace) use(disk *simdisk.Disk) {
	n.disk = disk
	disk.Watch(func(op simdisk.Op) simdisk.Fault {
		if op.Name == "sync" && strings.HasSuffix(op.Path, ".log") {
			return n.fate()
		}
		return simdisk.None
	})
}

func (n *namespace) fate() simdisk.Fault {
	if judge := n.judge.Load(); judge != nil {
		return (*judge)()
	}
	return simdisk.None
}

func (n *namespace) watch(judge func() simdisk.Fault) { n.judge.Store(&judge) }

// fail gives the next syncs or puts these fates.
func (n *namespace) fail(faults ...simdisk.Fault) {
	n.watch(func() (fault simdisk.Fault) {
		if len(faults) > 0 {
			fault, faults = faults[0], faults[1:]
		}
		return fault
	})
}

type faultyBucket struct {
	store.Store
	fate func() simdisk.Fault
}

func (b faultyBucket) PutIfAbsent(ctx context.Context, key string, data []byte) (err error) {
	fault := b.fate()
	if fault != simdisk.Fail {
		err = b.Store.PutIfAbsent(ctx, key, data)
	}
	if fault != simdisk.None {
		return errInjected
	}
	return err
}

type unlocker struct{ *sync.Mutex }

func (u unlocker) Close() error {
	u.Unlock()
	return nil
}

// start returns the log of a new process or node.
func (n *namespace) start() *Log {
	disk, node := n.disk, fmt.Sprint(n.env.Uint64())
	config := Config{Namespace: "db", Store: n.bucket, Dir: "commits", Env: n.env}
	config.Open = func(life context.Context) (*changelog.Log, error) {
		if n.stored {
			place := fenced.Place{Store: faultyBucket{n.bucket, n.fate}, Dir: "commits/log", Writer: node}
			return changelog.Take(life, place, vfs.NewMem(), "cache", changelog.DefaultSegmentBytes)
		}
		return changelog.Open(disk, "/log", changelog.DefaultSegmentBytes)
	}
	config.Seal = func(ctx context.Context, t Tablet) error {
		if n.seal == nil {
			return nil
		}
		return n.seal(ctx, t)
	}
	if !n.stored {
		config.Lock = func(context.Context) (io.Closer, error) {
			n.lock.Lock()
			return unlocker{&n.lock}, nil
		}
	}
	l := New(config)
	n.Cleanup(l.Close)
	return l
}

// afterCrash starts a process after a power loss, or a node that takes over.
func (n *namespace) afterCrash() *Log {
	n.judge.Store(nil)
	n.use(n.disk.After(simdisk.PowerLoss, 0))
	return n.start()
}

// holds reports whether any file or object has these bytes.
func (n *namespace) holds(text string) (found bool) {
	for _, s := range []store.Store{n.bucket, store.NewFolder(n.disk, "/", n.env)} {
		check(s.Walk(ctx, "", func(key string, _ store.Entry) error {
			found = found || strings.Contains(string(must(s.Get(ctx, key))), text)
			return nil
		}))
	}
	return found
}

func part(t Tablet, branch uint64) Part {
	return Part{t, tablet.Part{Branch: branch, Unsynced: changelog.Piece{Bytes: []byte("row")}}}
}

func named(l *Log, id string) Entry {
	return Entry{ID: id, Time: l.config.Env.Now().UTC(), Committed: true, Named: true, Digest: "of " + id, Tables: []TableResult{{UUID: left.UUID}}}
}

// try runs one attempt.
func try(l *Log, c Commit) error {
	a, err := l.Begin(ctx, c.Entries)
	if err != nil {
		return err
	}
	defer l.End(a)
	return l.Commit(ctx, a, &c)
}

func commitParts(l *Log, parts ...Part) { check(try(l, Commit{Parts: parts})) }

// branches prints those that the log has for a tablet.
func branches(l *Log, t Tablet) string {
	found := []uint64{}
	for _, p := range must(l.Claim(ctx, t, 0)).Parts {
		found = append(found, p.Branch)
	}
	return fmt.Sprint(found)
}

func checkpoint(l *Log) { check(l.Checkpoint(ctx, "", nil)) }
