package commitlog

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"testing"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/internal/testing/simdisk"
	"github.com/tarn-db/tarn/tablet"
)

// inOneGroup queues the calls in order while it holds the turn, so that their records share a sync.
func inOneGroup(l *Log, calls ...func() error) []error {
	failures := make([]error, len(calls))
	var running sync.WaitGroup
	l.turn <- struct{}{}
	for i, call := range calls {
		running.Go(func() { failures[i] = call() })
		for queued := 0; queued <= i; runtime.Gosched() {
			l.mu.Lock()
			queued = len(l.waiting)
			l.mu.Unlock()
		}
	}
	<-l.turn
	running.Wait()
	return failures
}

func trying(l *Log, c Commit) func() error { return func() error { return try(l, c) } }

func TestR17WhatTheLogLacksHasAborted(t *testing.T) {
	eachKind(t, func(n *namespace) {
		l := n.start()
		committed, unfinished := must(l.Begin(ctx, nil)), must(l.Begin(ctx, nil))
		check(l.Commit(ctx, committed, &Commit{Parts: []Part{part(left, 1), part(right, 2)}, Proposals: []string{left.UUID}}))
		l.End(committed)
		expect.Equal(n, "a running branch", must(l.BranchOutcome(ctx, left, unfinished.ID, 3)), tablet.Undecided)
		expect.Equal(n, "a running proposal", must(l.ProposalOutcome(ctx, right.UUID, unfinished.ID)), tablet.Undecided)
		l = n.afterCrash()
		expect.Equal(n, "a committed branch", must(l.BranchOutcome(ctx, right, committed.ID, 2)), tablet.Committed)
		expect.Equal(n, "another branch of its attempt", must(l.BranchOutcome(ctx, right, committed.ID, 1)), tablet.Aborted)
		expect.Equal(n, "an unfinished branch", must(l.BranchOutcome(ctx, left, unfinished.ID, 3)), tablet.Aborted)
		expect.Equal(n, "a committed proposal", must(l.ProposalOutcome(ctx, left.UUID, committed.ID)), tablet.Committed)
		expect.Equal(n, "an unfinished proposal", must(l.ProposalOutcome(ctx, left.UUID, unfinished.ID)), tablet.Aborted)
		claimed := must(l.Claim(ctx, left, 0))
		expect.Equal(n, "the log's id", claimed.Log, committed.Log)
		expect.Equal(n, "the bytes", string(claimed.Parts[0].Unsynced.Bytes), "row")
	})
}

func TestCommitsShareASyncAndSeeEachOther(t *testing.T) {
	eachKind(t, func(n *namespace) {
		l, syncs := n.start(), 0
		commitParts(l, part(left, 1))
		n.watch(func() simdisk.Fault {
			syncs++
			return simdisk.None
		})
		failures := inOneGroup(l,
			trying(l, Commit{Entries: []Entry{named(l, "a")}, Parts: []Part{part(left, 2)}}),
			trying(l, Commit{Entries: []Entry{named(l, "a")}, Parts: []Part{part(left, 3)}}),
			trying(l, Commit{Parts: []Part{part(left, 4)}}))
		check(errors.Join(failures[0], failures[2]))
		expect.Error(n, failures[1], ErrCommitted)
		expect.Equal(n, "syncs", syncs, 1)
		expect.Equal(n, "branches", branches(n.afterCrash(), left), "[1 2 4]")
	})
}

// Race 17.
func TestR17AFailedSyncIsSettledOrLeftInDoubt(t *testing.T) {
	for _, fault := range []simdisk.Fault{simdisk.Fail, simdisk.LoseReply} {
		t.Run(fmt.Sprint(fault), func(t *testing.T) {
			eachKind(t, func(n *namespace) {
				l := n.start()
				commitParts(l, part(left, 1))
				n.fail(fault)
				commitParts(l, part(left, 2))
				l = n.afterCrash()
				expect.Equal(n, "after a second try", branches(l, left), "[1 2]")

				commitParts(l)
				n.fail(fault, fault)
				same := Commit{Entries: []Entry{named(l, "a")}, Parts: []Part{part(left, 3)}}
				for _, err := range inOneGroup(l, trying(l, same), trying(l, same)) {
					expect.Error(n, err, ErrInDoubt) // The second was refused for a record that may be lost.
				}
				told := branches(l, left)
				expect.Equal(n, "the id agrees", must(l.Find(ctx, "a")).Committed, told == "[1 2 3]")
				expect.Equal(n, "the first answer holds", branches(n.afterCrash(), left), told)
			})
		})
	}
}

func TestR17AFailedAppendAbortsUnlessItLanded(t *testing.T) {
	t.Parallel()
	for fault, want := range map[simdisk.Fault]string{simdisk.Fail: "[1 3]", simdisk.LoseReply: "[1 2 3]"} {
		n := newNamespace(t, false)
		l := n.start()
		commitParts(l, part(left, 1))
		n.disk.Watch(func(op simdisk.Op) simdisk.Fault {
			if op.Name != "write" {
				return simdisk.None
			}
			n.disk.Watch(nil)
			return fault
		})
		err := try(l, Commit{Parts: []Part{part(left, 2)}})
		if errors.Is(err, ErrInDoubt) || (err == nil) != (fault == simdisk.LoseReply) {
			t.Errorf("fault %d gave %v", fault, err)
		}
		commitParts(l, part(left, 3))
		expect.Equal(t, "branches", branches(n.afterCrash(), left), want)
	}
}

func TestR17ACancelledCommitThatWaitedIsNotStored(t *testing.T) {
	t.Parallel()
	l := newNamespace(t, false).start()
	a := must(l.Begin(ctx, nil))
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	l.turn <- struct{}{}
	err := l.Commit(cancelled, a, &Commit{Parts: []Part{part(left, 1)}})
	<-l.turn
	expect.Error(t, err, context.Canceled)
	commitParts(l, part(left, 2))
	expect.Equal(t, "branches", branches(l, left), "[2]")
}

// Race 19.
func TestR17AClaimRefusesTheBranchesOfEarlierOwners(t *testing.T) {
	t.Parallel()
	n := newNamespace(t, true)
	l := n.start()
	under := func(fence, branch uint64) error {
		p := part(left, branch)
		p.Fence = fence
		return try(l, Commit{Parts: []Part{part(right, branch), p}})
	}
	check(under(1, 1))
	expect.Equal(t, "the claimed parts", len(must(l.Claim(ctx, left, 5)).Parts), 1)
	must(l.Claim(ctx, left, 3))
	checkpoint(l)
	l = n.afterCrash()
	expect.Error(t, under(3, 2), ErrMoved)
	check(under(5, 3))
	expect.Equal(t, "the other tablet's branches", branches(l, right), "[3]")
}

// Race 21.
func TestR17AnAttemptDoesNotOutliveItsCoordinatorsHoldOnTheLog(t *testing.T) {
	t.Parallel()
	for _, takesBack := range []bool{false, true} {
		n := newNamespace(t, true)
		paused := n.start()
		a := must(paused.Begin(ctx, nil))
		expect.Equal(t, "the outcome", must(n.start().BranchOutcome(ctx, left, a.ID, 1)), tablet.Aborted)
		if takesBack {
			check(paused.Refresh(ctx))
		}
		err := paused.Commit(ctx, a, &Commit{Parts: []Part{part(left, 1)}})
		expect.Error(t, err, errs.ErrRetry)
		expect.Equal(t, "in doubt", errors.Is(err, ErrInDoubt), false)
		commitParts(paused, part(left, 2))
		expect.Equal(t, "branches", branches(n.start(), left), "[2]")
	}
}

func TestProcessesTakeTurnsAtALog(t *testing.T) {
	t.Parallel()
	n := newNamespace(t, false)
	n.seal = func(context.Context, Tablet) error { return errInjected }
	const commits = 60
	var processes sync.WaitGroup
	for _, own := range []Tablet{left, right} {
		l := n.start()
		processes.Go(func() {
			for i := range uint64(commits) {
				check(try(l, Commit{Entries: []Entry{named(l, fmt.Sprint(own.UUID, i))}, Parts: []Part{part(own, i)}}))
				if runtime.Gosched(); i%25 == 24 {
					checkpoint(l)
				}
			}
		})
	}
	processes.Wait()
	l := n.afterCrash()
	expect.Equal(t, "the same branches", branches(l, left), branches(l, right))
	expect.Equal(t, "parts", len(must(l.Claim(ctx, left, 0)).Parts), commits)
	expect.Equal(t, "entries", len(l.state.Recent), 2*commits)
}

func TestAProcessReadsOnlyWhatAnotherHasAdded(t *testing.T) {
	t.Parallel()
	n := newNamespace(t, false)
	one, other := n.start(), n.start()
	commitParts(one, part(left, 1))
	state := one.state
	commitParts(other, part(left, 2))
	commitParts(one, part(left, 3))
	expect.Equal(t, "the state is the one that it had", one.state, state)
	expect.Equal(t, "branches", branches(other, left), "[1 2 3]")

	// Another log, with records at the same offsets, takes the place of this one.
	begun := must(one.Begin(ctx, nil))
	check(n.disk.RemoveAll("/log"))
	for branch := range uint64(4) {
		commitParts(n.start(), part(right, branch))
	}
	expect.Error(t, one.Commit(ctx, begun, &Commit{}), ErrMoved)
	expect.Equal(t, "branches", branches(one, left)+branches(one, right), "[][0 1 2 3]")
}

func TestAPositionIsStoredWithItsCommit(t *testing.T) {
	eachKind(t, func(n *namespace) {
		l := n.start()
		move := func(from, to string) func() error {
			return trying(l, Commit{Positions: []api.Position{{Source: "s", Value: []byte(to), Expected: new([]byte(from))}}})
		}
		check(move("", "1")())
		failures := inOneGroup(l, move("1", "2"), move("1", "3"))
		check(failures[0])
		expect.Error(n, failures[1], errs.ErrInvalid)
		reused := []byte("4")
		check(try(l, Commit{Positions: []api.Position{{Source: "other", Value: reused}}}))
		reused[0] = 'x'
		checkpoint(l)
		l = n.afterCrash()
		expect.Equal(n, "the positions", string(must(l.Position(ctx, "s")))+string(must(l.Position(ctx, "other"))), "24")
		check(move("2", "")())
		expect.Equal(n, "the positions that are left", len(l.state.Positions), 1)
	})
}

func TestDamageIsNamedAndNotTakenForAnAbort(t *testing.T) {
	t.Parallel()
	n := newNamespace(t, false)
	commitParts(n.start(), part(left, 1))
	must(must(n.disk.OpenReadWrite("/log/0000000000.log", "")).WriteAt([]byte("?"), 100))
	_, err := n.start().BranchOutcome(ctx, left, 1, 1)
	expect.Error(t, err, ErrDamaged)
}

func TestAClosedLogRefusesCalls(t *testing.T) {
	t.Parallel()
	l := newNamespace(t, false).start()
	a := must(l.Begin(ctx, nil))
	l.Close()
	expect.Error(t, l.Commit(ctx, a, &Commit{}), errs.ErrClosed)
	expect.Error(t, l.Refresh(ctx), errs.ErrClosed)
}
