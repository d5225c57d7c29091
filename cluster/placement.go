package cluster

import (
	"context"
	"errors"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/tarn-db/tarn/cluster/membership"
	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/base/singleflight"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/snapshot"
)

// sharedTable is one node's view of a table. It implements table.Tablets and table.Leadership.
type sharedTable struct {
	node  *Node
	table *engine.Table
	// placed is the registry's last answer.
	placed     atomic.Pointer[membership.Table]
	refreshing singleflight.Group[empty]
	slots      []slot
	// term is the node's newest as the table's leader. claimed, guarded by electing, is the last epoch that it stored.
	term     atomic.Pointer[table.Term]
	electing *semaphore.Weighted
	claimed  uint64
}

// atCoordinator stands for a bucket in a request that the table's coordinator runs.
const atCoordinator = -1

func (s *sharedTable) placement() membership.Table {
	if placed := s.placed.Load(); placed != nil {
		return *placed
	}
	return membership.Table{}
}

// nodeOf returns the id of the node that has a bucket, or "?", which is no node's.
func (s *sharedTable) nodeOf(bucket int) string {
	placed := s.placement()
	switch {
	case placed.Coordinator == "":
		return "?"
	case bucket == atCoordinator:
		return placed.Coordinator
	}
	return placed.Owners[bucket]
}

func (s *sharedTable) isMine(bucket int) bool {
	return bucket >= atCoordinator && bucket < len(s.slots) && s.nodeOf(bucket) == s.node.config.Member.ID()
}

// Refresh brings the table up to what the registry had when it was called, and lets go of what has moved.
func (s *sharedTable) Refresh(ctx context.Context) error {
	if err := s.node.confirmNewest(ctx); err != nil {
		return err
	}
	_, err := s.refreshing.Do(ctx, func() (empty, error) {
		if err := s.table.Gate.Enter(); err != nil {
			return empty{}, err
		}
		defer s.table.Gate.Leave()
		life := s.table.Gate.Life()
		return empty{}, table.CauseOf(life, s.followRegistry(life))
	})
	return err
}

func (s *sharedTable) followRegistry(ctx context.Context) error {
	member, d := s.node.config.Member, s.table.Definition()
	placed, err := member.Table(ctx, d.Name().String())
	if err == nil && placed.UUID != d.UUID {
		// If the store still has this table after the registry was read, the registry's table is an earlier one.
		if err = s.reloadDefinition(ctx); err == nil {
			placed, err = member.Place(ctx, d.Name().String(), d.UUID, d.Buckets, placed.UUID)
		}
	}
	if err != nil {
		return err
	} else if placed.UUID != d.UUID || len(placed.Owners) != d.Buckets {
		return errs.Newf(errs.ErrRetry, "table %s is being made again", d.Name())
	} else if err := s.reachVersion(ctx, placed.Version); err != nil {
		return err
	}
	if r := placed.Readable; r != nil {
		// A gc may have removed that snapshot already. The coordinator then finds the newest in the lake.
		if err := s.table.Snapshot.Leases.Learn(ctx, r.Snapshot, r.Manifest, s.table.Definition().Epoch); errors.Is(err, errs.ErrCorrupt) {
			placed.Readable = nil
		} else if err != nil {
			return err
		}
	}
	s.placed.Store(&placed)
	for bucket := range s.slots {
		if !s.isMine(bucket) {
			s.disown(bucket)
		}
	}
	if !s.isMine(atCoordinator) {
		s.StepDown()
	}
	return nil
}

// reachVersion makes the table's definition at least as new as one that another node has.
func (s *sharedTable) reachVersion(ctx context.Context, version int) error {
	if version <= s.table.Definition().Version {
		return nil
	}
	return s.reloadDefinition(ctx)
}

// reloadDefinition takes the newest definition from the store. It stops a table that has been dropped.
func (s *sharedTable) reloadDefinition(ctx context.Context) error {
	known := s.table.Definition()
	d, err := s.table.Shared.Definitions.Newest(ctx, known.Name())
	if err != nil {
		return err
	} else if d == nil || d.Dropped || d.UUID != known.UUID {
		s.table.Gate.Shut()
		return errs.Newf(errs.ErrNotFound, "table %s has been dropped", known.Name())
	} else if d.Version <= known.Version {
		return nil
	}
	return s.use(d)
}

// use makes a stored definition the table's. One of a later epoch ends this node's term.
func (s *sharedTable) use(d *catalog.Definition) error {
	v, err := s.table.NewVersion(d)
	if err != nil {
		return err
	}
	s.table.Use(v)
	if term := s.Term(); term.Running() && term.Epoch < d.Epoch {
		s.node.noteFenced()
		term.End(table.ErrDeposed)
	}
	return nil
}

// AnnounceDefinition moves the registry's version forward.
func (s *sharedTable) AnnounceDefinition(ctx context.Context) error { return s.announce(ctx, nil) }

// AnnounceSnapshot also moves its readable snapshot forward.
func (s *sharedTable) AnnounceSnapshot(ctx context.Context, id ids.SnapshotID, manifest string) error {
	return s.announce(ctx, &membership.Readable{Snapshot: id, Manifest: manifest})
}

func (s *sharedTable) announce(ctx context.Context, readable *membership.Readable) error {
	d := s.table.Definition()
	return s.node.config.Member.Update(ctx, d.Name().String(), d.UUID, func(placed *membership.Table) {
		placed.Version = max(placed.Version, d.Version)
		if readable != nil && (placed.Readable == nil || snapshot.Later(readable.Manifest, placed.Readable.Manifest)) {
			placed.Readable = readable
		}
	})
}
