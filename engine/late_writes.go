package engine

import (
	"cmp"
	"context"
	"slices"
	"sync"
)

// A batch that a coordinator has given up on may still reach the tablet's owner, after its load has
// been repeated and later writes acknowledged. Writer ids do not stop it: some loads have none, and
// the others' are forgotten once they finish. So each of a coordinator's errands says which writes
// it still waits for, and the owner refuses its others (R3). A new holding may have missed that
// news, so a write also names the holding that it is for.

// stamp goes with a coordinator's errand. Other errands have the zero value.
type stamp struct {
	// Number rises within an epoch.
	Epoch, Number uint64
	// Awaited has the numbers of the writes that the coordinator was waiting for.
	Awaited []uint64
	// Holding is the id that the bucket's last receipt gave.
	Holding uint64
}

func (s stamp) compare(other stamp) int {
	return cmp.Or(cmp.Compare(s.Epoch, other.Epoch), cmp.Compare(s.Number, other.Number))
}

// stamps is a table's part in that, as a coordinator and as an owner.
type stamps struct {
	mu      sync.Mutex
	given   uint64
	awaited []uint64
	heard   stamp
}

var (
	errLate         = unreachedf("the coordinator has given up on the write")
	errOtherHolding = unreachedf("the tablet has been taken over since the write was sent")
)

// stampErrand numbers an errand that is about to be sent. The caller calls done once it no longer waits for it.
func (t *Table) stampErrand(ctx context.Context, bucket int, errand any) (_ stamp, done func()) {
	o := officeOf(ctx)
	if o == nil || bucket == atCoordinator {
		return stamp{}, func() {}
	}
	s := &t.stamps
	s.mu.Lock()
	defer s.mu.Unlock()
	s.given++
	number := s.given
	if _, writes := errand.(writeRows); writes {
		s.awaited = append(s.awaited, number)
	}
	return stamp{o.epoch, number, slices.Clone(s.awaited), t.tablets[bucket].heldElsewhere.Load()}, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.awaited = slices.DeleteFunc(s.awaited, func(n uint64) bool { return n == number })
	}
}

func (s *stamps) hear(news stamp) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if news.compare(s.heard) > 0 {
		s.heard = news
	}
}

// checkAwaited is called when a write's turn has come, so one that passes is ahead of any that follows its retry.
func (at site) checkAwaited(epoch uint64) error {
	if err := at.checkEpoch(epoch); err != nil || at.sent.Number == 0 {
		return err
	} else if at.sent.Holding != at.holding {
		return errOtherHolding
	}
	s := &at.stamps
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.heard.Epoch != at.sent.Epoch || !slices.Contains(s.heard.Awaited, at.sent.Number) {
		return errLate
	}
	return nil
}
