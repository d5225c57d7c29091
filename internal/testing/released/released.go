// Package released lets tests hold an interface to what releases have promised: that a program which
// follows the manual, --help or the Go examples keeps working. The promises are lines in the files beside
// this one. A line may go only with an upgrade step in CHANGELOG.md that names it.
package released

import (
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var record = flag.Bool("record", false, "bring an interface's file in internal/testing/released up to date")

// root returns the repository, which is above the folder of any test.
func root() string {
	dir := "."
	for range 5 {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
		dir = filepath.Join(dir, "..")
	}
	return dir
}

// Everything is for an interface that users are shown whole, as --help shows every flag.
func Everything(string) bool { return true }

// Check compares the lines that describe an interface with the named file. It takes as new promises those that shown accepts.
func Check(t *testing.T, file string, lines []string, shown func(line string) bool) {
	t.Helper()
	path := filepath.Join(root(), "internal", "testing", "released", file)
	promised := strings.FieldsFunc(read(t, path), func(r rune) bool { return r == '\n' || r == '\r' })
	next, broken := update(promised, lines, shown, read(t, filepath.Join(root(), "CHANGELOG.md")))
	for _, line := range broken {
		t.Errorf("Programs that use this would break. If users gain by that, name %s in an upgrade step of CHANGELOG.md:\n\t%s", nameIn(line), line)
	}
	changed := slices.Concat(without(next, promised), without(promised, next))
	if len(changed) > 0 && !*record {
		t.Errorf("These are new, or have an upgrade step. To record that in %s, run this test with -record:\n\t%s", file, strings.Join(changed, "\n\t"))
	} else if len(changed) > 0 {
		if err := os.WriteFile(path, []byte(strings.Join(next, "\n")+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

// update returns the promises from now on, and those among them that the interface breaks.
func update(promised, lines []string, shown func(string) bool, changelog string) (next, broken []string) {
	steps := codeIn(upgradeSteps(changelog))
	broken = slices.DeleteFunc(without(promised, lines), func(line string) bool { return mentions(steps, nameIn(line)) })
	next = slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return !slices.Contains(promised, line) && !shown(line) })
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(next, broken)))), broken
}

// upgradeSteps returns the changelog's first section of them, which is that of the newest release.
func upgradeSteps(changelog string) string {
	_, steps, _ := strings.Cut(changelog, "### Upgrading")
	steps, _, _ = strings.Cut(steps, "\n#")
	return steps
}

// Shown accepts the lines whose names occur in the manual's code or in the Go examples.
func Shown(t *testing.T) func(line string) bool {
	t.Helper()
	pages, _ := filepath.Glob(filepath.Join(root(), "docs", "*.md")) // The pattern is valid.
	code := read(t, filepath.Join(root(), "example_test.go"))
	for _, page := range append(pages, filepath.Join(root(), "README.md")) {
		code += codeIn(read(t, page))
	}
	return func(line string) bool { return mentions(code, nameIn(line)) }
}

var quoted = regexp.MustCompile("(?s)```.*?```|`[^`]+`")

func codeIn(markdown string) string { return strings.Join(quoted.FindAllString(markdown, -1), "") }

// nameIn returns what a user would call the thing that a line describes.
func nameIn(line string) string {
	words := strings.Fields(line)
	if at := slices.IndexFunc(words, func(word string) bool { return strings.HasPrefix(word, "-") }); at >= 0 {
		return words[at]
	} else if words[0] == "tarn" || words[0] == "option" {
		return words[len(words)-1]
	}
	name, _, _ := strings.Cut(words[0], "(")
	return name[strings.LastIndex(name, ".")+1:]
}

func mentions(text, name string) bool {
	return regexp.MustCompile(`(^|[^\w-])` + regexp.QuoteMeta(name) + `($|[^\w-])`).MatchString(text)
}

func without(all, others []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(line string) bool { return slices.Contains(others, line) })
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}
