//go:build unix

package clustertest

import (
	"syscall"
	"testing"

	"github.com/tarn-db/tarn/internal/testing/testbed"
	"github.com/tarn-db/tarn/snapshot"
)

// outlive waits until the others do a dead node's work, and then starts it again on an empty folder.
func (l *load) outlive(dead *testbed.Node) {
	l.Helper()
	l.await("the node to die", dead.Ended)
	l.spread(l.nodes.Without(dead))
	l.awaitWrites()
	l.ok(l.start(dead))
	l.spread(l.nodes)
}

func TestKilledCoordinatorLosesAndDoublesNothing(t *testing.T) {
	l := newRig(t).withTraps().startLoad()
	for _, step := range []snapshot.Step{snapshot.Cut, snapshot.Write, snapshot.Commit, snapshot.Prepare, snapshot.Publish, snapshot.Switch} {
		l.outlive(l.trap(anyNode, moment(step), syscall.SIGKILL))
	}
	l.finish()
}

// The write is stored and never acknowledged, so its client sends it again.
func TestKilledOwnersLastWriteIsAppliedOnce(t *testing.T) {
	l := newRig(t).withTraps().startLoad()
	l.outlive(l.trap(l.plainOwner().ID, afterChangelogPut, syscall.SIGKILL))
	l.finish()
}

func TestKilledServersLoseAndDoubleNothing(t *testing.T) {
	l := newRig(t).startLoad()
	for _, choose := range []func() *testbed.Node{l.plainOwner, l.coordinator} {
		n := choose()
		n.Kill()
		l.outlive(n)
	}
	// This one does not wait for its lease to end.
	owner := l.plainOwner()
	owner.Kill()
	l.ok(l.start(owner))
	l.finish()
}
