package nodes

import "testing"

func TestR17ATruncateThatIsCutOffDeletesNothing(t *testing.T) {
	for _, where := range []step{staging, preparing} {
		onEachFormat(t, "as it is to "+string(where), 2, func(s *transcript) {
			s.place(s.a, s.a, s.c)
			s.ok(s.a.do(add(anonymous, 1, everyKey...)))
			// 1. A has emptied its own tablet, and stops as it sends C a step.
			finish := s.stall(s.a, truncate, at(where), pausesBefore)
			// 2. B takes A's place, and nothing is missing.
			s.a.freezeView()
			s.place(s.b, s.b, s.c)
			s.ok(s.b.do(takeLead))
			s.ok(s.b.do(add(anonymous, 3, 0, 1, 2, 3)))
			// 3. A's step reaches C.
			s.refused("A's truncate", finish())
			s.expect(s.b, "0=1,3 1=1,3 2=1,3 3=1,3 4=1 5=1 6=1 7=1")
		})
	}
}

func TestR17ATruncateThatHasCommittedNeedsNoCoordinator(t *testing.T) {
	onEachFormat(t, "a truncate", 2, func(s *transcript) {
		s.place(s.a, s.a, s.c)
		s.ok(s.a.do(add(anonymous, 1, everyKey...)))
		finish := s.stall(s.a, truncate, at(committing), pausesAfter)
		s.a.crash()
		s.refused("the truncate", finish())
		s.place(s.b, s.b, s.c)
		s.ok(s.b.do(add(anonymous, 3, 0, 1)))
		s.expect(s.b, "0=3 1=3")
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
