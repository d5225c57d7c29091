package source

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// MaxRowBytes bounds one row of text, and so each value in it.
const MaxRowBytes = 16 << 20

// ErrRowTooLong is the cause for a row past MaxRowBytes.
var ErrRowTooLong = fmt.Errorf("the row is longer than the limit of %d MB. Check it for an unclosed quote, or shorten its values", MaxRowBytes>>20)

// ErrShort is how a parser says that its text ends inside a row or a value, which more text may complete.
var ErrShort = errors.New("the text ends too soon")

// Location is where a row lies in its input.
type Location struct {
	// Input names the input for a message, as a file's path does.
	Input string
	// Unit is what Number counts from 1: "line" in a text, and "row" in other files.
	Unit   string
	Number int64
}

func (l Location) String() string { return fmt.Sprintf("%s %s %d", l.Input, l.Unit, l.Number) }

// RowError is a fault in one row of an input. Its class is errs.ErrInvalid.
type RowError struct {
	At Location
	// Column is empty if the fault is not in one value.
	Column string
	Err    error
	// Text is the row as a JSON object, or as it was written if it is malformed.
	// It is empty if the reader cannot go on.
	Text string
}

func (e *RowError) Error() string {
	if e.Column == "" {
		return fmt.Sprintf("%s: %v", e.At, e.Err)
	}
	return fmt.Sprintf("%s, column %q: %v", e.At, e.Column, e.Err)
}

// Unwrap returns the class and the cause.
func (e *RowError) Unwrap() []error { return []error{errs.ErrInvalid, e.Err} }

// Skippable reports whether reading may go on after the row.
func (e *RowError) Skippable() bool { return e.Text != "" && !errors.As(e.Err, new(needsChoice)) }

// IsBadValue reports whether the fault is in one value, so that skipping the row would get past it.
func (e *RowError) IsBadValue() bool { return e.Column != "" && !errors.As(e.Err, new(needsChoice)) }

type needsChoice struct{ error }

// NeedsChoice marks an error that asks the user for an option or for a change to the table.
// It is about the whole input, so no row is skipped for it.
func NeedsChoice(err error) error { return needsChoice{err} }

// Fault returns err as a *RowError at l, unless it is one already or is a failure.
func (l Location) Fault(column string, err error) error {
	if errors.As(err, new(*RowError)) || IsFailure(err) {
		return err
	}
	return &RowError{At: l, Column: column, Err: err}
}

// BadRow is Fault for a row that the reader has moved past, so that it can be skipped. raw is the row's text.
func (l Location) BadRow(column, raw string, err error) error {
	err = l.Fault(column, err)
	if bad, isRow := errors.AsType[*RowError](err); isRow && bad.At.Number == l.Number {
		bad.Text = strings.Clone(strings.TrimRight(raw, "\r\n"))
	}
	return err
}

// IsFailure reports whether err comes from the machine, the network or a cancellation, and not from what the input holds.
func IsFailure(err error) bool {
	// A damaged file can make a decoder seek to an invalid offset, which gives EINVAL.
	code, fromSystem := errors.AsType[syscall.Errno](err)
	return fromSystem && code != syscall.EINVAL || errors.Is(err, errs.ErrRetry) || errors.Is(err, errs.ErrDenied) ||
		errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}
