package input

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/tarn-db/tarn/internal/text"
)

// The functions here check JSON and cut it into cells without copying it. They
// keep each number's digits, and take the NaN and Infinity that Python writes.
// Each takes text that starts with what it reads, and returns the rest.

const maxJSONDepth = 128

// A visitor receives an object's members, or an array's elements with no name.
type visitor func(name string, value cell) error

func skipSpace(s string) string {
	for s != "" && (s[0] == ' ' || s[0] == '\n' || s[0] == '\r' || s[0] == '\t') {
		s = s[1:]
	}
	return s
}

func unexpected(s, wanted string) error {
	if s == "" {
		return errShort
	}
	if end := strings.IndexAny(s, "\r\n"); end > 0 {
		s = s[:end]
	}
	return fmt.Errorf("the JSON needs %s at %s", wanted, text.Quote(s))
}

// scanParts reads an object or an array. With no visitor it only checks it.
func scanParts(s string, depth int, visit visitor) (rest string, err error) {
	if depth > maxJSONDepth {
		return "", fmt.Errorf("the JSON is nested more than %d deep", maxJSONDepth)
	}
	isObject, closer := s[0] == '{', "]"
	if isObject {
		closer = "}"
	}
	if s = skipSpace(s[1:]); strings.HasPrefix(s, closer) {
		return s[1:], nil
	}
	for {
		var name string
		if isObject {
			if name, s, err = scanString(s); err != nil {
				return "", err
			}
			if s = skipSpace(s); !strings.HasPrefix(s, ":") {
				return "", unexpected(s, "a colon")
			}
			s = skipSpace(s[1:])
		}
		var value cell
		if value, s, err = scanValue(s, depth); err == nil && visit != nil {
			err = visit(name, value)
		}
		if err != nil {
			return "", err
		}
		if s = skipSpace(s); strings.HasPrefix(s, closer) {
			return s[1:], nil
		}
		if !strings.HasPrefix(s, ",") {
			return "", unexpected(s, "a comma or "+closer)
		}
		s = skipSpace(s[1:])
	}
}

func scanValue(s string, depth int) (value cell, rest string, err error) {
	switch {
	case s == "":
		return value, "", errShort
	case s[0] == '"':
		value.text, rest, err = scanString(s)
		value.form = jsonString
		return value, rest, err
	case s[0] == '{' || s[0] == '[':
		rest, err = scanParts(s, depth+1, nil)
		return cell{s[:len(s)-len(rest)], nestedJSON}, rest, err
	}
	end := 0
	for end < len(s) && s[end] > ' ' && s[end] != ',' && s[end] != '}' && s[end] != ']' {
		end++
	}
	switch word := s[:end]; {
	case end == len(s):
		return value, "", errShort
	case word == "null":
		return cell{form: null}, s[end:], nil
	case word == "true", word == "false", word == "NaN", word == "Infinity", word == "-Infinity", isJSONNumber(word):
		return cell{word, literal}, s[end:], nil
	default:
		return value, "", unexpected(s, "a value")
	}
}

func isJSONNumber(word string) bool {
	_, ok := text.ParseNumber(word)
	return ok && !hasCodePrefix(word)
}

func scanString(s string) (value, rest string, err error) {
	if !strings.HasPrefix(s, `"`) {
		return "", "", unexpected(s, "a name in double quotes")
	}
	escaped := false
	for i := 1; i < len(s); i++ {
		switch c := s[i]; {
		case c == '\\':
			escaped = true
			i++
		case c < ' ':
			return "", "", errors.New("a JSON string is not closed, or holds a control character")
		case c == '"' && escaped:
			value, err = unescape(s[:i+1])
			return value, s[i+1:], err
		case c == '"':
			return s[1:i], s[i+1:], nil
		}
	}
	return "", "", errShort
}

// wholeEscapes matches a string in which every surrogate has its other half.
var wholeEscapes = regexp.MustCompile(`(?i)^(?:[^\\]|\\[^u]|\\u(?:[^d]|d[0-7]|d[89ab]..\\ud[c-f]))*$`)

func unescape(quoted string) (string, error) {
	var value string
	if err := json.Unmarshal([]byte(quoted), &value); err != nil {
		return "", err
	}
	// The library replaces what it cannot decode.
	if strings.ContainsRune(value, utf8.RuneError) && (!utf8.ValidString(quoted) || !wholeEscapes.MatchString(quoted)) {
		return "", fmt.Errorf("the JSON string %s is not valid Unicode", text.Quote(quoted[1:len(quoted)-1]))
	}
	return value, nil
}
