// Package expect has the assertions that tests share. Each ends its test if it fails.
package expect

import (
	"errors"
	"strings"
	"testing"
)

// Equal compares two values. what names them in the failure.
func Equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

// Error wants an error of a class, whose message has each of the phrases.
func Error(t testing.TB, err, class error, phrases ...string) {
	t.Helper()
	if !errors.Is(err, class) {
		t.Fatalf("got error %v, want one of class %v", err, class)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Fatalf("the error %q does not say %q", err, phrase)
		}
	}
}
