package conform

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// Names returns the names of Arrow's fields.
func Names(fields []arrow.Field) []string {
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = f.Name
	}
	return names
}

// Match returns the table field that each input column names exactly.
// It refuses an unknown column, and two columns for one field.
func Match(names []string, table []schema.Field) ([]schema.Field, error) {
	matcher := NewMatcher(table)
	fields := make([]schema.Field, len(names))
	taken := make([]bool, len(table))
	for i, name := range names {
		at, err := matcher.Find(name)
		if err != nil {
			return nil, err
		} else if taken[at] {
			return nil, errs.Invalidf("the input has column %q twice. Leave one out", name)
		}
		taken[at], fields[i] = true, table[at]
	}
	return fields, nil
}

// Matcher finds a table's columns, or a struct's members, by name. An exact name always wins.
type Matcher struct {
	table []schema.Field
	// places holds, for each of the foldings that it allows, the field with each folded name.
	places []map[string]int
}

const ambiguous = -1

// foldings go from the strictest to the loosest.
var foldings = [...]func(string) string{
	func(name string) string { return name },
	func(name string) string { return strings.ToLower(strings.TrimSpace(name)) },
	func(name string) string {
		return strings.Map(func(r rune) rune {
			if r == '_' || r == '-' || unicode.IsSpace(r) {
				return -1
			}
			return unicode.ToLower(r)
		}, name)
	},
}

// NewMatcher takes exact names only. It is for input that has a schema, in which user_id and userid are two columns.
func NewMatcher(table []schema.Field) *Matcher { return newMatcher(table, 1) }

// NewCaseMatcher also ignores letter case and surrounding space. No two columns of a table differ by case alone.
func NewCaseMatcher(table []schema.Field) *Matcher { return newMatcher(table, 2) }

// NewHeaderMatcher also ignores spaces, _ and -. It is for headers, which are written for people to read.
func NewHeaderMatcher(table []schema.Field) *Matcher { return newMatcher(table, len(foldings)) }

func newMatcher(table []schema.Field, levels int) *Matcher {
	m := &Matcher{table: table, places: make([]map[string]int, levels)}
	for level := range m.places {
		m.places[level] = make(map[string]int, len(table))
		for at, f := range table {
			folded := foldings[level](f.Name)
			if _, taken := m.places[level][folded]; taken {
				at = ambiguous
			}
			m.places[level][folded] = at
		}
	}
	return m
}

func (m *Matcher) match(name string) (at, level int) {
	for level, places := range m.places {
		if at, ok := places[foldings[level](name)]; ok {
			return at, level
		}
	}
	return -1, 0
}

// Index returns the place of the one field that a name means, or -1.
func (m *Matcher) Index(name string) int {
	at, _ := m.match(name)
	return at
}

// Assign is Index for all the names of one input. A field goes to the name that is closest to its own, and
// the others get -1. Names that are equally close all get the field, and the caller must refuse them.
func (m *Matcher) Assign(names []string) []int {
	places, levels, closest := make([]int, len(names)), make([]int, len(names)), map[int]int{}
	for i, name := range names {
		places[i], levels[i] = m.match(name)
		if level, claimed := closest[places[i]]; !claimed || levels[i] < level {
			closest[places[i]] = levels[i]
		}
	}
	for i, at := range places {
		if levels[i] > closest[at] {
			places[i] = -1
		}
	}
	return places
}

// Find is Index with an error that suggests the nearest name.
func (m *Matcher) Find(name string) (int, error) {
	if at := m.Index(name); at >= 0 {
		return at, nil
	}
	hint := errs.Suggest(name, schema.Names(m.table))
	if near := NewHeaderMatcher(m.table).Index(name); near >= 0 {
		hint = fmt.Sprintf(" If it is the table's %q, give both one name: rename it in the input, or with 'tarn alter TABLE rename'.", m.table[near].Name)
	} else if hint == "" && len(m.table) <= 20 {
		hint = fmt.Sprintf(" The columns are %s.", strings.Join(schema.Names(m.table), ", "))
	}
	return -1, errs.Invalidf("the table has no column %.200q.%s", name, hint)
}
