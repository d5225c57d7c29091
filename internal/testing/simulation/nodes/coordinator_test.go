package nodes

import (
	"slices"
	"strings"
	"testing"

	"github.com/tarn-db/tarn/cluster"
	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/snapshot"
)

// commits matches the one request that makes a lake commit.
func commits(c call) bool {
	return c.to == theLake && c.op == "PutIfAbsent" && (strings.HasSuffix(c.key, ".metadata.json") || strings.Contains(c.key, "/snapshot/snapshot-"))
}

// rounds lists the manifests of the rounds that the lake has, as a new process finds them.
func (s *transcript) rounds() (manifests []string) {
	s.Helper()
	s.ok(s.c.do(func(t *engine.Table) error {
		snapshots, err := s.lakeTable(t).Snapshots(ctx)
		for _, committed := range snapshots {
			if name := committed.Properties[snapshot.ManifestProperty]; name != "" {
				manifests = append(manifests, name)
			}
		}
		return err
	}))
	return manifests
}

func (s *transcript) wantRounds(want []string) {
	s.Helper()
	if got := s.rounds(); !slices.Equal(got, want) {
		s.Fatalf("the lake has the rounds %q, want %q", got, want)
	}
}

// withBacklog leaves one round in the lake, and changes for the next.
func (s *transcript) withBacklog() {
	s.ok(s.a.do(add(anonymous, 1, 0, 1, 2)))
	s.ok(s.a.do(tier))
	s.ok(s.a.do(add(anonymous, 2, 1, 3)))
}

const backlog = "0=1 1=1,2 2=1 3=2"

func afterStep(step snapshot.Step) func(call) bool { return calls(theRound, string(step), "") }

func TestR16APausedRoundIsRefusedOnceAnotherHasCommitted(t *testing.T) {
	for where, at := range map[string]func(call) bool{"after the cut": afterStep(snapshot.Cut), "after the write": afterStep(snapshot.Write), "inside the commit": commits} {
		for when, erases := range map[string]bool{"": false, ", with gc": true} {
			onEachFormat(t, where+when, 2, func(s *transcript) {
				s.withBacklog()
				// 1. A stops inside a round.
				finish := s.stall(s.a, tier, at, pausesBefore)
				// 2. B commits the same offsets.
				s.failOver(s.a, s.b)
				s.ok(s.b.do(tier))
				// 3. B may go on, until a gc frees the very name that A is to commit under.
				if erases {
					s.ok(s.b.do(add(anonymous, 3, 4)))
					s.ok(s.b.do(remove(anonymous, 4)))
					s.eraseHistory(s.b)
				}
				ofB := s.rounds()
				// 4. A resumes, and its commit is refused.
				s.refused("A's round", finish())
				s.wantRounds(ofB)
				s.expect(s.b, backlog)
				s.expectAfresh(backlog)
			})
		}
	}
}

func TestR16APausedRoundIsRefusedThoughNobodyHasCommitted(t *testing.T) {
	for where, at := range map[string]func(call) bool{
		"before the cut": calls(theChangelog, "Open", ""), "after the cut": afterStep(snapshot.Cut),
		"after the write": afterStep(snapshot.Write), "inside the commit": commits,
	} {
		for when, collects := range map[string]bool{"": false, ", with gc": true} {
			onEachFormat(t, where+when, 1, func(s *transcript) {
				s.withBacklog()
				before := s.rounds()
				// 1. A stops inside a round.
				finish := s.stall(s.a, tier, at, pausesBefore)
				// 2. B starts a term. A keeps the tablet, so no fence stops it, unless
				// B takes that too, for a gc that deletes the files that A has written.
				if collects {
					s.failOver(s.a, s.b)
					s.collectGarbage(s.b)
				} else {
					s.a.freezeView()
					s.place(s.b, s.a)
					s.ok(s.b.do(takeLead))
				}
				// 3. A resumes, and its commit is refused.
				s.refused("A's round", finish())
				s.wantRounds(before)
				s.expectAfresh(backlog)
			})
		}
	}
}

func TestR16AnOldCoordinatorBeginsNoRound(t *testing.T) {
	onEachFormat(t, "a round", 1, func(s *transcript) {
		s.withBacklog()
		before := s.rounds()
		// 1. B starts a term. A is not told, and keeps the tablet.
		s.a.freezeView()
		s.place(s.b, s.a)
		s.ok(s.b.do(takeLead))
		// 2. A builds on the lake as B has left it, so only the epoch can stop it.
		s.refused("A's round", s.a.do(tier))
		s.wantRounds(before)
	})
}

func TestR16ARoundPausedAfterItsCommitUndoesNothing(t *testing.T) {
	for _, step := range []snapshot.Step{"", snapshot.Commit, snapshot.Prepare, snapshot.Publish, snapshot.Switch} {
		onEachFormat(t, "after the commit's put and "+string(step), 2, func(s *transcript) {
			s.withBacklog()
			// 1. A has committed, and stops.
			at := commits
			if step != "" {
				at = afterStep(step)
			}
			finish := s.stall(s.a, tier, at, pausesAfter)
			// 2. B finds A's commit, builds on it, and collects it.
			s.evict("A")
			s.ok(converge(s.b))
			s.ok(s.b.do(add(anonymous, 3, 1)))
			s.eraseHistory(s.b)
			ofB, readable := s.rounds(), s.readable()
			// 3. A does the rest of its round, which changes nothing.
			if err := finish(); err != nil {
				s.refused("A's round", err)
			}
			if s.wantRounds(ofB); s.readable() != readable {
				s.Fatalf("the readable snapshot went from %d to %d", readable, s.readable())
			}
			s.expect(s.b, "0=1 1=1,2,3 2=1 3=2")
			s.expectAfresh("0=1 1=1,2,3 2=1 3=2")
		})
	}
}

func (s *transcript) readable() ids.SnapshotID {
	return cluster.Placement(must(s.c.Table(ctx, tableName))).Readable.Snapshot
}

func TestR16AnOldCoordinatorsGCSparesTheNewOnesFiles(t *testing.T) {
	onEachFormat(t, "a gc", 1, func(s *transcript) {
		s.withBacklog()
		// 1. B takes over, and has written the files of a round.
		s.failOver(s.a, s.b)
		finish := s.stall(s.b, tier, afterStep(snapshot.Write), pausesBefore)
		// 2. To A, which runs a gc, those belong to no snapshot.
		s.refused("A's gc", s.a.do(collect))
		// 3. B commits them.
		s.ok(finish())
		s.expectAfresh(backlog)
	})
}

func TestR16AFailoverKeepsR7(t *testing.T) {
	onEachFormat(t, "a lease", 2, func(s *transcript) {
		s.withBacklog()
		// 1. A reader plans a scan through A, which leases it a snapshot.
		plan := must(must(s.a.Table(ctx, tableName)).Plan(ctx, api.Query{}))
		splits := must(plan.Splits(2))
		leased := s.readable()
		// 2. A dies. B rewrites every file, and runs a gc within the lease's term.
		plan.Release()
		s.a.crash()
		s.failOver(s.a, s.b)
		s.ok(s.b.do(add(anonymous, 3, everyKey...)))
		s.ok(s.b.do(compact))
		s.ok(s.b.do(collect))
		// 3. The reader renews its lease at B, and reads the table as it was.
		atB := must(s.b.Table(ctx, tableName))
		release := must(atB.Retake(ctx, leased, false))
		s.collectGarbage(s.b)
		found := absent(everyKey...)
		for _, split := range splits {
			must(found.keepAll(atB.ReadSplit(ctx, split)))
		}
		if release(); found.String() != backlog {
			s.Fatalf("the reader finds %q, want %q", found, backlog)
		}
		// 4. Once the lease has ended, the reader is told to start again.
		s.collectGarbage(s.b)
		_, err := atB.Retake(ctx, leased, false)
		s.refused("the lease", err)
		for _, split := range splits {
			_, err := absent(everyKey...).keepAll(atB.ReadSplit(ctx, split))
			s.refused("a split", err)
		}
	})
}
