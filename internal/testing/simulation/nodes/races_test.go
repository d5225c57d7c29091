package nodes

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/tarn-db/tarn/cluster/membership"
	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
)

// This file has the races of a commit, under their numbers in the FIP.

// twoTables has A coordinate two tables of one tablet each. B owns that of the first, and C the other's.
func twoTables(t *testing.T) *transcript {
	s := newTranscript(t, "iceberg", 1)
	s.a.create(otherTable, "paimon", 1, nil)
	s.ok(converge(s.a))
	s.placeBoth(s.a, s.b, s.c)
	for _, name := range s.tables {
		s.ok(s.a.doOn(name, awaitNodes))
	}
	return s
}

func (s *transcript) placeBoth(coordinator, owner, otherOwner *node) {
	s.place(coordinator, owner)
	s.reassign(otherTable, func(t *membership.Table) { t.Owners[0] = otherOwner.id })
}

// moveOf takes a number from key 0 of the first table, and gives it to key 0 of the other.
func moveOf(number int) *transfer {
	return &transfer{id: fmt.Sprint("move ", number), legs: []leg{{account{tableName, 0}, -number}, {account{otherTable, 0}, number}}}
}

// by makes a request of a transfer that runs on one node.
func (x *transfer) by(n *node) request {
	return func(*engine.Table) error {
		_, err := x.transact(n, nil)
		return err
	}
}

// expectBoth audits the tables through a node, and then through one that has only the stores.
func (s *transcript) expectBoth(n *node, want, wantOther string) {
	s.Helper()
	s.expect(n, want)
	s.expectIn(otherTable, n, wantOther)
	s.expectAfresh(want)
	s.expectIn(otherTable, s.node("D"), wantOther)
}

func (s *transcript) wantOutcome(n *node, id string, committed bool) {
	s.Helper()
	if result, err := n.Settle(ctx, "", id); err != nil || result.Committed != committed {
		s.Fatalf("settling %q gives %+v and the error %v", id, result, err)
	}
}

func (s *transcript) aborted(what string, err error) {
	s.Helper()
	if s.refused(what, err); !wroteNothing(err) {
		s.Fatalf("%s: the error does not say that nothing was written: %v", what, err)
	}
}

func wroteNothing(err error) bool {
	return err != nil && strings.Contains(err.Error(), errs.NothingWritten)
}

func to(n *node, s step) func(call) bool {
	return func(c call) bool { return c.to == n.id && c.step == s }
}

func TestR18Race18AReadWaitsForATabletThatIsNotFinished(t *testing.T) {
	for what, read := range map[string]reader{"a get": get(0), "a lookup": lookUp, "a prefix": prefix(0)} {
		for _, f := range []fate{fails, isSlow} {
			t.Run(what+", when the word "+string(f), func(t *testing.T) {
				s := twoTables(t)
				s.fireTimers(true)
				// 1. B hears of the commit, and shows it. C does not.
				s.next(s.a, to(s.c, finishing), f)
				moved := s.start(func() error { return s.a.do(moveOf(5).by(s.a)) })
				settle()
				var found rows
				if s.ok(s.b.do(read.into(&found))); found.String() != "0=-5" {
					s.Fatalf("B finds %q", found)
				}
				// 2. A read of C waits, though not one of a key that the transaction has left alone.
				s.ok(s.c.doOn(otherTable, get(1).into(new(rows))))
				done := s.start(func() error { return s.c.doOn(otherTable, read.into(&found)) })
				if settle(); len(done) > 0 {
					s.Fatalf("C has answered with %q and the error %v", found, <-done)
				}
				// 3. C asks the log.
				s.fireTimers(false)
				if s.ok(<-done); found.String() != "0=5" {
					s.Fatalf("C finds %q", found)
				}
				s.land()
				s.ok(<-moved)
				s.expectBoth(s.a, "0=-5", "0=5")
			})
		}
	}
}

func TestR17Race19AnOwnerThatHasBeenReplacedCommitsNothing(t *testing.T) {
	s := twoTables(t)
	// 1. C prepares, and its answer is slow.
	finish := s.stall(s.a, moveOf(5).by(s.a), to(s.c, preparing), answersLate)
	// 2. B takes the tablet, and writes at the offset of C's rows.
	s.c.freezeView()
	s.placeBoth(s.a, s.b, s.b)
	s.ok(s.b.doOn(otherTable, add(anonymous, 7, 0)))
	// 3. The log refuses that attempt. A second one reaches B.
	s.ok(s.a.doOn(otherTable, awaitNodes))
	s.ok(finish())
	s.expectBoth(s.a, "0=-5", "0=7,5")
}

func TestR17Race20TheNextOwnerGetsTheRowsFromTheLog(t *testing.T) {
	for _, f := range []fate{answered, fails, losesWord, landsLate} {
		t.Run("the put of the rows "+string(f), func(t *testing.T) {
			s := twoTables(t)
			// 1. Two transactions commit, and their rows reach no object of C's.
			s.ok(s.a.do(moveOf(3).by(s.a)))
			before := objectsIn(s.changelog)
			s.ok(s.a.do(moveOf(5).by(s.a)))
			if added := len(objectsIn(s.changelog)) - len(before); added != 1 {
				s.Fatalf("the transaction took %d objects", added)
			}
			// 2. C dies. B fences, and starts a segment with the rows.
			s.c.crash()
			s.placeBoth(s.a, s.b, s.b)
			puts := 0
			met := s.next(s.b, func(c call) bool {
				if putsObject(c) {
					puts++
				}
				return puts == 2
			}, f)
			if err := s.b.doOn(otherTable, awaitNodes); f == answered {
				s.ok(err)
			}
			<-met
			// 3. B dies too, whatever has become of that object.
			s.b.crash()
			s.placeBoth(s.a, s.a, s.a)
			s.ok(s.a.doOn(otherTable, add(anonymous, 7, 0)))
			s.land()
			s.expectBoth(s.a, "0=-3,-5", "0=3,5,7")
		})
	}
}

func TestR17Race21ACoordinatorThatHasLostTheLogCommitsNothing(t *testing.T) {
	for _, takesBack := range []bool{false, true} {
		t.Run(fmt.Sprint("it takes the log back: ", takesBack), func(t *testing.T) {
			s := twoTables(t)
			// 1. Both tablets prepare, and A has yet to hear of it. The transaction is long, and so gets one attempt.
			move := moveOf(5)
			move.column = "more"
			finish := s.stall(s.a, move.by(s.a), to(s.c, preparing), answersLate)
			// 2. B takes the log, and tells C, where a write waits, that the attempt has aborted.
			s.a.freezeView()
			s.placeBoth(s.b, s.b, s.c)
			s.ok(s.c.doOn(otherTable, add(anonymous, 7, 0)))
			// 3. A still takes itself for the coordinator.
			if takesBack {
				must(s.a.Position(ctx, "", "any"))
			}
			s.aborted("A's transaction", finish())
			s.wantOutcome(s.b, move.id, false)
			s.expectBoth(s.b, "", "0=7")
			s.wantColumn(s.node("D"), move.column, false)
		})
	}
}

func TestR17Race22AStepThatComesLateOrTwiceChangesNothing(t *testing.T) {
	for _, where := range []step{staging, preparing, finishing} {
		for _, f := range []fate{landsLate, arrivesTwice} {
			t.Run(string(where)+" "+string(f), func(t *testing.T) {
				s, move := twoTables(t), moveOf(5)
				if where == staging {
					move.column = "more"
				}
				// 1. The step is still on its way when its attempt has ended, and the transaction has committed.
				met := s.next(s.a, to(s.c, where), f)
				if err := s.a.do(move.by(s.a)); f == landsLate && where != finishing {
					s.aborted("the first attempt", err)
				}
				<-met
				s.ok(s.a.do(move.by(s.a)))
				s.ok(s.a.do(moveOf(7).by(s.a)))
				// 2. It arrives, and the next writer has its branch aborted.
				s.land()
				s.ok(s.c.doOn(otherTable, add(anonymous, 9, 0)))
				s.expectBoth(s.a, "0=-5,-7", "0=5,7,9")
			})
		}
	}
}

func (s *transcript) wantColumn(n *node, name string, want bool) {
	s.Helper()
	if d := must(n.Table(ctx, tableName)).Definition(); hasColumn(d, name) != want || d.Proposal != nil {
		s.Fatalf("node %s has the columns %v, and the proposal %+v", n.id, d.Schema().Fields, d.Proposal)
	}
}

func TestR17Race23ProposedColumnsShareTheirRowsOutcome(t *testing.T) {
	for first, play := range map[string]func(*transcript) error{
		"a term":   func(s *transcript) error { return s.c.do(takeLead) },
		"an alter": func(s *transcript) error { return s.c.do(addColumn("other")) },
		"a read":   func(s *transcript) error { return s.b.do(get(0).into(new(rows))) },
		"a claim": func(s *transcript) error {
			s.placeBoth(s.c, s.c, s.c)
			return s.c.do(get(0).into(new(rows)))
		},
	} {
		for f, committed := range map[fate]bool{pausesBefore: false, pausesAfter: true} {
			t.Run(fmt.Sprintf("%s comes first, committed %t", first, committed), func(t *testing.T) {
				s, move := twoTables(t), moveOf(5)
				move.column = "more"
				// 1. A dies at its commit.
				finish := s.stall(s.a, move.by(s.a), at(committing), f)
				s.a.crash()
				s.refused("the transaction", finish())
				// 2. Whatever needs the table next gives it the column, or drops that.
				s.placeBoth(s.c, s.b, s.c)
				s.ok(play(s))
				if committed {
					s.wantColumn(s.b, move.column, true)
					s.expectBoth(s.c, "0=-5", "0=5")
				} else {
					s.expectBoth(s.c, "", "")
				}
				s.wantColumn(s.node("D"), move.column, committed)
			})
		}
	}
}

func TestR17AColumnThatHasCommittedCanBeWrittenThoughItsConclusionHasFailed(t *testing.T) {
	next := &transfer{legs: []leg{{account{tableName, 0}, 7}}, column: "more"}
	for what, write := range map[string]func(*transcript) error{
		"a load": func(s *transcript) error {
			return s.a.do(load(next.batch(tableName), api.LoadRequest{LoadOptions: api.LoadOptions{NoTier: true}}))
		},
		"a batch": func(s *transcript) error {
			return s.c.do(func(t *engine.Table) error {
				_, err := t.Write(ctx, next.batch(tableName), api.Upsert, anonymous)
				return err
			})
		},
	} {
		t.Run(what, func(t *testing.T) {
			s, move := twoTables(t), moveOf(5)
			move.column = next.column
			met := s.next(s.a, at(concluding), fails)
			s.ok(s.a.do(move.by(s.a)))
			<-met
			s.ok(write(s))
			s.expectBoth(s.a, "0=-5,7", "0=5")
		})
	}
}

func TestR19Race24NoAttemptCommitsOnceItsIDHasBeenSettled(t *testing.T) {
	for _, begun := range []bool{false, true} {
		for _, moves := range []bool{false, true} {
			t.Run(fmt.Sprintf("it has begun %t, the coordinator moves %t", begun, moves), func(t *testing.T) {
				s, move := twoTables(t), moveOf(5)
				// 1. The attempt is held up, on its way to A or after the tablets have prepared.
				attempt := func() error {
					_, err := move.transact(s.a, new(uint32(0)))
					return err
				}
				if begun {
					attempt = s.stall(s.a, move.by(s.a), to(s.c, preparing), answersLate)
				}
				// 2. Its sender hears that it has aborted, from A or from one that is the coordinator for a while.
				coordinator := s.a
				if moves {
					coordinator = s.b
					s.placeBoth(s.b, s.b, s.c)
				}
				s.wantOutcome(coordinator, move.id, false)
				s.placeBoth(s.a, s.b, s.c)
				// 3. It goes on, and is refused. A new attempt may use the id.
				s.aborted("the attempt", attempt())
				s.ok(s.a.do(moveOf(7).by(s.a)))
				must(move.transact(s.a, new(uint32(1))))
				s.wantOutcome(s.a, move.id, true)
				s.expectBoth(s.a, "0=-7,-5", "0=7,5")
			})
		}
	}
}

func TestR17Race25ABatchThatALaterOneHasOvertakenOnOneTabletIsAppliedOnNone(t *testing.T) {
	onEachFormat(t, "a batch", 2, func(s *transcript) {
		s.place(s.a, s.b, s.c)
		// 1. The first batch, which has keys of both tablets, is held up on its way to the coordinator.
		s.next(s.c, calls("A", "commit", ""), landsLate)
		s.refused("the first batch", s.c.do(add(firstWrite, 5, everyKey...)))
		// 2. The second goes to one tablet.
		s.ok(s.c.do(add(secondWrite, 7, 0)))
		s.land()
		s.expect(s.a, "0=7")
	})
}

func TestR19ACommitThatGetsNoAnswerIsSettledByItsID(t *testing.T) {
	for f, committed := range map[fate]bool{fails: false, losesWord: true} {
		t.Run("the put "+string(f), func(t *testing.T) {
			s, move, cutOff := twoTables(t), moveOf(5), false
			// 1. From its commit on, A hears nothing from the store.
			s.setRule(func(c call) fate {
				if cutOff = cutOff || c.step == committing; cutOff && c.from == "A" && c.to == theChangelog {
					return f
				}
				return answered
			})
			if err := s.a.do(move.by(s.a)); !errors.Is(err, errs.ErrInDoubt) {
				s.Fatalf("the transaction gives %v", err)
			}
			// 2. B has the outcome, and applies the id only if A has not.
			s.placeBoth(s.b, s.b, s.c)
			s.wantOutcome(s.b, move.id, committed)
			if result := must(move.transact(s.b, nil)); result.AlreadyCommitted != committed {
				s.Fatalf("sending it again gives %+v", result)
			}
			s.heal()
			s.expectBoth(s.b, "0=-5", "0=5")
		})
	}
}

func TestACoordinatorThatHasMovedAwayAndBackFailsNoCall(t *testing.T) {
	long := moveOf(7)
	long.column = "more"
	for what, first := range map[string]func(*node) error{
		"a small transaction": func(n *node) error { return n.do(moveOf(7).by(n)) },
		"a long transaction":  func(n *node) error { return n.do(long.by(n)) },
		"a settlement": func(n *node) error {
			_, err := n.Settle(ctx, "", "any")
			return errors.Join(err, n.do(moveOf(7).by(n)))
		},
	} {
		t.Run(what, func(t *testing.T) {
			s := twoTables(t)
			s.ok(s.a.do(moveOf(3).by(s.a)))
			// A hears nothing of this, and keeps its terms.
			s.placeBoth(s.b, s.b, s.c)
			s.wantOutcome(s.b, moveOf(3).id, true)
			s.placeBoth(s.a, s.b, s.c)
			s.ok(first(s.a))
			s.expectBoth(s.a, "0=-3,-7", "0=3,7")
		})
	}
}

func TestAWriteThatIsPassedOnAndGetsNoAnswerIsNotSentAgain(t *testing.T) {
	for op, keys := range map[string][]int{"write": {0}, "commit": everyKey} {
		s := newTranscript(t, "iceberg", 2)
		s.next(s.b, calls("A", op, ""), losesWord)
		err := s.b.do(add(anonymous, 5, keys...))
		if s.refused(op, err); !strings.Contains(err.Error(), "may or may not be stored") {
			t.Errorf("the error of a %s does not say that it is in doubt: %v", op, err)
		}
		var found rows
		if s.ok(s.b.do(get(0).into(&found))); found.String() != "0=5" {
			t.Errorf("a %s leaves %q", op, found)
		}
	}
}
