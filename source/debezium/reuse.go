package debezium

import (
	"fmt"
	"maps"
	"slices"

	"github.com/tarn-db/tarn/source"
)

// This file is about a source that gives up a column's name, and later gives it to another column.

// A logOrder orders two events of one table that have an ALTER TABLE between them.
type logOrder [2]uint64

func (p logOrder) before(other logOrder) bool { return slices.Compare(p[:], other[:]) < 0 }

// logOrder is zero for an event without a position.
func (s *sourceInfo) logOrder() logOrder {
	p, _ := s.logPosition() // Only --source needs one.
	if s.lsn != "" || s.sequence != "" {
		return logOrder{0, p.Offset}
	}
	return logOrder{p.Commit, p.Offset}
}

// A nameHistory has the source's latest columns, which it has had since at, and the names that it has given up.
type nameHistory struct {
	columns *connectField
	at      logOrder
	gone    map[string]bool
}

// advance takes the columns of an event, and returns the given-up names that they use again. It ignores a replayed event.
func (h *nameHistory) advance(columns *connectField, at logOrder) (reused []string) {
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
	name     string
	at       logOrder
	location source.Location
}

// checkReuses keeps the values of a column that the source has dropped from passing for those of its namesake.
func (e *evolution) checkReuses(reuses []reuse) error {
	e.reusedAt = map[string]logOrder{}
	for _, r := range reuses {
		if _, givenUp := e.former[r.name]; !givenUp {
			err := fmt.Errorf("the source has dropped the column %q, and now has a new one of that name. Drop the old values, and run this again:\n%s",
				r.name, e.alterCommand("drop", r.name))
			return r.location.Fault("", e.adviseCreate(err))
		}
		e.reusedAt[r.name] = r.at
	}
	return nil
}

// isFormer reports whether an event means, by name, a column that has since given the name to another.
func (m *Mapping) isFormer(e *Event, name string) bool {
	at, isReused := m.reusedAt[name]
	return isReused && e.source.logOrder().before(at)
}
