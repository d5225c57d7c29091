package nodes

import (
	"errors"
	"testing"
	"time"

	"github.com/tarn-db/tarn/cluster/membership"
	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/store"
)

// transcript is the stage of one race. It starts with A as the coordinator and the owner of every tablet.
type transcript struct {
	*testing.T
	*world
	a, b, c *node
}

var anonymous api.Identity

func newTranscript(t *testing.T, format string, buckets int) *transcript {
	w := newWorld(1, t.TempDir())
	t.Cleanup(w.close)
	s := &transcript{t, w, w.launch("A"), w.launch("B"), w.launch("C")}
	check(s.a.member.Beat(ctx))
	s.a.create(tableName, format, buckets, nil)
	s.ok(converge(s.a))
	return s
}

func onEachFormat(t *testing.T, name string, buckets int, play func(*transcript)) {
	for _, format := range formatNames {
		t.Run(name+" on "+format, func(t *testing.T) { play(newTranscript(t, format, buckets)) })
	}
}

func (s *transcript) ok(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *transcript) refused(what string, err error) {
	s.Helper()
	if !errors.Is(err, errs.ErrRetry) {
		s.Fatalf("%s: got the error %v, want one to try again after", what, err)
	}
}

// failOver gives all of a node's work to another. The first is not told.
func (s *transcript) failOver(from, to *node) {
	s.Helper()
	from.freezeView()
	s.evict(from.id)
	s.ok(converge(to))
}

// place says in the registry who is to coordinate, and who is to own each tablet. Each finds out at its next call.
func (s *transcript) place(coordinator *node, owners ...*node) {
	s.reassign(tableName, func(t *membership.Table) {
		t.Coordinator = coordinator.id
		for bucket, owner := range owners {
			t.Owners[bucket] = owner.id
		}
	})
	for _, name := range s.tables {
		s.reassign(name, func(t *membership.Table) { t.Coordinator = coordinator.id })
	}
}

func takeLead(t *engine.Table) error {
	_, err := t.TakeLead(ctx)
	return err
}

// next gives a fate to a node's next call that matches. The channel is closed when that is made.
func (s *transcript) next(n *node, matches func(call) bool, f fate) <-chan struct{} {
	met := make(chan struct{})
	s.setRule(func(c call) fate {
		if c.from != n.id || !matches(c) {
			return answered
		}
		s.rule = nil
		close(met)
		return f
	})
	return met
}

// stall starts a request, and returns once a call of its node has met a fate that holds it up.
// finish lets the node go on, and returns how the request ends.
func (s *transcript) stall(n *node, r request, at func(call) bool, f fate) (finish func() error) {
	s.Helper()
	met, done := s.next(n, at, f), s.start(func() error { return n.do(r) })
	select {
	case <-met:
	case err := <-done:
		s.Fatalf("the request ended, with the error %v, before the call that was to hold it up", err)
	}
	settle()
	return func() error {
		n.resume()
		s.land()
		return <-done
	}
}

// eraseHistory has a coordinator delete all that the newest snapshot does not need.
func (s *transcript) eraseHistory(n *node) {
	s.Helper()
	s.ok(n.do(compact))
	s.collectGarbage(n)
}

// collectGarbage first waits out the leases that an earlier coordinator may have given.
func (s *transcript) collectGarbage(n *node) {
	s.Helper()
	s.wait(leaseTerm + time.Second)
	s.ok(n.do(collect))
	s.ok(n.do(collect))
}

func objectsIn(s store.Store) map[string]bool {
	found := map[string]bool{}
	check(s.Walk(ctx, "", func(key string, _ store.Entry) error {
		found[key] = true
		return nil
	}))
	return found
}

// expect audits the table through a node.
func (s *transcript) expect(n *node, want string) {
	s.Helper()
	s.expectIn(tableName, n, want)
}

func (s *transcript) expectIn(name string, n *node, want string) {
	s.Helper()
	if got, err := n.audit(name); err != nil || got.String() != want {
		s.Fatalf("in %s, node %s finds %q and the error %v, want %q", name, n.id, got, err, want)
	}
}

// expectAfresh audits the table through a process that has only the stores to go by.
func (s *transcript) expectAfresh(want string) {
	s.Helper()
	fresh := s.startAfresh()
	s.ok(converge(fresh))
	s.expect(fresh, want)
}
