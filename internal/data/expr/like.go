package expr

import (
	"errors"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/data/schema"
)

// like is LIKE if wanted, and otherwise NOT LIKE.
type like struct {
	column column
	wanted bool
	// segments are the parts of the pattern around each run of %.
	segments []segment
}

// segment holds the texts around each _ of a part of a pattern: at least one,
// and any of them may be empty.
type segment []string

func newLike(c column, pattern, escape string) (condition, error) {
	if !utf8.ValidString(pattern) {
		return nil, errors.New("the pattern is not UTF-8")
	}
	var (
		segments []segment
		current  segment
		text     strings.Builder
		escaped  bool
	)
	endText := func() {
		current = append(current, text.String())
		text.Reset()
	}
	for _, r := range pattern {
		switch {
		case !escaped && string(r) == escape:
			escaped = true
		case escaped || r != '%' && r != '_':
			text.WriteRune(r)
			escaped = false
		case r == '_':
			endText()
		case len(segments) == 0 || len(current) > 0 || text.Len() > 0:
			endText()
			segments, current = append(segments, current), nil
		}
	}
	if escaped {
		return nil, errors.New("the pattern ends with its escape character")
	}
	endText()
	if len(segments) == 0 && len(current) == 1 {
		return &comparison{c, equal, current[0]}, nil
	}
	return &like{c, true, append(segments, current)}, nil
}

func (l *like) negate() condition                 { return &like{l.column, !l.wanted, l.segments} }
func (l *like) values(int) ([]schema.Value, bool) { return nil, false }

// prefix returns the text that every match starts with, and whether that is all the pattern asks.
func (l *like) prefix() (prefix string, whole bool) {
	first := l.segments[0]
	return first[0], len(first) == 1 && len(l.segments) == 2 && slices.Equal(l.segments[1], segment{""})
}

func (l *like) mayMatch(extents []extent) bool {
	e := extents[l.column.slot]
	prefix, whole := l.prefix()
	// Cutting strings to one length keeps their order, so cut bounds bound the cut values.
	for _, bound := range []*schema.Value{&e.min, &e.max} {
		if text, known := (*bound).(string); known {
			*bound = text[:min(len(text), len(prefix))]
		}
	}
	outcomes := e.outcomes(prefix)
	if l.wanted {
		return outcomes&equal != 0
	}
	return e.hasValues() && (!whole || outcomes != equal)
}

func (l *like) eval(inputs []arrow.ArrayData, matches []byte) {
	values := stringsOf(inputs[l.column.slot])
	prefix, whole := l.prefix()
	for i := range matches {
		s := values.at(i)
		matches[i] = bit(strings.HasPrefix(s, prefix) && (whole || l.match(s)))
	}
	invertIf(!l.wanted, matches)
	clearNulls(inputs[l.column.slot], matches)
}

// match takes each inner segment at its earliest place, which leaves the most
// for those after it. So it never backtracks.
func (l *like) match(s string) bool {
	last := len(l.segments) - 1
	s, ok := l.segments[0].cutPrefix(s)
	if last == 0 {
		return ok && s == ""
	}
	for i := 1; ok && i < last; i++ {
		s, ok = l.segments[i].cutThrough(s)
	}
	return ok && l.segments[last].ends(s)
}

func (g segment) cutPrefix(s string) (rest string, ok bool) {
	s, ok = strings.CutPrefix(s, g[0])
	for _, text := range g[1:] {
		if !ok || s == "" {
			return "", false
		}
		_, size := utf8.DecodeRuneInString(s)
		s, ok = strings.CutPrefix(s[size:], text)
	}
	return s, ok
}

// cutThrough returns what follows the segment's first occurrence in s.
func (g segment) cutThrough(s string) (rest string, ok bool) {
	for s != "" {
		start := strings.Index(s, g[0])
		if start < 0 {
			break
		}
		if rest, ok := g.cutPrefix(s[start:]); ok {
			return rest, true
		}
		_, size := utf8.DecodeRuneInString(s[start:])
		s = s[start+size:]
	}
	return "", false
}

func (g segment) ends(s string) bool {
	for i := len(g) - 1; i > 0; i-- {
		before, ok := strings.CutSuffix(s, g[i])
		if !ok || before == "" {
			return false
		}
		_, size := utf8.DecodeLastRuneInString(before)
		s = before[:len(before)-size]
	}
	return strings.HasSuffix(s, g[0])
}
