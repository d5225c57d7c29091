package commitlog

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/ids"
)

type pinRecord struct {
	ID api.PinID `json:"id"`
	// Snapshots is keyed by UUID.
	Snapshots map[string]ids.SnapshotID `json:"snapshots"`
}

// pinState grows with the pins and with the rounds between them, and not with pins times tables.
type pinState struct {
	// Held is in order of number. It may have pins that have expired.
	Held []heldPin `json:"held,omitempty"`
	// Runs has each table's, by UUID, in order of number.
	Runs map[string][]pinRun `json:"runs,omitempty"`
	// Last is the number of the last pin.
	Last uint64 `json:"last,omitempty"`
}

type heldPin struct {
	ID     api.PinID `json:"id"`
	Number uint64    `json:"number"`
}

// pinRun says that the pins with the numbers [First, Last] have a table at one snapshot.
type pinRun struct {
	Snapshot ids.SnapshotID `json:"snapshot"`
	First    uint64         `json:"first"`
	Last     uint64         `json:"last"`
}

func (s *pinState) add(r *pinRecord) {
	s.Last++
	s.Held, s.Runs = append(s.Held, heldPin{r.ID, s.Last}), orMade(s.Runs)
	for uuid, snapshot := range r.Snapshots {
		runs := s.Runs[uuid]
		if n := len(runs) - 1; n >= 0 && runs[n].Snapshot == snapshot && runs[n].Last == s.Last-1 {
			runs[n].Last = s.Last
		} else {
			s.Runs[uuid] = append(runs, pinRun{snapshot, s.Last, s.Last})
		}
	}
}

func (s *pinState) release(id api.PinID) {
	s.Held = slices.DeleteFunc(s.Held, func(p heldPin) bool { return p.ID == id })
}

func (s *pinState) index(id api.PinID) int {
	return slices.IndexFunc(s.Held, func(p heldPin) bool { return p.ID == id })
}

// in returns the pins of a run that have not been released.
func (s *pinState) in(run pinRun) []heldPin {
	place := func(number uint64) int {
		i, _ := slices.BinarySearchFunc(s.Held, number, func(p heldPin, n uint64) int { return cmp.Compare(p.Number, n) })
		return i
	}
	return s.Held[place(run.First):place(run.Last+1)]
}

// prune drops the expired pins, and the runs that no pin is left in. It reports whether any had expired.
func (s *pinState) prune(now time.Time) bool {
	before := len(s.Held)
	s.Held = slices.DeleteFunc(s.Held, func(p heldPin) bool { return pinExpired(p.ID, now) })
	for uuid, runs := range s.Runs {
		s.Runs[uuid] = slices.DeleteFunc(runs, func(run pinRun) bool { return len(s.in(run)) == 0 })
	}
	maps.DeleteFunc(s.Runs, func(_ string, runs []pinRun) bool { return len(runs) == 0 })
	return len(s.Held) < before
}

func pinExpired(id api.PinID, now time.Time) bool { return !now.Before(id.Expires()) }
