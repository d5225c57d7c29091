// Package errs classes errors by what the caller does next. The class of an
// error becomes the exit status of a command.
package errs

import (
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
)

// The classes. An error with none of them is a plain failure, such as a full disk.
var (
	// ErrInvalid means fix the call or the input. Nothing was written.
	ErrInvalid = errors.New("invalid input")
	// ErrNotFound means that the table does not exist.
	ErrNotFound = errors.New("not found")
	// ErrExists means that the table already exists.
	ErrExists = errors.New("already exists")
	// ErrRetry means that the same call may succeed later.
	ErrRetry = errors.New("try again")
	// ErrCorrupt means that stored data is damaged or missing.
	ErrCorrupt = errors.New("damaged data")
	// ErrStopped means that tiering needs a person's decision.
	ErrStopped = errors.New("tiering stopped")
	// ErrDenied means that a token is missing, unknown or too weak.
	ErrDenied = errors.New("not allowed")
	// ErrInDoubt means that a transaction may or may not have committed. Send it again under its id, or ask for its outcome.
	ErrInDoubt = errors.New("outcome unknown")
	// ErrClosed means that the table must be opened again.
	ErrClosed = errors.New("closed")
)

type classed struct {
	error
	class error
}

func (e classed) Unwrap() []error { return []error{e.class, e.error} }

// Newf formats an error as fmt.Errorf does, and gives it a class that
// errors.Is finds and the message does not show.
func Newf(class error, format string, args ...any) error {
	return classed{fmt.Errorf(format, args...), class}
}

// Invalidf returns an error of class ErrInvalid.
func Invalidf(format string, args ...any) error { return Newf(ErrInvalid, format, args...) }

// Corruptf returns an error of class ErrCorrupt.
func Corruptf(format string, args ...any) error { return Newf(ErrCorrupt, format, args...) }

// Stoppedf returns an error of class ErrStopped.
func Stoppedf(format string, args ...any) error { return Newf(ErrStopped, format, args...) }

// Ignore returns nil if err is one of the targets, and else err.
func Ignore(err error, targets ...error) error {
	if slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) }) {
		return nil
	}
	return err
}

// Rebuildable adds to err the folder of some state that can be derived again, and says how if err is damage.
func Rebuildable(dir string, err error) error {
	if err == nil {
		return nil
	} else if errors.Is(err, ErrCorrupt) {
		return Corruptf("%s is damaged: %w. Run tarn recover, which rebuilds it", dir, err)
	}
	return fmt.Errorf("%s: %w", dir, err)
}

// CatchPanic, deferred, logs a panic and turns it into an error, so that one call cannot end a server.
func CatchPanic(err *error) {
	if cause := recover(); cause != nil {
		slog.Error("a call panicked", "cause", cause, "stack", string(debug.Stack()))
		*err = fmt.Errorf("a fault in Tarn: %v", cause)
	}
}
