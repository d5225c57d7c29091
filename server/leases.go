package server

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/base/retry"
	"github.com/tarn-db/tarn/unionread"
)

const mostLeases = 100_000

// leases pins snapshots for readers in other processes. Nothing is stored. Instead a lease's id names its
// snapshot and the server process that gave it, so after a restart a renewal can pin it again, for one term (R7).
type leases struct {
	term    time.Duration
	run     uint64
	started time.Time
	// moving is set in a cluster, where a table may come to this server at any time.
	moving bool

	mu   sync.Mutex
	held map[string]*lease
}

type lease struct {
	release func()
	expires time.Time
}

func newLeases(term time.Duration) *leases {
	return &leases{term: term, run: rand.Uint64(), started: time.Now(), held: map[string]*lease{}}
}

// leaseIDFormat has the run, the snapshot, whether that is a past one, and a random number.
const leaseIDFormat = "%x.%d.%t.%x"

func (l *leases) acquire(ctx context.Context, table *engine.Table, wanted unionread.Wanted) (id string, point unionread.Point, err error) {
	point, release, err := table.Lease(ctx, wanted)
	if err != nil {
		return "", point, err
	}
	id = fmt.Sprintf(leaseIDFormat, l.run, point.Snapshot, !wanted.IsZero(), rand.Uint64())
	return id, point, l.add(id, release)
}

func (l *leases) add(id string, release func()) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.held[id] != nil:
		release()
	case len(l.held) >= mostLeases:
		release()
		return errs.Newf(errs.ErrRetry, "the server has %d leases out. Try again", mostLeases)
	default:
		l.held[id] = &lease{release, time.Now().Add(l.term)}
	}
	return nil
}

func (l *leases) renew(ctx context.Context, table *engine.Table, id string) error {
	l.mu.Lock()
	held := l.held[id]
	alive := held != nil && time.Now().Before(held.expires)
	if alive {
		held.expires = time.Now().Add(l.term)
	}
	l.mu.Unlock()
	if alive {
		return nil
	}
	var run, unique uint64
	var snapshot ids.SnapshotID
	var past bool
	if _, err := fmt.Sscanf(id, leaseIDFormat, &run, &snapshot, &past, &unique); err != nil || id != fmt.Sprintf(leaseIDFormat, run, snapshot, past, unique) {
		return errs.Invalidf("%.80q is not the id of a lease", id)
	}
	term, err := table.TakeLead(ctx)
	if err != nil {
		return err
	}
	inherited := run != l.run && time.Since(l.started) <= l.term
	if l.moving {
		inherited = table.Shared.Env.Now().Before(term.LeasesEnd)
	}
	if !inherited {
		return errs.Newf(errs.ErrRetry, "the lease on snapshot %d has expired. Start the read again", snapshot)
	}
	release, err := table.Retake(ctx, snapshot, past)
	if err != nil {
		return err
	}
	return l.add(id, release)
}

func (l *leases) release(id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if held := l.held[id]; held != nil {
		held.release()
		delete(l.held, id)
	}
}

func (l *leases) releaseWhere(ended func(*lease) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, held := range l.held {
		if ended(held) {
			held.release()
			delete(l.held, id)
		}
	}
}

func (l *leases) releaseAll() { l.releaseWhere(func(*lease) bool { return true }) }

func (l *leases) expireUntil(ctx context.Context) {
	for ; ctx.Err() == nil; retry.Sleep(ctx, l.term/4) {
		now := time.Now()
		l.releaseWhere(func(held *lease) bool { return now.After(held.expires) })
	}
}

func (l *leases) count() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.held)
}
