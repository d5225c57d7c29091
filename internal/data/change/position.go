package change

import (
	"cmp"
	"encoding/binary"
	"errors"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// Position is where an event lies in its source. Its terms are those of Postgres,
// which sends transactions in the order of their commits, so that an event's own
// LSN rises only within its transaction. Simpler sources leave fields at zero.
type Position struct {
	// Commit is the LSN of the commit before the event's transaction, or 0 if that
	// is not known. For a snapshot's row it is the snapshot's LSN, and Offset is 0.
	Commit uint64
	// Offset is the event's own LSN.
	Offset uint64
	// Transaction is the transaction's id.
	Transaction uint64
	// Order rises, from above 0, through a run of events that share Commit and Offset.
	Order uint64
	// Head is a hash of the run's first event. Orders compare only if their runs start alike.
	Head uint64
	// Time is when the source made the change, and ReadAt when a snapshot read the row, in ms since 1970, or 0.
	// They are from two clocks. A stored position has the latest of each so far.
	Time, ReadAt uint64
	Flags        Flags
}

// SignBit is flipped in the value of a position column, so that as an Offset it keeps its order.
const SignBit = 1 << 63

// Flags say how a position belongs to a snapshot.
type Flags uint64

// The flags, which are stored.
const (
	// Snapshot marks a row of a snapshot that comes before the log, and First and Last its ends.
	Snapshot Flags = 1 << iota
	First
	Last
	// Replaces says that the snapshot stands for the whole table, whatever came before it.
	Replaces
	// Alone says that the bucket holds only rows of this snapshot.
	Alone
	// Reread marks a row that was read beside the log, by an incremental or a blocking
	// snapshot. It has no position in the log: Commit and Offset are those of an event before it.
	Reread
)

// Is reports whether p has any of the flags.
func (p Position) Is(flags Flags) bool { return p.Flags&flags != 0 }

const (
	positionBytes = 8 * 8
	// untimedBytes is the size of the positions that earlier releases stored, which end with Head.
	untimedBytes = 5 * 8
)

func (p *Position) parts() [8]*uint64 {
	return [...]*uint64{&p.Commit, &p.Offset, &p.Transaction, &p.Order, &p.Head, &p.Time, &p.ReadAt, (*uint64)(&p.Flags)}
}

// Append appends the position as it is stored.
func (p Position) Append(dst []byte) []byte {
	for _, part := range p.parts() {
		dst = binary.BigEndian.AppendUint64(dst, *part)
	}
	return dst
}

// ParsePosition undoes Append. No bytes are the zero position, which all others follow.
func ParsePosition(encoded []byte) (p Position, err error) {
	if n := len(encoded); n != 0 && n != untimedBytes && n != positionBytes {
		return p, errs.Corruptf("a source's position has %d bytes, not %d", n, positionBytes)
	}
	parts := p.parts()
	for i := range len(encoded) / 8 {
		*parts[i] = binary.BigEndian.Uint64(encoded[8*i:])
	}
	return p, nil
}

// beforeLog reports whether p is in a snapshot that has an LSN.
func (p Position) beforeLog() bool { return p.Commit != 0 && p.Offset == 0 }

func (p Position) latest() uint64 { return max(p.Time, p.ReadAt) }

// sameTransaction allows for a connector that has restarted: it may have missed commits, and so name an older one.
func (p Position) sameTransaction(last Position) bool {
	return p.Commit == last.Commit || p.Commit < last.Commit && p.Transaction != 0 && p.Transaction == last.Transaction
}

// SameRun reports whether p lies where last does in the log, as the rows of one statement or snapshot do. Such events are a run.
func (p Position) SameRun(last Position) bool {
	return p.Offset == last.Offset && (p.sameTransaction(last) || p.Commit == 0 || last.Commit == 0)
}

// Follows reports whether an event at p is still to be applied, after one at last.
func (p Position) Follows(last Position) bool {
	switch {
	case last == Position{}:
		return true
	case p.Is(Reread) && p.ReadAt != 0 && p.ReadAt != last.ReadAt && last.latest() != 0:
		return p.ReadAt > last.ReadAt
	case p.Is(Reread):
		// To write such a row again is harmless, until the log has moved on.
		return last.Is(Reread) && p.ReadAt != 0 || p.Commit == 0 && p.Offset == 0 || p.SameRun(last) || p.laterInLog(last)
	case last.Order == 0:
		return true // Only rows that were read beside the log came before.
	case p.Is(Snapshot) && p.ReadAt != 0 && p.ReadAt < last.ReadAt && p.SameRun(last):
		return p.Head == last.Head && p.Order > last.Order
	case p.SameRun(last):
		// A source that resumes inside a run counts it afresh. To repeat an event is then better than to lose one.
		return p.Head != last.Head || p.Order > last.Order
	}
	return p.laterInLog(last)
}

func (p Position) laterInLog(last Position) bool {
	switch {
	case p.sameTransaction(last):
		return p.Offset > last.Offset
	case p.beforeLog():
		return p.Commit > last.Commit && p.Commit >= last.Offset
	case p.Commit == 0:
		return last.beforeLog() || p.Offset > last.Offset && p.Offset >= last.Commit
	case last.Commit == 0:
		return max(p.Commit, p.Offset) > last.Offset
	default:
		return p.Commit > last.Commit
	}
}

// Diverges reports whether an event that does not follow last is too recent to be a repeat.
// Its source's log is then another one, as after a failover or a restore.
func (p Position) Diverges(last Position) bool {
	return !p.Is(Reread) && !p.SameRun(last) && last.latest() != 0 && p.latest() > last.latest()
}

// ErrDiverged is the cause for an event that Diverges.
var ErrDiverged = errors.New("the event lies behind the position of its --source, yet is later by source.ts_ms, so the source has had a failover or a restore. " +
	"After a failover, apply the events from this one on under a new --source name. After a restore, run 'tarn truncate' and take a new snapshot under a new name")

// Supersedes reports whether p, a row of a snapshot, is of a newer one than all up to last.
func (p Position) Supersedes(last Position) bool {
	if last.Order == 0 {
		return false
	} else if p.SameRun(last) {
		return p.Is(First) && last.ReadAt != 0 && p.ReadAt > last.ReadAt
	}
	return p.laterInLog(last)
}

// After returns what to remember once the event at p, which follows last, has been applied.
func (p Position) After(last Position) Position {
	if p.Is(Reread) {
		last.ReadAt, last.Flags = max(p.ReadAt, last.ReadAt), Reread
		return last
	}
	p.Commit, p.Time, p.ReadAt = max(p.Commit, last.Commit), max(p.Time, last.Time), max(p.ReadAt, last.ReadAt)
	return p
}

// Furthest returns one stored position that stands for several of one source.
func Furthest(positions []Position) Position {
	last := positions[0]
	for _, p := range positions[1:] {
		inLog, lastInLog := p, last
		inLog.Flags, lastInLog.Flags = p.Flags&^Reread, last.Flags&^Reread
		if p.Order != 0 && inLog.Follows(lastInLog) {
			p, last = last, p
		}
		last.Commit, last.Time, last.ReadAt = max(p.Commit, last.Commit), max(p.Time, last.Time), max(p.ReadAt, last.ReadAt)
	}
	return last
}

// StartOfRun returns a position just before the first event of p's run.
func (p Position) StartOfRun() Position {
	p.Order, p.Flags = orderStep-1, p.Flags&^(First|Last)
	return p
}

// Counter gives the events of one source their Order and Head.
type Counter struct{ last Position }

// orderStep leaves room to move an event behind its neighbour without renumbering any.
const orderStep = 2

// Next completes the position of the next event. hash is called if the event starts a run.
func (c *Counter) Next(p Position, hash func() uint64) Position {
	if p.Commit == 0 {
		p.Commit = c.last.Commit // The first transaction after a snapshot names no commit.
	}
	if c.last.Order > 0 && !p.Is(First) && p.Commit == c.last.Commit && p.Offset == c.last.Offset {
		p.Order, p.Head = c.last.Order+orderStep, c.last.Head
	} else {
		p.Order, p.Head = orderStep, hash()
	}
	c.last = p
	return p
}

// Skip leaves room in the current run for events that could not be read.
func (c *Counter) Skip(events int64) {
	if c.last.Order > 0 {
		c.last.Order += uint64(events) * orderStep
	}
}

// Last returns what Next last did, or zero.
func (c *Counter) Last() Position { return c.last }

// Behind returns a position after p and before the event that follows p.
func (p Position) Behind() Position {
	if p != (Position{}) {
		p.Order++
	}
	return p
}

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
