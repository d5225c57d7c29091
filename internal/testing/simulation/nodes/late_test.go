package nodes

import (
	"testing"

	"github.com/tarn-db/tarn/internal/api"
)

// onEachLoad plays with a load that adds 1 to key 0. A gives up on its first batch, which is then still on its way to C.
func onEachLoad(t *testing.T, play func(s *transcript, again func())) {
	for what, options := range map[string]api.LoadRequest{"a load": {}, "an export, which has no writer id": {LoadOptions: api.LoadOptions{DeleteMissing: true}}} {
		t.Run(what, func(t *testing.T) {
			s, input := ownedByC(t), load(numbered(1, false), options)
			s.ok(s.a.do(tier)) // A now knows C's ownership epoch.
			s.next(s.a, sendsRows, landsLate)
			s.refused("the first try", s.a.do(input))
			play(s, func() { s.ok(s.a.do(input)) })
		})
	}
}

// overwrite adds 2 to key 0. The round that commits that forgets the load's writer.
func (s *transcript) overwrite() {
	s.Helper()
	s.ok(s.a.do(add(anonymous, 2, 0)))
	s.ok(s.a.do(tier))
}

func TestR3ABatchThatLandsAfterItsLoadHasFinishedChangesNothing(t *testing.T) {
	onEachLoad(t, func(s *transcript, again func()) {
		again()
		s.overwrite()
		s.land()
		s.expect(s.a, "0=1,2")
	})
}

func TestR3ALateBatchChangesNothingAfterItsTabletHasMovedAwayAndBack(t *testing.T) {
	onEachLoad(t, func(s *transcript, again func()) {
		s.place(s.a, s.b)
		again()
		s.overwrite()
		// C hears nothing from A. Its first write only finds that its old ownership has been fenced.
		s.place(s.a, s.c)
		s.refused("a write to the old ownership", s.c.do(add(anonymous, 3, 0)))
		s.ok(s.c.do(add(anonymous, 3, 0)))
		s.land()
		s.expect(s.a, "0=1,2,3")
	})
}

func TestR3ALateBatchIsRefusedIfItsOwnerHearsOfTheRetryBeforeItsTurn(t *testing.T) {
	for _, successor := range []bool{false, true} {
		s, options := ownedByC(t), api.LoadRequest{LoadOptions: api.LoadOptions{NoTier: true, Source: "s"}}
		// 1. A gives up on a batch. It reaches C, which is held up before it can queue it.
		s.next(s.a, sendsRows, landsLate)
		s.refused("the first try", s.a.do(load(numbered(1, true), options)))
		arrived := s.next(s.c, func(c call) bool { return c.to == theLake }, isSlow)
		s.release(sendsRows)
		<-arrived
		// 2. A, or B in its place, asks C how far the stream has come.
		coordinator := s.a
		if successor {
			coordinator = s.b
			s.place(s.b, s.c)
		}
		finish := s.stall(coordinator, load(numbered(9, true), options), sendsRows, pausesBefore)
		// 3. The late batch goes on first. If it were applied, the retry would be overtaken.
		s.land()
		s.ok(finish())
		s.expect(coordinator, oneToNine)
	}
}

func TestAWriteIsNotRefusedForAnotherThatWasGivenUpOn(t *testing.T) {
	loadOf := func(number, key int) request {
		return load(batchOf(columns, number, []int{key}), api.LoadRequest{LoadOptions: api.LoadOptions{NoTier: true}})
	}
	for what, slow := range map[string]request{"a write": add(anonymous, 1, 0), "a load": loadOf(1, 0)} {
		t.Run(what, func(t *testing.T) {
			s := ownedByC(t)
			finish := s.stall(s.a, slow, sendsRows, isSlow)
			s.next(s.a, sendsRows, fails)
			s.refused("the load that gives up", s.a.do(loadOf(2, 1)))
			s.ok(s.a.do(loadOf(3, 2)))
			s.ok(finish())
			s.expect(s.a, "0=1 2=3")
		})
	}
}

func TestALoadsFirstBatchFindsTheOwnershipThatItIsFor(t *testing.T) {
	s := newTranscript(t, "iceberg", 1)
	s.place(s.a, s.c)
	s.ok(s.a.do(load(numbered(1, false), api.LoadRequest{LoadOptions: api.LoadOptions{NoTier: true}, Fresh: true})))
	s.expect(s.a, "0=1")
}
