package nodes

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/api"
)

var (
	firstWrite  = api.Identity{Writer: "w", Sequence: 1}
	secondWrite = api.Identity{Writer: "w", Sequence: 2}
	putsObject  = calls(theChangelog, "PutIfAbsent", "/objects/")
)

func TestR16AnOldOwnerAnswersNothing(t *testing.T) {
	changes := func(t *engine.Table) error {
		records, _, err := t.Changes(ctx, 0, 0)
		if err == nil {
			records.Release()
		}
		return err
	}
	for what, r := range map[string]request{
		"a write": add(anonymous, 9, 1), "a write that changes nothing": remove(anonymous, 2), "a replay": add(firstWrite, 5, 1),
		"a get": get(1).into(new(rows)), "a lookup": reader(lookUp).into(new(rows)), "a prefix": prefix(1).into(new(rows)),
		"a scan": reader(scan).into(new(rows)), "changes": changes,
	} {
		for _, collected := range []bool{false, true} {
			onEachFormat(t, fmt.Sprintf("%s, gc %t", what, collected), 1, func(s *transcript) {
				// 1. A acknowledges a write.
				s.ok(s.a.do(add(firstWrite, 5, 1)))
				ofA := objectsIn(s.changelog)
				// 2. B takes the tablet and writes. A's registry still says that it is A's.
				s.failOver(s.a, s.b)
				s.ok(s.b.do(add(anonymous, 7, 1, 2)))
				// 3. A gc may delete every object that holds changes, A's and B's.
				if collected {
					s.eraseHistory(s.b)
					s.wantSomeGone(ofA, objectsIn(s.changelog), "/objects/")
				}
				// 4. A finds B's fence where its own next object would go.
				s.refused(what, s.a.do(r))
				s.expect(s.b, "1=5,7 2=7")
			})
		}
	}
}

func (s *transcript) wantSomeGone(before, after map[string]bool, inKey string) {
	s.Helper()
	for key := range before {
		if !after[key] && strings.Contains(key, inKey) {
			return
		}
	}
	s.Fatalf("the gc deleted nothing of %s, so the race has not been staged", inKey)
}

func TestR16AnOwnerPausedInsideItsPutIsRefusedAfterGC(t *testing.T) {
	onEachFormat(t, "a put", 1, func(s *transcript) {
		s.ok(s.a.do(add(anonymous, 5, 1)))
		// 1. A has made all its checks, and stops with the request on its way.
		finish := s.stall(s.a, add(anonymous, 9, 1), putsObject, pausesBefore)
		// 2. B fences at that very number, writes, and deletes the changelog up to there.
		s.failOver(s.a, s.b)
		s.ok(s.b.do(add(anonymous, 7, 1)))
		s.eraseHistory(s.b)
		// 3. The fence is still there.
		s.refused("A's write", finish())
		s.expectAfresh("1=5,7")
	})
}

func TestR16ATakerPausedBeforeItsFenceDoesNotFenceInThePast(t *testing.T) {
	onEachFormat(t, "a fence", 1, func(s *transcript) {
		s.ok(s.a.do(add(anonymous, 1, 1)))
		// 1. B is told to take the tablet. It lists the objects, picks the next number, and stops.
		s.a.freezeView()
		s.place(s.a, s.b)
		finish := s.stall(s.b, add(anonymous, 9, 1), putsObject, pausesBefore)
		// 2. A knows nothing. It uses that number and more, and a gc frees them again.
		s.ok(s.a.do(add(anonymous, 2, 1)))
		s.ok(s.a.do(add(anonymous, 3, 1)))
		written := objectsIn(s.changelog)
		s.eraseHistory(s.a)
		s.wantSomeGone(written, objectsIn(s.changelog), "/objects/")
		s.ok(s.a.do(add(anonymous, 4, 1)))
		// 3. The registry hears of A's rounds.
		s.registry.Store(s.a.frozenView.Load())
		s.a.freezeView()
		s.place(s.a, s.b)
		// 4. B's put succeeds, but below the floor. So B fences again, at the true end.
		s.ok(finish())
		s.refused("A's write", s.a.do(add(anonymous, 5, 1)))
		s.expectAfresh("1=1,2,3,4,9")
	})
}

func TestR16ATakerThatIsFencedMeanwhileReportsNoDamage(t *testing.T) {
	onEachFormat(t, "a takeover", 1, func(s *transcript) {
		s.ok(s.a.do(add(anonymous, 1, 1)))
		// 1. B has put its fence, and stops.
		s.place(s.a, s.b)
		finish := s.stall(s.b, add(anonymous, 9, 1), putsObject, pausesAfter)
		// 2. C takes the tablet, and the lake gets further than the changelog that B knows.
		s.place(s.a, s.c)
		s.ok(s.c.do(add(anonymous, 2, 1)))
		s.ok(s.a.do(tier))
		// 3. The tablet is to be B's again.
		s.place(s.a, s.b)
		s.refused("B's write", finish())
		s.expect(s.b, "1=1,2")
	})
}

func TestR16AWriteInDoubtIsAppliedOnce(t *testing.T) {
	for _, f := range []fate{fails, losesWord, landsLate} {
		for _, landsFirst := range []bool{false, true} {
			for _, moves := range []bool{false, true} {
				onEachFormat(t, fmt.Sprintf("the put %s, lands first %t, failover %t", f, landsFirst, moves), 1, func(s *transcript) {
					// 1. A hears nothing of its put, so the client gets an error.
					s.next(s.a, putsObject, f)
					s.refused("the write", s.a.do(add(firstWrite, 5, 1)))
					// 2. The put may land now, and the tablet may move.
					if landsFirst {
						s.land()
					}
					owner := s.a
					if moves {
						s.failOver(s.a, s.b)
						owner = s.b
					}
					// 3. The client tries again, and goes on.
					s.ok(owner.do(add(firstWrite, 5, 1)))
					s.ok(owner.do(add(secondWrite, 7, 1)))
					// 4. Or the put lands only now, when a gc may have freed its name.
					s.eraseHistory(owner)
					s.land()
					s.expect(owner, "1=5,7")
					s.expectAfresh("1=5,7")
				})
			}
		}
	}
}

func TestR16AFailoverKeepsR3(t *testing.T) {
	onEachFormat(t, "a retry", 2, func(s *transcript) {
		// 1. A applies a write. B takes over, and learns of it from the changelog.
		s.ok(s.a.do(add(firstWrite, 5, 0, 1, 2, 3)))
		s.failOver(s.a, s.b)
		s.ok(s.b.do(add(firstWrite, 5, 0, 1, 2, 3)))
		// 2. The changelog expires. C takes over, and learns of it from the last round.
		s.eraseHistory(s.b)
		s.failOver(s.b, s.c)
		s.ok(s.c.do(add(firstWrite, 5, 0, 1, 2, 3)))
		s.expect(s.c, "0=5 1=5 2=5 3=5")
	})
}
