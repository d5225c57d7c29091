package retry

import (
	"context"
	"log/slog"
	"time"
)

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
