// Package merge holds the merge engines, which decide what a write does to a key.
package merge

import (
	"slices"
	"strings"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
)

// Stored is what a key has: a row, a tombstone, or neither.
type Stored struct {
	Row []byte
	// Tombstone is the delete that last removed the key, if it asked to be remembered.
	Tombstone []byte
}

// Change is one incoming row. For a delete, only its key and its version are set.
type Change struct {
	Row    []byte
	Delete bool
}

// Action is what an engine decides.
type Action int

// The actions. Ignore is a Keep that is counted apart.
const (
	Keep Action = iota
	Ignore
	Replace
	Delete
)

// Decision is an action. Row is the new row for Replace, and the tombstone, if any, for Delete.
type Decision struct {
	Action Action
	Row    []byte
}

// Engine is a pure function (R4) of rows in one layout. An error is bad input, and refuses the batch.
type Engine func(Stored, Change) (Decision, error)

// Kind names an engine.
type Kind string

const (
	Last      Kind = "last"
	First     Kind = "first"
	Versioned Kind = "versioned"
	Aggregate Kind = "aggregate"
)

// Config is a table's choice of engine. Columns are named by field id.
type Config struct {
	Kind      Kind             `json:"kind"`
	Version   int              `json:"version,omitempty"`
	Functions map[int]Function `json:"functions,omitempty"`
}

// Options is what may differ from write to write.
type Options struct {
	// Partial says that rows may have absent columns.
	Partial bool
	// Overwrite stores a row as it is given, as an UPDATE does, whatever the engine would keep.
	Overwrite     bool
	IgnoreDeletes bool
	// ListDelimiter goes between the values of listagg.
	ListDelimiter string
}

// New returns an engine that one goroutine at a time may use.
func (c Config) New(layout *row.Layout, options Options) Engine {
	m := &merger{Options: options, layout: layout, version: layout.Schema.Index(c.Version)}
	upsert, remove := m.replace, deleteAlways
	switch c.Kind {
	case First:
		upsert = m.keepFirst
	case Versioned:
		upsert, remove = m.replaceIfNewer, m.deleteIfNewer
	case Aggregate:
		for _, f := range layout.Schema.Fields {
			m.folds = append(m.folds, c.Function(f.ID).fold(f.Type, options))
		}
		upsert = m.combine
	}
	if options.Overwrite {
		upsert = m.overwrite()
	}
	return func(stored Stored, change Change) (Decision, error) {
		switch {
		case !change.Delete:
			return upsert(stored, change.Row)
		case options.IgnoreDeletes:
			return Decision{Action: Ignore}, nil
		}
		return remove(stored, change.Row)
	}
}

// CanRefuse reports whether a row that is valid on its own can be refused for what its key holds.
func (c Config) CanRefuse(columns *schema.Schema, key []int, partial bool) bool {
	return slices.ContainsFunc(columns.Fields, func(f schema.Field) bool {
		needed := f.Required && f.Default == nil && f.ID != c.Version && !slices.Contains(key, f.ID)
		return partial && needed || functions[c.Functions[f.ID]].canRefuse
	})
}

type merger struct {
	Options
	layout  *row.Layout
	version int
	// folds is nil unless the engine aggregates.
	folds            []fold
	stored, incoming [][]byte
}

func deleteAlways(Stored, []byte) (Decision, error) { return Decision{Action: Delete}, nil }

func (m *merger) keepFirst(stored Stored, r []byte) (Decision, error) {
	if stored.Row != nil {
		return Decision{Action: Keep}, nil
	}
	return m.replace(stored, r)
}

// overwrite still shows an aggregate's functions the row, as a key's first, so that they check it.
func (m *merger) overwrite() func(Stored, []byte) (Decision, error) {
	plain := &merger{Options: m.Options, layout: m.layout}
	return func(stored Stored, r []byte) (Decision, error) {
		decision, err := plain.replace(stored, r)
		if err != nil || m.folds == nil {
			return decision, err
		}
		return m.combine(Stored{}, decision.Row)
	}
}

func (m *merger) replace(stored Stored, r []byte) (Decision, error) {
	if m.Partial {
		return m.combine(stored, r)
	}
	return Decision{Replace, r}, nil
}

// older reports whether r's version is below that of the key's row or tombstone.
func (m *merger) older(r []byte, stored Stored) bool {
	held := stored.Row
	if held == nil {
		held = stored.Tombstone
	}
	return held != nil && schema.PlainInt(m.layout.Field(r, m.version)) < schema.PlainInt(m.layout.Field(held, m.version))
}

func (m *merger) replaceIfNewer(stored Stored, r []byte) (Decision, error) {
	if m.older(r, stored) {
		return Decision{Action: Keep}, nil
	}
	return m.replace(stored, r)
}

func (m *merger) deleteIfNewer(stored Stored, r []byte) (Decision, error) {
	switch {
	case m.layout.Field(r, m.version) == nil:
		return Decision{Action: Delete}, nil
	case m.older(r, stored):
		return Decision{Action: Keep}, nil
	}
	return Decision{Delete, r}, nil
}

// combine builds the new row column by column.
func (m *merger) combine(stored Stored, r []byte) (_ Decision, err error) {
	m.incoming, m.stored = m.layout.Split(m.incoming[:0], r), m.stored[:0]
	isNew := stored.Row == nil
	if !isNew {
		m.stored = m.layout.Split(m.stored, stored.Row)
	}
	for column, value := range m.incoming {
		f := &m.layout.Schema.Fields[column]
		switch absent := row.IsAbsent(value); {
		case absent && !isNew:
			value = m.stored[column]
		case absent && f.Required && f.Default == nil:
			err = errs.Invalidf("the key is new, so this required column needs a value")
		case absent:
			value = f.Default
		case m.folds != nil && isNew:
			value, err = m.folds[column](nil, value, true)
		case m.folds != nil:
			value, err = m.folds[column](m.stored[column], value, false)
		}
		if err != nil {
			return Decision{}, errs.Invalidf("key (%s), column %q: %w", m.describeKey(r), f.Name, err)
		}
		m.incoming[column] = value
	}
	return Decision{Replace, m.layout.Join(m.incoming)}, nil
}

func (m *merger) describeKey(r []byte) string {
	var values []string
	for _, column := range m.layout.KeyColumns() {
		t := m.layout.Schema.Fields[column].Type
		value := string(text.Append(nil, t, m.layout.Value(r, column)))
		if t.Kind == schema.String {
			value = text.Quote(value)
		}
		values = append(values, value)
	}
	return strings.Join(values, ", ")
}
