package errs

import (
	"fmt"
	"regexp"
	"strings"
)

// Suggest returns ` Did you mean "x"?` for the known name nearest to name, or
// nothing if none is near.
func Suggest(name string, known []string) string {
	const longestCompared = 256
	if len(name) > longestCompared {
		return ""
	}
	best, bestDistance := "", len(name)/3+2
	for _, candidate := range known {
		if d := editDistance(strings.ToLower(name), strings.ToLower(candidate)); d < bestDistance {
			best, bestDistance = candidate, d
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf(" Did you mean %q?", best)
}

var plainWord = regexp.MustCompile(`^\w[\w.,:+-]*$`)

// ShellWord quotes a word of a command that the user may paste.
func ShellWord(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
