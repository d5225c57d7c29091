package errs

import (
	"errors"
	"strings"
	"testing"
)

func TestR19TheIDToRunAgainWithIsOneWordOfAShell(t *testing.T) {
	for id, want := range map[string]string{"auto-1f": "auto-1f", "week 1": "'week 1'", "it's $HOME;": `'it'\''s $HOME;'`} {
		if got := InDoubt(errors.New("lost"), id).Error(); !strings.Contains(got, "--id "+want+", ") {
			t.Errorf("%q lacks --id %s", got, want)
		}
	}
}

func TestR19OneAttemptsAbortIsNoPromiseAboutItsTransaction(t *testing.T) {
	for _, cause := range []string{"lost", "lost.", `Did you mean "x"?`, "lost. Run:\ntarn tier t"} {
		aborted := Unwritten(errors.New(cause))
		for _, err := range []error{InDoubt(aborted, "x"), AfterCommit(aborted, "x")} {
			if got := err.Error(); strings.Contains(got, NothingWritten) || !strings.Contains(got, strings.TrimSuffix(cause, ".")) {
				t.Errorf("got %q", got)
			}
		}
	}
}
