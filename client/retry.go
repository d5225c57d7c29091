package client

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/retry"
)

const (
	firstPause   = 10 * time.Millisecond
	longestPause = time.Second
)

// retrier paces the tries of one call.
type retrier struct {
	client *Client
	// failingSince is zero until a try has failed.
	failingSince time.Time
}

// exhausted is an error that has had all its tries, so a retrier further out gives it no more.
type exhausted struct{ error }

func (s exhausted) Unwrap() error { return s.error }

// again reports whether a try that failed is worth another.
func (r *retrier) again(err error) bool {
	if r.failingSince.IsZero() {
		r.failingSince = time.Now()
	}
	return retryable(err) && time.Since(r.failingSince) < r.client.config.RetryFor
}

func retryable(err error) bool {
	return errors.Is(err, errs.ErrRetry) && !errors.As(err, new(exhausted))
}

func (c *Client) retry(ctx context.Context, try func() error) error {
	return (&retrier{client: c}).run(ctx, try)
}

func (r *retrier) run(ctx context.Context, try func() error) error {
	err := retry.Backoff{First: firstPause, Longest: longestPause}.While(ctx, r.again, func() error { return r.client.classed(try()) })
	if ctx.Err() != nil && errors.Is(err, context.Cause(ctx)) {
		return ctx.Err()
	} else if retryable(err) {
		return exhausted{err}
	}
	return err
}

// retriedStream has one request, which can be sent twice to no harm. It is tried until its first reply arrives.
type retriedStream struct {
	// ClientStream is nil until then.
	grpc.ClientStream
	ctx     context.Context
	client  *Client
	open    func(request any) (grpc.ClientStream, error)
	request any
}

func (s *retriedStream) SendMsg(request any) error {
	s.request = request
	return nil
}

func (*retriedStream) CloseSend() error { return nil }

func (s *retriedStream) RecvMsg(reply any) error {
	if s.ClientStream != nil {
		return s.client.classed(s.ClientStream.RecvMsg(reply))
	}
	return s.client.retry(s.ctx, func() (err error) {
		if s.ClientStream, err = s.open(s.request); err != nil {
			return err
		}
		_, _ = s.ClientStream.SendMsg(s.request), s.ClientStream.CloseSend() // The receive says why these failed.
		return s.ClientStream.RecvMsg(reply)
	})
}

// afterTries corrects the error of a write's last try. That it has
// written nothing says nothing of the tries before it.
func afterTries(err error, tries int) error {
	if tries < 2 || err == nil {
		return err
	}
	message := errs.WithoutPromise(err)
	unwritten := message != err.Error()
	message += ". An earlier try, whose answer was lost, may have written the rows"
	switch {
	case errors.Is(err, errs.ErrInvalid) || errors.Is(err, errs.ErrNotFound):
		return errors.New(message)
	case unwritten && errors.Is(err, errs.ErrRetry):
		return errs.Newf(errs.ErrRetry, "%s", message)
	case unwritten:
		return errors.New(message)
	}
	return err
}
