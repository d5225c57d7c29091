// Package cluster makes an engine one node of several. It is a part of the engine, not a stable API.
//
// Every node opens every table. It owns only some of the table's tablets, and at most one node,
// the coordinator of its namespace, leads the table. Each call starts by asking the registry where those run. A node
// that acts on an old answer is stopped by the object store: by a tablet's fence, or by the table's epoch.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tarn-db/tarn/cluster/membership"
	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/engine/datadir"
	"github.com/tarn-db/tarn/engine/repair"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/base/singleflight"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/snapshot"
)

// Config says how a node reaches the others, and where the changelogs lie.
type Config struct {
	datadir.Deployment
	Changelog store.Store
	Member    *membership.Member
	Peers     Peers
	// Standalone is what StartStandalone returned, if the node shares no registry.
	Standalone string
	// FlushInterval is the least time between a tablet's objects, unless it has many rows waiting.
	FlushInterval time.Duration
	// LeaseTerm is that of readers' leases.
	LeaseTerm time.Duration
	// MoveTimeout is how long a call waits for a tablet or a coordinator that is moving.
	MoveTimeout time.Duration
}

// Node is an engine whose tables are shared with other nodes. It implements engine.Host.
type Node struct {
	*engine.Engine
	config Config
	// These bound the tablets that the node opens, and writes files for, at once.
	opening, writingCuts *semaphore.Weighted
	// superseded is set once a standalone node has noticed another.
	superseded  atomic.Bool
	newestStart singleflight.Group[start]
}

// Open touches no file.
func Open(tables engine.Config, config Config) *Node {
	const tabletsAtOnce = 2
	n := &Node{config: config, opening: semaphore.NewWeighted(tabletsAtOnce), writingCuts: semaphore.NewWeighted(tabletsAtOnce)}
	tables.Changelogs, tables.ChangelogsDir = config.Changelog, config.ID
	// A node builds its KVs from the lake, so it has no use for checkpoints.
	tables.NoAutoCheckpoints = true
	// Fences keep nodes apart, and no other process uses a node's folder.
	tables.LockCommitLog = nil
	// Before it makes or opens a table, a standalone node checks that it is still the only one.
	lock := tables.LockTable
	tables.Lock = func(ctx context.Context, name catalog.Name) (io.Closer, error) {
		if err := n.confirmNewest(ctx); err != nil {
			return nil, err
		}
		return lock(ctx, name)
	}
	n.Engine = engine.OpenOn(tables, n)
	return n
}

// Attach does no I/O: the table counts as empty until its first Refresh.
func (n *Node) Attach(_ context.Context, t *engine.Table) error {
	s := &sharedTable{node: n, table: t, slots: make([]slot, t.Definition().Buckets), electing: semaphore.NewWeighted(1)}
	t.Tablets, t.Leadership = s, s
	t.Snapshot = snapshot.Follow(t.SnapshotConfig())
	return nil
}

func shared(t *engine.Table) *sharedTable { return t.Leadership.(*sharedTable) }

// RepairMethod never closes a table, since other nodes have it open too.
func (n *Node) RepairMethod() repair.Method {
	return repair.Online{RestartCommitLog: n.restartCommitLog, Reopen: func(ctx context.Context, term *table.Term, number int, restartAt *ids.Offset) error {
		return send(ctx, term.At(number).(bucket), reopen{restartAt})
	}}
}

// Enrol gives the registry every table that the lake has.
func (n *Node) Enrol(ctx context.Context) error {
	names, err := n.Tables(ctx)
	for _, name := range names {
		if _, failed := n.Table(ctx, name); errors.Is(failed, errs.ErrRetry) {
			err = failed
		}
	}
	return err
}

// Poll is how often a node looks for work that has come its way.
const Poll = 500 * time.Millisecond

// Schedule returns that of a node, which looks after the tables that the registry has.
func (n *Node) Schedule() engine.Schedule {
	return engine.Schedule{Poll: Poll, Reconcile: n.Reconcile, Tables: func(context.Context) ([]string, error) {
		return slices.Collect(maps.Keys(n.config.Member.Known().Tables)), nil
	}}
}

// Reconcile starts to do what the registry gives this node of a table: it opens its tablets, leads the table,
// or finishes its drop. It returns why any of that has failed.
func (n *Node) Reconcile(ctx context.Context, name string) error {
	t, err := n.Table(ctx, name)
	if errors.Is(err, errs.ErrNotFound) {
		return cmp.Or(n.finishDrop(ctx, name), err)
	} else if err != nil {
		return err
	}
	s := shared(t)
	if s.isMine(atCoordinator) {
		err = s.keepLeading(ctx)
	}
	for bucket := range s.slots {
		if s.isMine(bucket) && s.placement().Readable != nil {
			err = errors.Join(err, s.own(bucket).failure())
		}
	}
	if !s.isMine(atCoordinator) {
		err = errors.Join(err, s.releaseCommitLog(ctx))
	}
	return err
}

// Coordinator returns the node that coordinates a table, once that leads it. A table that is
// still being dropped has one too, which alone may use its name again. Any other name has none.
func (n *Node) Coordinator(ctx context.Context, text string) (string, error) {
	t, err := n.Table(ctx, text)
	if err == nil {
		err = t.Leadership.AwaitLeader(ctx)
		return shared(t).nodeOf(atCoordinator), err
	} else if !errors.Is(err, errs.ErrNotFound) {
		return "", err
	}
	placed, err := n.registered(ctx, text)
	return placed.Coordinator, err
}

func (n *Node) registered(ctx context.Context, text string) (membership.Table, error) {
	name, err := catalog.ParseName(text)
	if err != nil {
		return membership.Table{}, err
	}
	return n.config.Member.Table(ctx, name.String())
}

// Placement returns where a node's table ran when it was last asked for.
func Placement(t *engine.Table) membership.Table { return shared(t).placement() }

// AwaitNodes returns once a node's table has a leader, and each of its tablets is open.
func AwaitNodes(ctx context.Context, t *engine.Table) error {
	if err := t.Leadership.AwaitLeader(ctx); err != nil {
		return err
	}
	return t.EachBucket(ctx, func(ctx context.Context, bucket int) error {
		_, err := t.Anyone().At(bucket).End(ctx)
		return err
	})
}
