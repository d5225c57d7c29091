package server

import (
	"context"
	"strings"
	"sync/atomic"
	"time"

	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

// followUps are the calls that finish a client's scan or load, which a draining server still takes.
var followUps = map[string]bool{
	tarnv1.TabletService_GetLakeDvSnapshot_FullMethodName: true,
	tarnv1.TabletService_ReadTail_FullMethodName:          true,
	tarnv1.TabletService_RenewLease_FullMethodName:        true,
	tarnv1.TabletService_ReleaseLease_FullMethodName:      true,
	tarnv1.RowService_FinishLoad_FullMethodName:           true,
}

// How long after its last call a draining server waits for a follow-up: briefly
// for a load's, and longer while a lease says that a scan is under way.
const (
	receiptGrace = 250 * time.Millisecond
	leaseGrace   = 5 * time.Second
)

// traffic says whether clients are still at work.
type traffic struct {
	running   atomic.Int64
	lastEnded atomic.Pointer[time.Time]
}

// admit refuses new work once shutdown has begun. Health and reflection are left to gRPC.
func (s *Server) admit(method string) (done func(), err error) {
	if strings.HasPrefix(method, "/grpc.") {
		return func() {}, nil
	}
	if s.traffic.running.Add(1); s.draining.Err() != nil && !followUps[method] {
		s.traffic.running.Add(-1)
		return nil, errDraining
	}
	return func() {
		s.traffic.lastEnded.Store(new(time.Now()))
		s.traffic.running.Add(-1)
	}, nil
}

// awaitQuiet returns once no call is running and no follow-up is to be expected, or ctx ends.
func (s *Server) awaitQuiet(ctx context.Context) {
	for ; ctx.Err() == nil; pause(ctx, 10*time.Millisecond) {
		grace := receiptGrace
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
