// Package retry repeats a call: with exponential backoff until it succeeds, or at a steady pace.
package retry

import (
	"context"
	"log/slog"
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

// Sleep returns early if ctx ends.
func Sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// Every calls do, with a pause after each call, until ctx ends. It logs failures as a FailureLog does.
func Every(ctx context.Context, pause time.Duration, log *slog.Logger, message string, do func(context.Context) error) {
	var failures FailureLog
	for ; ctx.Err() == nil; Sleep(ctx, pause) {
		if err := do(ctx); ctx.Err() == nil {
			failures.Note(log, err, message)
		}
	}
}

// FailureLog logs a failure once, however often it is repeated.
type FailureLog struct{ last string }

// Note takes the result of one try.
func (f *FailureLog) Note(log *slog.Logger, err error, message string, attributes ...any) {
	if err == nil {
		f.last = ""
	} else if err.Error() != f.last {
		f.last = err.Error()
		log.Error(message, append(attributes, "error", err)...)
	}
}
