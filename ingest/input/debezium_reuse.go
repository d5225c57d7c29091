package input

import (
	"fmt"
	"maps"
	"slices"
)

// This file is about a source that gives up a column's name, and later gives it to another column.

// A logPlace orders two events of one table that have an ALTER TABLE between them.
type logPlace [2]uint64

func (p logPlace) before(other logPlace) bool { return slices.Compare(p[:], other[:]) < 0 }

// logPlace is zero for an event without a position.
func (s *eventSource) logPlace() logPlace {
	p, _ := s.place() // Only --source needs one.
	if s.lsn != "" || s.sequence != "" {
		return logPlace{0, p.Offset}
	}
	return logPlace{p.Commit, p.Offset}
}

// A nameHistory has the source's latest columns, which it has had since at, and the names that it has given up.
type nameHistory struct {
	columns *connectField
	at      logPlace
	gone    map[string]bool
}

// advance returns the names that the columns use again. Those of a replayed event say nothing.
func (h *nameHistory) advance(columns *connectField, at logPlace) (reused []string) {
	if columns == nil || !h.at.before(at) {
		return nil
	}
	gone := maps.Collect(maps.All(h.gone)) // Earlier copies of h are read again.
	if h.columns != nil {
		for _, c := range h.columns.Fields {
			if columns.member(c.Field) == nil {
				gone[c.Field] = true
			}
		}
	}
	for _, c := range columns.Fields {
		if gone[c.Field] {
			delete(gone, c.Field)
			reused = append(reused, c.Field)
		}
	}
	*h = nameHistory{columns, at, gone}
	return reused
}

// A reuse is the first event in which a name stands for a new column.
type reuse struct {
	name string
	at   logPlace
	file *file
	line int64
}

// checkReuses keeps the values of a column that the source has dropped from passing for those of its namesake.
func (e *Evolution) checkReuses(reuses []reuse) error {
	e.reusedAt = map[string]logPlace{}
	for _, r := range reuses {
		if _, givenUp := e.Former[r.name]; !givenUp {
			err := fmt.Errorf("the source has dropped the column %q, and now has a new one of that name. Drop the old values, and run this again:\n%s",
				r.name, e.alter("drop", r.name))
			return r.file.rowError(r.line, "", e.adviseCreate(err))
		}
		e.reusedAt[r.name] = r.at
	}
	return nil
}

// isFormer reports whether an event means, by name, a column that has since given the name to another.
func (m *Mapping) isFormer(e *event, name string) bool {
	at, isReused := m.reusedAt[name]
	return isReused && e.source.logPlace().before(at)
}
