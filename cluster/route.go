package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/tarn-db/tarn/engine/local"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/retry"
	"github.com/tarn-db/tarn/internal/storage/fenced"
	"github.com/tarn-db/tarn/tablet"
)

// A request is a call of one tablet, or of the coordinator, written as a value. It runs on the node that has
// that part of the table: as a plain call if that is this node, and else as a message (peers.go).

// unary is a request that has one result.
type unary[R any] interface {
	handle(ctx context.Context, h handler) (R, error)
}

// streaming is a request that has any number of results. Each is valid only during its emit.
// The method is exported only because the linter would take it for unused.
type streaming[R any] interface {
	Stream(ctx context.Context, h handler, emit func(R) error) error
}

// empty is the result of a request that only succeeds or fails.
type empty struct{}

// handler runs one request on this node. It has no tablet for the coordinator's requests, nor for reopen.
type handler struct {
	local.Handler
	*ownerCall
}

// ownerCall is what an owner checks of one request. It implements local.Owner.
type ownerCall struct {
	shared    *sharedTable
	epoch     uint64
	ownership *ownership
}

func (c *ownerCall) Open(context.Context, int) (*tablet.Tablet, error) {
	return c.ownership.tablet, nil
}

// ErrUnanswered marks a call that may or may not have run, since its node has gone or lost the tablet.
var ErrUnanswered = errs.Newf(errs.ErrRetry, "the call was cut off")

func unreachedf(format string, args ...any) error {
	return errs.Newf(table.ErrUnreached, format, args...)
}

// call runs a request. It is sent again after no answer, unless it has a method onceOnly that forbids that.
func call[R any](ctx context.Context, b bucket, request unary[R]) (result R, err error) {
	here := func(ctx context.Context, h handler) (err error) {
		result, err = request.handle(ctx, h)
		return err
	}
	keep := func(given R) error {
		result = given
		return nil
	}
	err = route(ctx, b, request, here, keep, func() bool {
		once, may := request.(interface{ onceOnly() bool })
		return !may || !once.onceOnly()
	})
	return result, err
}

// send is call for a request with no result.
func send(ctx context.Context, b bucket, request unary[empty]) error {
	_, err := call(ctx, b, request)
	return err
}

// callEach runs a request, and visits its results. It is sent again only until its first result.
func callEach[R any](ctx context.Context, b bucket, request streaming[R], visit func(R) error) error {
	begun := false
	noting := func(result R) error {
		begun = true
		return visit(result)
	}
	here := func(ctx context.Context, h handler) error { return request.Stream(ctx, h, noting) }
	return route(ctx, b, request, here, noting, func() bool { return !begun })
}

// route calls here if the bucket is this node's, and else sends the request and visits its results. It waits out a move.
func route[R any](ctx context.Context, b bucket, request any, here func(context.Context, handler) error, visit func(R) error, repeatable func() bool) error {
	s := b.shared
	if b.number != atCoordinator {
		if err := s.table.Definition().CheckBucket(b.number); err != nil {
			return err
		}
	}
	try := func() (err error) {
		if node := s.nodeOf(b.number); node == s.node.config.Member.ID() {
			err = (&ownerCall{shared: s, epoch: b.epoch}).run(ctx, b.number, request, here)
		} else {
			err = callPeer(ctx, b, node, request, visit)
		}
		if errors.Is(err, ErrUnanswered) && repeatable() {
			return unreachedf("%s", err.Error())
		}
		return err
	}
	deadline := time.Now().Add(s.node.config.MoveTimeout)
	moving := func(err error) bool { return errors.Is(err, table.ErrUnreached) && time.Now().Before(deadline) }
	err := try()
	if moving(err) {
		err = retry.Backoff{First: 10 * time.Millisecond, Longest: 250 * time.Millisecond}.While(ctx, moving, func() error {
			if err := s.Refresh(ctx); err != nil {
				return err
			}
			return try()
		})
	}
	if errors.Is(err, table.ErrUnreached) {
		// It loses its mark, since a call further out may well have begun.
		return errs.Newf(errs.ErrRetry, "%s", err.Error())
	}
	return err
}

// run runs a request on this node. It ends when the node's ownership of the tablet does.
func (c *ownerCall) run(ctx context.Context, bucket int, request any, handle func(context.Context, handler) error) (err error) {
	if err := c.shared.checkEpoch(c.epoch); err != nil {
		return err
	}
	h := handler{local.Handler{Table: c.shared.table.Table, Bucket: bucket, Owner: c}, c}
	if _, reopens := request.(reopen); reopens || bucket == atCoordinator {
		return handle(ctx, h)
	}
	if c.ownership, err = c.shared.acquire(ctx, bucket); err != nil {
		return err
	}
	defer c.ownership.calls.Done()
	ctx, leave := table.Until(ctx, c.ownership.life)
	defer leave()
	if err = handle(ctx, h); errors.Is(err, fenced.ErrFenced) {
		c.shared.node.noteFenced()
		c.ownership.end(errMoved)
		return errMoved
	}
	return table.CauseOf(ctx, err)
}
