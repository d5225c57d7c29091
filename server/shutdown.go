package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tarn-db/tarn/internal/base/retry"
	"github.com/tarn-db/tarn/internal/rpc"
)

// A load or a scan takes several calls. So after its last call a draining server waits for another:
// briefly for a SettleTransaction, and longer while a lease says that a scan is under way.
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

// Shutdown takes no new work, lets the calls, scans and loads under way finish until ctx
// ends, and closes the tables. Subscriptions end at once, with a retryable error.
func (s *Server) Shutdown(ctx context.Context) error {
	s.health.Shutdown()
	s.handOver(ctx)
	s.drain()
	s.awaitQuiet(ctx)
	var stopping sync.WaitGroup
	for _, g := range s.grpcServers {
		stop := context.AfterFunc(ctx, g.Stop)
		defer stop()
		stopping.Go(g.GracefulStop)
	}
	stopping.Wait()
	if s.httpServer != nil && s.httpServer.Shutdown(ctx) != nil {
		_ = s.httpServer.Close() // Only pages and catalog replies are cut short.
	}
	if s.node != nil {
		s.node.stop()
	}
	s.workers.Wait()
	s.leases.releaseAll()
	return s.release()
}

// release closes what Start opened.
func (s *Server) release() (err error) {
	for _, listener := range []net.Listener{s.public, s.private, s.web} {
		if listener != nil {
			_ = listener.Close() // Its server may have closed it already.
		}
	}
	if s.engine != nil {
		err = s.engine.Close()
	}
	if s.node != nil {
		err = errors.Join(err, s.node.leave())
	}
	if s.claim != nil {
		err = errors.Join(err, s.claim.Close())
	}
	if err != nil {
		return fmt.Errorf("closing the tables: %w", err)
	}
	return nil
}
