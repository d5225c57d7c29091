package snapshot

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/snapshot/retention"
)

// stagedDir, in the table's own folder, has a folder for each chain.
const stagedDir = "live"

// StagerConfig says how views are staged.
type StagerConfig struct {
	// Lifetime is how long a view can be read after it was last handed out.
	Lifetime time.Duration
	// InheritedUntil is when the views that an earlier process handed out have all expired. With no server it is zero.
	// They then last for a Lifetime from their last file, or until a collection that starts afresh.
	InheritedUntil time.Time
	// Memory bounds the changelog bytes that the process stages at once. It holds MemoryBytes.
	Memory      *semaphore.Weighted
	MemoryBytes int64
}

// Stager hands out views of a table as lake snapshots that are never committed.
// It is safe for concurrent use.
type Stager struct {
	StagerConfig
	storage *Storage
	leases  *Leases
	term    Term
	root    string
	// stagings counts the stagings that have begun.
	stagings atomic.Uint64
	// collecting lets no collection return while another is still deleting.
	collecting sync.Mutex

	// pinning guards pinned.
	pinning mutex
	pinned  []*pinnedView

	// staging guards the rest.
	staging mutex
	// current is nil, or has a view, which is that of the staging numbered newest.
	current *chain
	newest  uint64
	expires time.Time
	// superseded is of the current chain, and retired has the earlier chains.
	superseded, retired []leftover
}

// mostSuperseded bounds the memory of a chain, which is retired when it has this many older views.
const mostSuperseded = 4096

// leftover is what can go once the views that need it have expired: some keys, or else a chain's whole folder and its lease.
type leftover struct {
	expires time.Time
	keys    []string
	dir     string
	release func()
	// presumed is set if expires is a guess from the times of the files, since no server knew it.
	presumed bool
}

// OpenStager takes over what an earlier process staged, and the leases under it. The stager serves until term ends.
func OpenStager(ctx context.Context, t *Table, term Term, config StagerConfig) (*Stager, error) {
	s := &Stager{StagerConfig: config, storage: t.Storage, leases: t.Leases, term: term, root: path.Join(t.Storage.Dir, stagedDir), staging: newMutex(), pinning: newMutex()}
	entries, err := s.storage.Store.List(ctx, s.root)
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name, pinnedSuffix) {
			s.pinned = append(s.pinned, &pinnedView{dir: path.Join(s.root, entry.Name)})
			continue
		}
		inherited := leftover{expires: config.InheritedUntil, dir: path.Join(s.root, entry.Name), presumed: config.InheritedUntil.IsZero()}
		if inherited.presumed {
			// A server may be restarting, while engines still read what it staged.
			err = errors.Join(err, s.storage.Store.Walk(ctx, inherited.dir, func(_ string, e store.Entry) error {
				if until := e.Modified.Add(config.Lifetime); until.After(inherited.expires) {
					inherited.expires = until
				}
				return nil
			}))
		}
		if s.storage.Env.Now().Before(inherited.expires) {
			// A snapshot that is gone has no readers to spare.
			var unheld error
			if inherited.release, unheld = s.leases.Retake(ctx, snapshotOfChain(entry.Name)); errors.Is(unheld, store.ErrUnavailable) {
				err = errors.Join(err, unheld)
			}
		}
		s.retired = append(s.retired, inherited)
	}
	if err != nil {
		s.Abandon()
	}
	return s, err
}

// Stage returns metadata whose snapshot has every write that was acknowledged before the call.
// ctx ends only the wait. Staging, once begun, goes on for the next caller until life ends.
func (s *Stager) Stage(ctx, life context.Context) (lake.Metadata, error) {
	arrived := s.stagings.Load()
	unlock, err := s.staging.lock(ctx)
	if err != nil {
		return lake.Metadata{}, err
	}
	defer unlock()
	// A staging that began after this call did is fresh enough.
	if s.current == nil || s.newest <= arrived {
		s.newest = s.stagings.Add(1)
		if err := s.refresh(life); err != nil {
			s.retire()
			return lake.Metadata{}, err
		}
	}
	s.expires = s.storage.Env.Now().Add(s.Lifetime)
	return s.current.metadata, nil
}

func (s *Stager) refresh(ctx context.Context) (err error) {
	defer errs.CatchPanic(&err)
	if readable, release := s.leases.Lease(); s.current != nil && s.current.from == readable && len(s.superseded) < mostSuperseded {
		release()
	} else {
		s.retire()
		if s.current, err = s.newChain(ctx, readable, ""); err != nil {
			release()
			return err
		}
		s.current.release = release
	}
	cut, err := s.storage.cut(ctx, s.term, s.current.from)
	if err != nil || s.current.shows(cut) {
		return err
	}
	dropped, err := s.stage(ctx, s.current, cut)
	if len(dropped) > 0 {
		s.superseded = append(s.superseded, leftover{expires: s.expires, keys: dropped})
	}
	return err
}

// stage is the chain's, once there is memory for it.
func (s *Stager) stage(ctx context.Context, ch *chain, cut tableCut) (dropped []string, err error) {
	bytes, err := ch.bytesToStage(ctx, cut)
	if err != nil {
		return nil, err
	}
	bytes = min(bytes, s.MemoryBytes)
	if err := s.Memory.Acquire(ctx, bytes); err != nil {
		return nil, err
	}
	defer s.Memory.Release(bytes)
	return ch.stage(ctx, cut)
}

// retire makes the next view start a new chain.
func (s *Stager) retire() {
	if s.current != nil {
		s.retired = append(s.retired, leftover{expires: s.expires, dir: s.current.scratch.Dir, release: s.current.release})
	}
	s.current, s.expires, s.superseded = nil, time.Time{}, nil
}

// Collect removes what only expired views need. With afresh, no later view uses a file that is staged by now.
func (s *Stager) Collect(ctx context.Context, afresh bool) error {
	s.collecting.Lock()
	defer s.collecting.Unlock()
	due, err := s.takeDue(ctx, afresh)
	for i, l := range due {
		if l.release != nil {
			l.release()
			due[i].release = nil
		}
	}
	for i, l := range due {
		if err := s.remove(ctx, l); err != nil {
			unlock, _ := s.staging.lock(context.WithoutCancel(ctx))
			defer unlock()
			s.retired = append(s.retired, due[i:]...)
			return err
		}
	}
	return errors.Join(err, s.collectPinned(ctx))
}

func (s *Stager) takeDue(ctx context.Context, afresh bool) (due []leftover, _ error) {
	unlock, err := s.staging.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	now := s.storage.Env.Now()
	if afresh || now.After(s.expires) {
		s.retire()
	}
	take := func(l leftover) bool {
		over := now.After(l.expires) || afresh && l.presumed
		if over {
			due = append(due, l)
		}
		return over
	}
	s.superseded, s.retired = slices.DeleteFunc(s.superseded, take), slices.DeleteFunc(s.retired, take)
	return due, nil
}

func (s *Stager) remove(ctx context.Context, l leftover) (err error) {
	for _, key := range l.keys {
		err = errors.Join(err, s.storage.Store.Delete(ctx, key))
	}
	if l.dir == "" {
		return err
	}
	// Pruning also makes the store forget the folders.
	err = s.storage.Store.Walk(ctx, l.dir, func(key string, _ store.Entry) error { return s.storage.Store.Delete(ctx, key) })
	return errors.Join(err, s.storage.Store.Prune(ctx, l.dir), s.storage.Store.DeleteAll(ctx, l.dir))
}

// Abandon ends the stager's leases, and leaves its files to the next one.
func (s *Stager) Abandon() {
	unlock, _ := s.staging.lock(context.Background())
	defer unlock()
	s.retire()
	for _, l := range s.retired {
		if l.release != nil {
			l.release()
		}
	}
	s.retired = nil
}

// Usage returns what the staged files take: those of /live, and those of pins.
func (s *Stager) Usage(ctx context.Context) (kept []retention.Decision, _ error) {
	bytes := map[retention.Rule]int64{}
	err := s.storage.Store.Walk(ctx, s.root, func(key string, e store.Entry) error {
		if chain, _, _ := strings.Cut(strings.TrimPrefix(key, s.root+"/"), "/"); strings.HasSuffix(chain, pinnedSuffix) {
			bytes[retention.Pinned] += e.Bytes
		} else {
			bytes[retention.Leased] += e.Bytes
		}
		return nil
	})
	for _, rule := range []retention.Rule{retention.Pinned, retention.Leased} {
		if bytes[rule] > 0 {
			kept = append(kept, retention.Decision{Kind: retention.StagedKind, Name: s.storage.Store.Location(s.root), Bytes: bytes[rule], Keep: rule})
		}
	}
	return kept, err
}
