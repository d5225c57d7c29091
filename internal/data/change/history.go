package change

import (
	"cmp"
	"errors"
)

// remembered is the least number of runs, and of one run's events, that a History knows again.
const remembered = 500_000

// History tells a repeated event from one that comes out of order. A table would skip both as applied, and so lose the second.
// Copies of a History share its maps, and an input may be read again from an earlier copy.
type History struct {
	highest       Position
	recent, older map[uint64]struct{}
	// first identifies the first event of the highest run, and run has the Order of each later one.
	first uint64
	run   map[uint64]uint64
}

var errOutOfOrder = errors.New("the event lies before an earlier one in its source, and is not a repeat, so --source would lose it. " +
	"Give each partition of a topic its own run and --source name, or leave --source out")

// Admit notes the next event, whose content has the hash id, and reports whether the input has had it before.
func (h *History) Admit(p Position, id uint64) (repeat bool, err error) {
	run := cmp.Or(p.Offset, p.Commit)
	switch sameRun := h.highest != (Position{}) && p.SameRun(h.highest); {
	case sameRun && !p.Supersedes(h.highest):
		if order, seen := h.run[id]; id == h.first || seen && order <= h.highest.Order {
			return true, nil
		} else if h.run == nil {
			h.run = map[uint64]uint64{}
		}
		if len(h.run) < remembered {
			h.run[id] = p.Order
		}
	case sameRun || p.Follows(h.highest):
		if h.recent == nil || len(h.recent) >= remembered {
			h.recent, h.older = map[uint64]struct{}{}, h.recent
		}
		h.recent[run], h.first, h.run = struct{}{}, id, nil
	case p.Diverges(h.highest):
		return false, ErrDiverged
	default:
		_, recent := h.recent[run]
		if _, older := h.older[run]; !recent && !older {
			return false, errOutOfOrder
		}
		return true, nil
	}
	h.highest = p.After(h.highest)
	return false, nil
}
