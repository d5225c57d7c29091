// Package retry repeats a call with exponential backoff.
package retry

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Backoff bounds the pauses between tries. The bound doubles from First to Longest, and a pause is from half of it to all.
type Backoff struct{ First, Longest time.Duration }

// While calls try until it succeeds, or until again refuses its error, which is then returned.
// The caller's again sets the limit in time or tries. If ctx ends before another try, While returns its cause.
func (b Backoff) While(ctx context.Context, again func(error) bool, try func() error) error {
	pauses := &backoff.ExponentialBackOff{InitialInterval: b.First * 3 / 4, MaxInterval: b.Longest * 3 / 4, Multiplier: 2, RandomizationFactor: 1.0 / 3}
	_, err := backoff.Retry(ctx, func() (_ struct{}, err error) {
		if err = try(); err != nil && !again(err) {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(0))
	return err
}
