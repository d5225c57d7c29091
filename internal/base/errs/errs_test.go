package errs

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"
)

func TestClassIsFoundButNotShown(t *testing.T) {
	err := fmt.Errorf("scan: %w", Corruptf("%s: %w", "100%.parquet", fs.ErrNotExist))
	if want := "scan: 100%.parquet: file does not exist"; err.Error() != want {
		t.Errorf("got %q, want %q", err, want)
	}
	if !errors.Is(err, ErrCorrupt) || !errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrInvalid) {
		t.Errorf("%v should be ErrCorrupt and fs.ErrNotExist, and nothing else", err)
	}
	if !errors.Is(Invalidf("x"), ErrInvalid) || !errors.Is(Newf(ErrRetry, "x"), ErrRetry) {
		t.Error("an error lacks the class that it was given")
	}
}

func TestSuggest(t *testing.T) {
	long := strings.Repeat("a", 300)
	known := []string{"price", "prices", "Region", "id", long}
	for name, want := range map[string]string{
		"prise": "price", "pricess": "prices", "REGOIN": "Region", "idd": "id",
		"customer": "", "x": "", "": "", long + "b": "",
	} {
		if want != "" {
			want = fmt.Sprintf(" Did you mean %q?", want)
		}
		if got := Suggest(name, known); got != want {
			t.Errorf("Suggest(%.20q) = %q, want %q", name, got, want)
		}
	}
}

func TestEditDistance(t *testing.T) {
	for _, c := range []struct {
		a, b string
		want int
	}{{"", "", 0}, {"", "abc", 3}, {"abc", "abc", 0}, {"abc", "ac", 1}, {"ab", "ba", 2}, {"kitten", "sitting", 3}} {
		if got, back := editDistance(c.a, c.b), editDistance(c.b, c.a); got != c.want || back != c.want {
			t.Errorf("from %q to %q is %d and back is %d, want %d", c.a, c.b, got, back, c.want)
		}
	}
}
