package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/lake"
)

// A node begins a term by storing a definition with the next epoch, which only one node can do.
// Nothing is committed under an epoch once a later one is stored (R16).

// Term returns the node's newest term, which may have ended.
func (s *sharedTable) Term() *table.Term { return s.term.Load() }

// Lead fails with table.ErrUnreached if another node is to lead.
func (s *sharedTable) Lead(ctx context.Context) (*table.Term, error) {
	name := s.table.Definition().Name()
	if term := s.Term(); term.Running() {
		return term, nil
	} else if !s.isMine(atCoordinator) {
		return nil, unreachedf("node %s coordinates table %s", s.nodeOf(atCoordinator), name)
	}
	if err := s.electing.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.electing.Release(1)
	if term := s.Term(); term.Running() {
		return term, nil
	}
	term, err := s.beginTerm(ctx)
	if errors.Is(err, errs.ErrRetry) {
		return nil, unreachedf("table %s has no coordinator yet: %s", name, err.Error())
	} else if err != nil {
		return nil, err
	}
	if earlier := s.term.Swap(term); earlier != nil {
		earlier.Stager.Abandon()
	}
	// A call that learnt of a successor meanwhile had no term to end.
	if !s.isMine(atCoordinator) || s.checkEpoch(term.Epoch) != nil {
		s.StepDown()
	}
	return term, nil
}

func (s *sharedTable) beginTerm(ctx context.Context) (*table.Term, error) {
	epoch, err := s.claimEpoch(ctx)
	if err != nil {
		return nil, err
	}
	t := s.table
	var leasesEnd time.Time
	if epoch > 1 {
		leasesEnd = t.Shared.Env.Now().Add(s.node.config.LeaseTerm)
	}
	term := t.NewTerm(epoch, leasesEnd)
	err = term.EnsureLake(ctx)
	if err == nil {
		err = errors.Join(t.Snapshot.Leases.Learn(ctx, ids.NoSnapshot, "", epoch), t.Snapshot.Rounds.Lead(ctx, term, leasesEnd))
	}
	if err == nil {
		err = s.Refresh(ctx)
	}
	if err == nil {
		err = term.Resume(ctx)
	}
	if err == nil {
		err = t.FinishTruncate(ctx, term)
	}
	if err != nil {
		term.End(err)
		return nil, term.AsRetryable(err)
	}
	return term, nil
}

// claimEpoch goes on with this node's last epoch if no other has followed it. The caller holds electing.
func (s *sharedTable) claimEpoch(ctx context.Context) (uint64, error) {
	if err := errors.Join(s.Refresh(ctx), s.reloadDefinition(ctx)); err != nil {
		return 0, err
	} else if !s.isMine(atCoordinator) || s.node.superseded.Load() {
		return 0, table.ErrDeposed
	} else if s.claimed != 0 && s.claimed == s.table.Definition().Epoch {
		return s.claimed, nil
	}
	next := s.table.Definition().Next()
	next.Epoch++
	if err := s.Save(ctx, next); err != nil {
		return 0, err
	}
	s.claimed = next.Epoch
	return next.Epoch, s.use(next)
}

// keepLeading begins a term if there is none, and a new one if the start of a term has work to do.
func (s *sharedTable) keepLeading(ctx context.Context) (err error) {
	ctx, term, leave, err := s.table.Lead(ctx)
	if err != nil {
		return err
	}
	defer leave(&err)
	placed := s.placement()
	// A term's start tells a registry that has been lost all that it should know.
	if placed.Readable == nil || placed.Version < s.table.Definition().Version {
		s.StepDown()
		return nil
	}
	// A proposal whose save seemed to fail may have landed late.
	if err := s.table.Conclude(ctx); err != nil {
		return err
	}
	return s.table.Snapshot.Leases.Remind(ctx, term, placed.Readable.Manifest)
}

// StepDown ends the node's term, if it has one.
func (s *sharedTable) StepDown() {
	if term := s.Term(); term != nil {
		term.End(table.ErrDeposed)
	}
}

func (s *sharedTable) checkEpoch(epoch uint64) error {
	if epoch != table.NoEpoch && epoch < s.table.Definition().Epoch {
		return table.ErrDeposed
	}
	return nil
}

// Confirm reads the newest definition from the store.
func (s *sharedTable) Confirm(ctx context.Context, epoch uint64) error {
	if err := s.reloadDefinition(ctx); err != nil {
		return err
	}
	return s.checkEpoch(epoch)
}

// Save never withdraws a definition whose save has failed, since another node may use it already.
func (s *sharedTable) Save(ctx context.Context, d *catalog.Definition) error {
	return s.table.Shared.Definitions.Save(ctx, d)
}

// Settle has nothing to do, for the same reason.
func (*sharedTable) Settle(context.Context) error { return nil }

// AwaitLeader has the coordinator begin its term.
func (s *sharedTable) AwaitLeader(ctx context.Context) error {
	return send(ctx, s.coordinator(), lead{})
}

type lead struct{}

func (lead) handle(ctx context.Context, h handler) (empty, error) {
	_, err := h.Table.TakeLead(ctx)
	return empty{}, err
}

// CallLeader sends a catalog's request to the coordinator.
func (s *sharedTable) CallLeader(ctx context.Context, request table.CatalogRequest) (lake.Metadata, error) {
	return call(ctx, s.coordinator(), serveCatalog(request))
}

type serveCatalog table.CatalogRequest

func (r serveCatalog) onceOnly() bool { return r.Commits }

func (r serveCatalog) handle(ctx context.Context, h handler) (lake.Metadata, error) {
	return h.shared.table.ServeCatalog(ctx, table.CatalogRequest(r))
}
