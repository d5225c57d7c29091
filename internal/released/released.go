// Package released lets tests hold an interface to what releases have promised. The promises
// are lines in the files beside this one. A line may be added, and never removed or changed.
package released

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var record = flag.Bool("record", false, "add what is new in an interface to its file in internal/released")

// Check compares the lines that describe an interface with the file at path.
func Check(t *testing.T, path string, lines []string) {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	promised := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	for _, line := range promised {
		if !slices.Contains(lines, line) {
			t.Errorf("%s has promised this, and programs that use it would break:\n\t%s", filepath.Base(path), line)
		}
	}
	added := slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(promised, line) })
	if len(added) > 0 && !*record {
		t.Errorf("These are new. If they are to be kept for good, run this test with -record:\n\t%s", strings.Join(added, "\n\t"))
	} else if len(added) > 0 {
		all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(promised, added))))
		if err := os.WriteFile(path, []byte(strings.Join(all, "\n")+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}
