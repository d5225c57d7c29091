package server

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/tarn-db/tarn/internal/base/retry"
	"github.com/tarn-db/tarn/internal/rpc"
)

// A load or a scan takes several calls. So after its last call a draining server waits for another:
// briefly for a FinishLoad, and longer while a lease says that a scan is under way.
const (
	loadGrace  = 250 * time.Millisecond
	leaseGrace = 5 * time.Second
)

// traffic says whether clients are still at work.
type traffic struct {
	running   atomic.Int64
	lastEnded atomic.Pointer[time.Time]
}

// admit refuses new work once shutdown has begun.
func (s *Server) admit(name string) (done func(), err error) {
	method, _ := rpc.Lookup(name)
	if method.Draining == rpc.Ignore {
		return func() {}, nil
	}
	// The call is counted first, so that a shutdown that it misses cannot miss it.
	s.traffic.running.Add(1)
	if s.draining.Err() != nil && method.Draining == rpc.Refuse {
		s.traffic.running.Add(-1)
		return nil, errDraining
	}
	return func() {
		s.traffic.lastEnded.Store(new(time.Now()))
		s.traffic.running.Add(-1)
	}, nil
}

// awaitQuiet returns once no call is running and no load or scan is expected to make another, or ctx ends.
func (s *Server) awaitQuiet(ctx context.Context) {
	for ; ctx.Err() == nil; retry.Sleep(ctx, 10*time.Millisecond) {
		grace := loadGrace
		if s.leases.count() > 0 {
			grace = leaseGrace
		}
		if s.traffic.running.Load() > 0 {
			continue
		}
		if last := s.traffic.lastEnded.Load(); last == nil || time.Since(*last) >= grace {
			return
		}
	}
}
