package debezium

import (
	"fmt"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/source"
	"github.com/tarn-db/tarn/source/cell"
	"github.com/tarn-db/tarn/source/infer"
)

// Survey collects what a run of events says about their columns, before any of them is applied.
type Survey struct {
	opt    *Options
	values converter
	// previous is the schema of the event before the run, and last that of the latest event which had one.
	previous, last *connectField
	// versions has each list of columns, in the order of their first events, and seen their hashes.
	versions []version
	seen     map[uint64]bool
	// columns has every column, and indexes finds one by its name.
	columns []infer.Column
	indexes map[string]int
	mongo   bool
	reuses  []reuse
	members message
}

// A version is the columns that a source's table had for a while, from the event at on.
type version struct {
	*connectField
	// typed is false if the events have no schema, and the fields only names.
	typed, postgres bool
	at              source.Location
}

// maxVersions bounds a survey's memory.
const maxVersions = 10_000

// NewSurvey returns a survey for the events that follow state.
func NewSurvey(opt *Options, state State) *Survey {
	return &Survey{opt: opt, values: newConverter(opt, nil), previous: state.columns, seen: map[uint64]bool{}, indexes: map[string]int{}}
}

// Add takes the next event.
func (s *Survey) Add(e *Event) error {
	if len(s.columns) > schema.MaxColumns || len(s.versions) > maxVersions {
		return e.at.Fault("", fmt.Errorf("the events may have %d columns, in %d different lists", schema.MaxColumns, maxVersions))
	}
	leftOut := func(name string) bool { return s.opt.ignores(name) || e.flat && describesChange(name) }
	for _, name := range slices.DeleteFunc(e.reused, leftOut) {
		s.reuses = append(s.reuses, reuse{name, e.source.logOrder(), e.at})
		s.column(name).Declared = nil
		clear(s.seen)
	}
	s.mongo = s.mongo || e.source.isMongo()
	var fields []connectField
	switch {
	case e.columns != nil && e.columns != s.last:
		s.last = e.columns
		fields = slices.DeleteFunc(slices.Clone(e.columns.Fields), func(c connectField) bool { return leftOut(c.Field) })
		for _, c := range fields {
			declare(s.column(c.Field), c.columnType())
		}
		if !s.isNew(xxh3.HashString(e.schemaText)) {
			return nil
		}
	case e.columns == nil && e.after != "":
		s.members, _ = appendMembers(s.members[:0], e.after) // The Decoder reports a string that is not Unicode.
		s.members = slices.DeleteFunc(s.members, func(m member) bool { return leftOut(m.name) })
		var names uint64
		for _, m := range s.members {
			if c := s.column(m.name); !s.values.isPlaceholder(m.Cell) {
				c.Observe(asEventValue(m.Cell))
			}
			names = xxh3.HashStringSeed(m.name, names)
		}
		// Only a table's rows always have all its columns.
		if e.source.connector == "" || e.source.isMongo() || !s.isNew(names) {
			return nil
		}
		for _, m := range s.members {
			fields = append(fields, connectField{Field: strings.Clone(m.name)})
		}
	default:
		return nil
	}
	s.versions = append(s.versions, version{&connectField{Fields: fields}, e.columns != nil, e.source.isPostgres(), e.at})
	return nil
}

// asEventValue marks a word such as NA as a string, since an event has null for a null.
func asEventValue(v cell.Cell) cell.Cell {
	if word := cell.Normalize(v.Text); v.Form == cell.JSONString && v.Text != "NaN" && (cell.IsNullWord(word) || cell.IsErrorValue(word)) {
		v.Form = cell.MarkedString
	}
	return v
}

func (s *Survey) isNew(hash uint64) bool {
	seen := s.seen[hash]
	s.seen[hash] = true
	return !seen
}

func (s *Survey) column(name string) *infer.Column {
	at, known := s.indexes[name]
	if !known {
		at = len(s.columns)
		s.columns = append(s.columns, infer.NewColumn(strings.Clone(name), &s.opt.Cells))
		s.indexes[s.columns[at].Name] = at
	}
	return &s.columns[at]
}

// declare makes a column hold one more of the types that its source has had. Text holds any value.
func declare(c *infer.Column, t schema.Type) {
	switch {
	case c.Declared == nil || conform.Widens(*c.Declared, t):
	case conform.Widens(t, *c.Declared):
		return
	default:
		var both bool
		if t, both = infer.Widen(*c.Declared, t); !both {
			t = stringType
		}
	}
	c.Declared = &t
}

// Columns returns the columns of a new table. Those that the source adds later are left to Evolve, which knows what older rows have in them.
func (s *Survey) Columns() (columns []infer.Column) {
	for _, c := range s.columns {
		if c.Declared == nil && !s.mayBeRenamed(c.Name) || s.versions[0].member(c.Name) != nil {
			columns = append(columns, c)
		}
	}
	return columns
}

// mayBeRenamed reports whether a column first appears just as another goes.
func (s *Survey) mayBeRenamed(name string) bool {
	at := slices.IndexFunc(s.versions, func(v version) bool { return v.member(name) != nil })
	return at > 0 && slices.ContainsFunc(s.versions[at-1].Fields, func(c connectField) bool { return s.versions[at].member(c.Field) == nil })
}

// NameDocumentKey calls the _id of MongoDB's documents id, among a new table's columns, if that is the table's key.
func (s *Survey) NameDocumentKey(fields []schema.Field, key []string) {
	names := conform.NewMatcher(fields)
	if at := names.Index(documentKey); at >= 0 && s.mongo && slices.Contains(key, messageKey) && names.Index(messageKey) < 0 {
		fields[at].Name = messageKey
	}
}
