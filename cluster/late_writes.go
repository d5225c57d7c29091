package cluster

import (
	"cmp"
	"slices"
	"sync"

	"github.com/tarn-db/tarn/engine/table"
)

// A batch that a coordinator has given up on may still reach the tablet's owner, after its load has
// been repeated and later writes acknowledged. Writer ids do not stop it: some loads have none, and
// the others' are forgotten once they finish. So each of a coordinator's requests says which writes
// it still waits for, and the owner refuses its others (R3). A new ownership may have missed that
// news, so a write also names the ownership that it is for.

// stamp goes with a coordinator's request. Other requests have the zero value.
type stamp struct {
	// Number rises within an epoch.
	Epoch, Number uint64
	// Awaited has the numbers of the writes that the coordinator was waiting for.
	Awaited []uint64
	// Ownership is the id that the bucket's last reply gave.
	Ownership uint64
}

// stamps has what a node has sent as a table's coordinator, and the newest that it has heard as an owner.
type stamps struct {
	mu      sync.Mutex
	given   uint64
	awaited []uint64
	heard   stamp
}

var (
	errLate           = unreachedf("the coordinator has given up on the write")
	errOtherOwnership = unreachedf("the tablet has been taken over since the write was sent")
)

// stamp numbers a request that is about to be sent. The caller calls done once it no longer waits for it.
func (b bucket) stamp(request any) (_ stamp, done func()) {
	if b.epoch == table.NoEpoch {
		return stamp{}, func() {}
	}
	s := &b.shared.stamps
	s.mu.Lock()
	defer s.mu.Unlock()
	s.given++
	number := s.given
	if _, isWrite := request.(write); isWrite {
		s.awaited = append(s.awaited, number)
	}
	return stamp{b.epoch, number, slices.Clone(s.awaited), b.shared.slots[b.number].ownedElsewhere.Load()}, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.awaited = slices.DeleteFunc(s.awaited, func(n uint64) bool { return n == number })
	}
}

func (s *stamps) hear(news stamp) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cmp.Or(cmp.Compare(news.Epoch, s.heard.Epoch), cmp.Compare(news.Number, s.heard.Number)) > 0 {
		s.heard = news
	}
}

// CheckWrite is called when a write's turn has come, so one that passes is ahead of any that follows its retry.
func (c *ownerCall) CheckWrite() error {
	if err := c.shared.checkEpoch(c.epoch); err != nil || c.stamp.Number == 0 {
		return err
	} else if c.stamp.Ownership != c.ownership.id {
		return errOtherOwnership
	}
	s := &c.shared.stamps
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.heard.Epoch != c.stamp.Epoch || !slices.Contains(s.heard.Awaited, c.stamp.Number) {
		return errLate
	}
	return nil
}
