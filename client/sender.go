package client

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
)

// sender sends one transaction until its outcome is known (R19).
type sender struct {
	retrier
	namespace, id string
	// given says that the caller chose the id, which may have committed other input.
	given bool
	// tiers says that the server has a round to run after the commit.
	tiers bool
	// attempt sends the transaction once. It sets open when the server may have it all, clears that if it hears of an abort, and calls committed.
	attempt  func(context.Context) error
	attempts int
	// settled is how often the id is known to have been settled as aborted.
	settled uint32
	open    bool
	// unmatched says that a given id has committed, perhaps by an attempt of this sender's. Only sending the input again can tell.
	unmatched bool
	// result is set once this input is known to have committed.
	result *api.TransactionResult
}

func (c *Client) newSender(namespace, id string) *sender {
	return &sender{retrier: retrier{client: c}, namespace: namespace, id: cmp.Or(id, api.NewID(rand.Uint64)), given: id != ""}
}

func (s *sender) committed(result api.TransactionResult) {
	s.result = cmp.Or(s.result, &result)
}

// settleTimeout is how long a call that has given up, or was cancelled, still waits to learn its outcome.
const settleTimeout = 5 * time.Second

// send returns an error that says whether the transaction has committed, has written nothing, or is in doubt.
func (s *sender) send(ctx context.Context) error {
	err := s.run(ctx, func() error { return s.try(ctx) })
	// An id that was settled before refuses the first attempt, which cannot know that, even if no time is allowed for retries.
	if s.given && s.attempts == 1 && s.client.config.RetryFor <= 0 && errors.Is(err, errs.ErrRetry) {
		err = s.try(ctx)
	}
	if s.result == nil && (s.open || s.unmatched) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), settleTimeout)
		defer cancel()
		if s.open {
			_ = s.settle(ctx) // It leaves open set if it fails.
		}
		if s.unmatched {
			err = cmp.Or(s.sendOnce(ctx), err)
		}
	}
	switch {
	case s.result != nil && s.tiers:
		return errs.AfterCommit(err, s.id)
	case s.result != nil:
		return nil
	case s.open || s.unmatched:
		return errs.InDoubt(err, s.id)
	}
	return errs.Unwritten(err)
}

func (s *sender) try(ctx context.Context) error {
	if s.attempts > 0 && s.result == nil && !s.unmatched {
		if err := s.settle(ctx); err != nil {
			return err
		}
	}
	if s.result != nil && !s.tiers {
		return nil
	}
	return s.sendOnce(ctx)
}

func (s *sender) sendOnce(ctx context.Context) error {
	s.attempts++
	err := s.client.classed(s.attempt(ctx))
	switch {
	case s.result != nil && !s.tiers:
		return nil
	case err == nil && s.result == nil:
		return errs.Newf(errs.ErrRetry, "the server gave no result")
	case errors.Is(err, errs.ErrInDoubt):
		return errs.Newf(errs.ErrRetry, "the server could not tell whether the commit was stored")
	case err != nil && errs.Ignore(err, errs.ErrInvalid, errs.ErrNotFound, errs.ErrDenied) == nil:
		s.open, s.unmatched = false, s.unmatched && !strings.Contains(err.Error(), api.OtherInput)
	}
	return err
}

func (s *sender) settle(ctx context.Context) error {
	outcome, err := s.client.Settle(ctx, s.namespace, s.id)
	if err != nil {
		return err
	}
	s.settled, s.unmatched, s.open = outcome.Settled, outcome.Committed && s.given && s.open, false
	if outcome.Committed && !s.given {
		s.committed(outcome)
	}
	return nil
}
