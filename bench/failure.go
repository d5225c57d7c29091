package main

import "errors"

// failure is the panic by which check ends a group or a task, as Fatal ends a test.
// So whatever runs on another goroutine must return its error instead, or run under attempt.
type failure struct{ err error }

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// attempt runs work, and returns the error with which check ended it, if any.
func attempt(work func()) (err error) {
	defer func() { err = errorOf(recover()) }()
	work()
	return nil
}

// cleanUp must be deferred. It adds the error of do to any failure that is under way.
func cleanUp(do func() error) { check(errors.Join(errorOf(recover()), do())) }

func errorOf(recovered any) error {
	failed, ok := recovered.(failure)
	if !ok && recovered != nil {
		panic(recovered)
	}
	return failed.err
}
