package nodes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/cluster"
	"github.com/tarn-db/tarn/cluster/membership"
	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/engine/datadir"
	"github.com/tarn-db/tarn/snapshot"
)

// node is one process, with a disk that dies with it.
type node struct {
	*cluster.Node
	world  *world
	id     string
	member *membership.Member
	// frozenView, if set, is what the node takes for the registry. Only the store can then stop it.
	frozenView atomic.Pointer[membership.Memory]

	mu           sync.Mutex
	changed      *sync.Cond
	paused, dead bool
	evicted      chan struct{}
}

// launch starts a process that has yet to register, in place of any that had its id.
func (w *world) launch(id string) *node {
	n := &node{world: w, id: id, evicted: make(chan struct{})}
	n.changed = sync.NewCond(&n.mu)
	n.member = membership.NewMember(remoteRegistry{n}, membership.Node{ID: id, Address: id, Release: cluster.Release(), Token: fmt.Sprint(w.env.Uint64())}, leaseTerm)
	n.Node = cluster.Open(engine.Config{
		FS: vfs.NewMem(), Dir: "/data", Env: w.env, TempDir: w.tempDir, Lake: remoteStore{w.lake, n, theLake},
		Limits: engine.Limits{MemoryBytes: 32 << 20, SegmentBytes: 512, LoadBatchBytes: 100},
		AfterStep: func(step snapshot.Step) error {
			return n.pass(ctx, call{to: theRound, op: string(step)}, func(context.Context) error { return nil })
		},
	}, cluster.Config{
		Deployment: datadir.Deployment{ID: "cluster"}, Changelog: remoteStore{w.changelog, n, theChangelog},
		Member: n.member, Peers: peers{n}, LeaseTerm: leaseTerm, MoveTimeout: w.moveTimeout,
	})
	w.mu.Lock()
	defer w.mu.Unlock()
	w.nodes[id] = n
	return n
}

func (n *node) set(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
	n.changed.Broadcast()
}

// pause stops each of the node's goroutines at its next call or reply.
func (n *node) pause() { n.set(func() { n.paused = true }) }

func (n *node) resume() { n.set(func() { n.paused = false }) }

func (n *node) isPaused() (paused bool) {
	n.set(func() { paused = n.paused })
	return paused
}

// runs waits out a pause, and reports whether the node is alive.
func (n *node) runs() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	for n.paused && !n.dead {
		n.changed.Wait()
	}
	return !n.dead
}

// crash leaves the node's registration to run out.
func (n *node) crash() {
	n.set(func() { n.dead = true })
	n.world.mu.Lock()
	delete(n.world.nodes, n.id)
	n.world.mu.Unlock()
	n.world.start(n.Close)
}

func (n *node) eviction() (evicted <-chan struct{}) {
	n.set(func() { evicted = n.evicted })
	return evicted
}

// receive serves a request from a client or another node.
func (n *node) receive(serve func() error) error {
	if n.runs() {
		if err := serve(); n.runs() {
			return err
		}
	}
	return errNoAnswer
}

// request is what a client asks of the table.
type request func(*engine.Table) error

// do runs a request on this very node.
func (n *node) do(r request) error { return n.doOn(tableName, r) }

func (n *node) doOn(name string, r request) error {
	return n.receive(func() error {
		t, err := n.Table(ctx, name)
		if err != nil {
			return err
		}
		return r(t)
	})
}

// forward passes a request on to the node that this one takes for the coordinator, as the server does.
func (n *node) forward(r request) error { return n.forwardOn(tableName, r) }

func (n *node) forwardOn(name string, r request) error {
	return n.doOn(name, func(t *engine.Table) error {
		if err := t.Leadership.AwaitLeader(ctx); err != nil {
			return err
		} else if to := n.world.node(cluster.Placement(t).Coordinator); to != nil {
			return to.doOn(name, r)
		}
		return errNoAnswer
	})
}

// forwardToNamespace is forward for a call that names no table.
func (n *node) forwardToNamespace(serve func(*node) error) error {
	return n.receive(func() error {
		id, err := n.NamespaceCoordinator(ctx, "")
		if to := n.world.node(cmp.Or(id, n.id)); err == nil && to != nil {
			return to.receive(func() error { return serve(to) })
		}
		return errNoAnswer
	})
}

// tick is one turn of the loops that a server runs.
func (n *node) tick() error {
	err := n.member.Beat(ctx)
	_, unbalanced := n.member.Balance(ctx)
	err = errors.Join(err, unbalanced)
	for _, name := range n.world.tables {
		err = errors.Join(err, n.Reconcile(ctx, name))
	}
	return err
}

// freezeView keeps from the node all that the registry learns from now on.
func (n *node) freezeView() { n.frozenView.Store(n.world.copyRegistry()) }
