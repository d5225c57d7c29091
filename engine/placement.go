package engine

import (
	"context"
	"errors"
	"time"

	"github.com/tarn-db/tarn/cluster/membership"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/store"
)

// In a cluster every node opens every table, and holds only its own tablets. Each call starts by
// asking the registry for the table's placement, definition and readable snapshot. A node that
// acts on an old answer is stopped by the store: by a tablet's fence, or by a table's epoch.

// Cluster makes an engine one node of several, with changelogs in an object store.
type Cluster struct {
	Deployment
	Changelog store.Store
	Member    *membership.Member
	Peers     Peers
	// Alone, if no registry is shared, is what StartAlone returned. The node stays out once another has started.
	Alone string
	// FlushInterval is the least time between a tablet's objects, unless it has many rows waiting.
	FlushInterval time.Duration
	// LeaseTerm is that of readers' leases.
	LeaseTerm time.Duration
	// Patience is how long a call waits for a tablet or a coordinator that is on the move.
	Patience time.Duration
}

func (t *Table) clustered() bool { return t.engine.config.Cluster != nil }

// Placement returns where the table's parts ran when it was last asked for. Outside a cluster it is the zero value.
func (t *Table) Placement() membership.Table {
	if placed := t.placed.Load(); placed != nil {
		return *placed
	}
	return membership.Table{}
}

// unplaced is no node's id.
const unplaced = "?"

func (t *Table) nodeOf(bucket int) string {
	placed := t.Placement()
	switch {
	case placed.Coordinator == "":
		return unplaced
	case bucket == atCoordinator:
		return placed.Coordinator
	}
	return placed.Owners[bucket]
}

func (t *Table) isMine(bucket int) bool {
	return t.nodeOf(bucket) == t.engine.config.Cluster.Member.ID()
}

// refresh brings the table up to what the registry had when it was called, and lets go of what has moved.
func (t *Table) refresh(ctx context.Context) error {
	if err := t.engine.confirmNewest(ctx); err != nil {
		return err
	}
	_, err := t.refreshing.Do(ctx, func() (nothing, error) {
		leave, err := t.enter()
		if err != nil {
			return nothing{}, err
		}
		defer leave()
		return nothing{}, interrupted(t.life, t.follow(t.life))
	})
	return err
}

func (t *Table) follow(ctx context.Context) error {
	member, d := t.engine.config.Cluster.Member, t.Definition()
	placed, err := member.Table(ctx, d.Name().String())
	if err == nil && placed.UUID != d.UUID {
		// If the table is still this one after the registry was read, what that had is older.
		if err = t.reloadDefinition(ctx); err == nil {
			placed, err = member.Place(ctx, d.Name().String(), d.UUID, d.Buckets, placed.UUID)
		}
	}
	if err != nil {
		return err
	} else if placed.UUID != d.UUID || len(placed.Owners) != d.Buckets {
		return errs.Newf(errs.ErrRetry, "table %s is being made again", d.Name())
	} else if err := t.reachVersion(ctx, placed.Version); err != nil {
		return err
	}
	if r := placed.Readable; r != nil {
		// A gc may have removed it already. A coordinator finds the newest in the lake.
		if err := t.rounds.Leases.Learn(ctx, r.Snapshot, r.Manifest, t.Definition().Epoch); errors.Is(err, errs.ErrCorrupt) {
			placed.Readable = nil
		} else if err != nil {
			return err
		}
	}
	t.placed.Store(&placed)
	for bucket := range t.tablets {
		if !t.isMine(bucket) {
			t.letGo(bucket)
		}
	}
	if !t.isMine(atCoordinator) {
		t.resign()
	}
	return nil
}

// reachVersion makes the table's definition at least as new as one that another node has.
func (t *Table) reachVersion(ctx context.Context, version int) error {
	if version <= t.Definition().Version {
		return nil
	}
	return t.reloadDefinition(ctx)
}

// reloadDefinition takes the newest definition from the store. It stops a table that has been dropped.
func (t *Table) reloadDefinition(ctx context.Context) error {
	known := t.Definition()
	d, err := t.engine.catalog.Newest(ctx, known.Name())
	if err != nil {
		return err
	} else if d == nil || d.Dropped || d.UUID != known.UUID {
		t.stop()
		return errs.Newf(errs.ErrNotFound, "table %s has been dropped", known.Name())
	} else if d.Version <= known.Version {
		return nil
	}
	v, err := catalog.NewVersion(d, t.format.Bucketer)
	if err == nil {
		t.use(v)
	}
	return err
}

// announce tells every node something of the table, along with its definition's version.
func (t *Table) announce(ctx context.Context, news func(*membership.Table)) error {
	d := t.Definition()
	return t.engine.config.Cluster.Member.Update(ctx, d.Name().String(), d.UUID, func(placed *membership.Table) {
		placed.Version = max(placed.Version, d.Version)
		news(placed)
	})
}

func noNews(*membership.Table) {}

// freshTable returns the open table, as the registry has it now. It closes one that has been dropped.
func (w *Engine) freshTable(ctx context.Context, text string) (*Table, error) {
	for tries := 0; ; tries++ {
		t, err := w.table(ctx, text)
		if err != nil || w.config.Cluster == nil {
			return t, err
		}
		if err = t.refresh(ctx); t.life.Err() == nil || tries > 0 {
			return t, err
		}
		err = w.withSlot(ctx, text, func(_ catalog.Name, s *slot) error {
			if s.table != t {
				return nil
			}
			s.table = nil
			return errors.Join(t.close(), t.lock.Close())
		})
		if err != nil {
			return nil, err
		}
	}
}
