package errs

import (
	"errors"
	"fmt"
	"strings"
)

// The error of a write says what has become of it.

// NothingWritten is the sentence that Unwritten adds.
const NothingWritten = "Nothing was written"

// Unwritten adds to the error of a write that has aborted that it has, unless the error says so already.
func Unwritten(err error) error {
	if err == nil || strings.Contains(err.Error(), NothingWritten) {
		return err
	}
	return fmt.Errorf("%w%s%s", err, separator(err), NothingWritten)
}

// WithoutPromise undoes Unwritten in the message of one attempt, since another may have committed.
func WithoutPromise(err error) string {
	for _, separator := range []string{". ", " ", "\n"} {
		if message, found := strings.CutSuffix(err.Error(), separator+NothingWritten); found {
			return message
		}
	}
	return err.Error()
}

// separator goes between an error and a further sentence. A message of several lines may end with a command to paste.
func separator(err error) string {
	if text := err.Error(); strings.Contains(text, "\n") {
		return "\n"
	} else if strings.HasSuffix(text, ".") || strings.HasSuffix(text, "?") {
		return " "
	}
	return ". "
}

// Written adds to the error of a step that follows a commit that the transaction has committed, unless
// the error says so already. It loses its class, which would suggest writing again.
func Written(err error, id string) error {
	if err == nil || strings.Contains(err.Error(), "ransaction "+id+" has committed") {
		return err
	}
	return fmt.Errorf("%s%sTransaction %s has committed. Do not write it again", err.Error(), separator(err), id)
}

// RunAgain starts the advice that ends the message of InDoubt.
const RunAgain = "Run the same write again with"

// InDoubt returns the error of a transaction whose outcome could not be learnt. It has no other class, since a plain retry might apply it twice.
func InDoubt(cause error, id string) error {
	return Newf(ErrInDoubt, "%s. It is not known whether transaction %s has committed. %s --id %s, which applies it only if it has not",
		WithoutPromise(cause), id, RunAgain, ShellWord(id))
}

// AfterCommit returns the error of the round that follows a transaction. It loses any class that would suggest writing again.
func AfterCommit(err error, id string) error {
	if err == nil || strings.HasPrefix(err.Error(), "transaction "+id+" has committed") {
		return err
	}
	failed := fmt.Errorf("transaction %s has committed, but is not in the lake yet: %s. Do not write it again: run tarn tier", id, WithoutPromise(err))
	if errors.Is(err, ErrCorrupt) {
		return classed{failed, ErrCorrupt}
	}
	return failed
}
