package nodes

import (
	"testing"

	"github.com/tarn-db/tarn/snapshot"
)

func TestR16ATruncateThatIsCutOffIsFinishedOnce(t *testing.T) {
	onEachFormat(t, "a truncate", 2, func(s *transcript) {
		s.place(s.a, s.a, s.c)
		s.ok(s.a.do(add(anonymous, 1, everyKey...)))
		// 1. A has emptied its own tablet, and stops as it tells C to do the same.
		finish := s.stall(s.a, truncate, calls("C", "truncate", ""), pausesBefore)
		// 2. Nobody sees the table half empty.
		s.place(s.a, s.c, s.c)
		s.refused("a lookup", s.c.do(reader(lookUp).into(new(rows))))
		s.refused("a write", s.c.do(add(anonymous, 2, everyKey...)))
		// 3. B starts a term, which finishes the truncate, and a write follows.
		s.a.freezeView()
		s.place(s.b, s.c, s.c)
		s.ok(s.b.do(takeLead))
		s.ok(s.b.do(add(anonymous, 3, 0, 1, 2, 3)))
		// 4. A's request reaches C, and deletes nothing.
		s.refused("A's truncate", finish())
		s.expect(s.b, "0=3 1=3 2=3 3=3")
	})
}

func TestR16AnOldTruncateLeavesALaterLoadResumable(t *testing.T) {
	s := ownedByC(t)
	// 1. A has emptied the tablet, and stops before it forgets the unfinished loads.
	finish := s.stall(s.a, truncate, calls(theChangelog, "List", "/loads"), pausesBefore)
	// 2. B finishes the truncate, and begins a load that fails part-way.
	s.a.freezeView()
	s.place(s.b, s.c)
	s.next(s.b, nth(2, sendsRows), fails)
	s.refused("B's load", s.b.do(inputs["a load"]))
	// 3. A resumes. If it forgot that load, the next try would add the first rows again.
	s.refused("A's truncate", finish())
	s.ok(s.b.do(inputs["a load"]))
	s.expect(s.b, oneToNine)
}

func TestR16ATruncateThatBeginsAfterItHasFailedIsFinished(t *testing.T) {
	onEachFormat(t, "a truncate", 2, func(s *transcript) {
		s.withBacklog()
		// 1. A hears nothing of the definition that begins a truncate, and goes on without it.
		s.next(s.a, calls(theLake, "PutIfAbsent", "/definitions/"), landsLate)
		s.refused("the truncate", s.a.do(truncate))
		s.ok(converge(s.a))
		// 2. It lands during a round, which tells every node of it.
		finish := s.stall(s.a, tier, afterStep(snapshot.Write), pausesBefore)
		s.land()
		s.ok(finish())
		// 3. Nobody is running that truncate, so the coordinator takes it up.
		s.ok(converge(s.a))
		s.expect(s.a, "")
	})
}

func TestR16ATruncateThatItsOwnNodeHasFinishedDeletesNoMore(t *testing.T) {
	onEachFormat(t, "a truncate", 2, func(s *transcript) {
		s.place(s.a, s.c, s.c)
		s.ok(s.a.do(add(anonymous, 1, everyKey...)))
		// 1. C has emptied the first tablet, and its reply is slow.
		finish := s.stall(s.a, truncate, calls("C", "truncate", ""), answersLate)
		// 2. A ends its term and starts another, under the same epoch. That finishes the truncate.
		s.place(s.b, s.c, s.c)
		must(s.a.Table(ctx, tableName))
		s.place(s.a, s.c, s.c)
		s.ok(s.a.do(takeLead))
		s.ok(s.c.do(add(anonymous, 2, everyKey...)))
		// 3. The first call comes to the second tablet.
		s.refused("the truncate", finish())
		s.expect(s.a, "0=2 1=2 2=2 3=2 4=2 5=2 6=2 7=2")
	})
}

func TestR16ATruncateDeletesAWriteInDoubt(t *testing.T) {
	for _, f := range []fate{fails, losesWord, landsLate} {
		onEachFormat(t, "the put "+string(f), 1, func(s *transcript) {
			s.ok(s.a.do(add(anonymous, 9, 2)))
			s.next(s.a, putsObject, f)
			s.refused("the write", s.a.do(add(anonymous, 1, 0, 1)))
			s.ok(s.a.do(truncate))
			s.land()
			s.ok(s.a.do(add(anonymous, 2, 1)))
			s.expect(s.a, "1=2")
		})
	}
}
