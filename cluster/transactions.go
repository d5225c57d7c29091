package cluster

import (
	"cmp"
	"context"
	"path"
	"time"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/internal/storage/fenced"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// This file has the requests of transactions and of read points.

// OpenCommitLog takes a namespace's commit log over. All of a namespace's tables have one coordinator, which has the log.
func (n *Node) OpenCommitLog(life context.Context, shared *table.Shared, namespace string) (*changelog.Log, error) {
	if err := n.confirmNewest(life); err != nil {
		return nil, err
	}
	coordinator, err := n.NamespaceCoordinator(life, namespace)
	if err != nil {
		return nil, err
	} else if coordinator != "" && coordinator != n.config.Member.ID() {
		return nil, unreachedf("node %s coordinates namespace %s", coordinator, namespace)
	}
	// The log that had these copies is closed.
	dir := commitLogCopies(shared, namespace)
	if err := disk.RemoveAll(shared.FS, dir); err != nil {
		return nil, err
	}
	place := fenced.Place{Store: shared.Logs, Dir: path.Join(shared.CommitsDirOf(namespace), "log"), Writer: n.config.Member.ID()}
	return changelog.Take(life, place, shared.FS, dir, changelog.DefaultSegmentBytes)
}

func commitLogCopies(shared *table.Shared, namespace string) string {
	return shared.FS.PathJoin(shared.Dir, CacheDir, namespace+"$transactions")
}

// releaseCommitLog lets go of a log that has moved. Its copies hold rows, which no gc on another node could erase.
func (s *sharedTable) releaseCommitLog(ctx context.Context) error {
	t, member := s.table, s.node.config.Member
	namespace := t.Definition().Namespace
	// A namespace's tables move one by one.
	if !t.Commits.Opened() || member.Known().Coordinator(namespace) == member.ID() {
		return nil
	}
	return t.Commits.Release(ctx, func() error { return disk.RemoveAll(t.Shared.FS, commitLogCopies(t.Shared, namespace)) })
}

// NamespaceCoordinator returns no node for a namespace that has no table.
func (n *Node) NamespaceCoordinator(ctx context.Context, namespace string) (string, error) {
	state, err := n.config.Member.Read(ctx)
	if err != nil {
		return "", err
	}
	return state.Coordinator(cmp.Or(namespace, catalog.DefaultNamespace)), nil
}

func (s *sharedTable) coordinator() bucket { return bucket{s, atCoordinator, table.NoEpoch} }

type commit table.Batch

// onceOnly holds for a writer's batch too: a second try that aborted would say that nothing was written, which it cannot know.
func (commit) onceOnly() bool { return true }

func (r commit) handle(ctx context.Context, h handler) (api.WriteResult, error) {
	return h.shared.table.ServeBatch(ctx, table.Batch(r))
}

// Commit sends a batch to the coordinator.
func (s *sharedTable) Commit(ctx context.Context, batch table.Batch) (api.WriteResult, error) {
	return mayBeStored(call(ctx, s.coordinator(), commit(batch)))
}

type claim struct {
	Bucket int
	Fence  uint64
}

func (r claim) handle(ctx context.Context, h handler) (tablet.Commits, error) {
	return h.Table.ServeClaim(ctx, r.Bucket, r.Fence)
}

// Claim asks the coordinator.
func (s *sharedTable) Claim(ctx context.Context, bucket int, fence uint64) (tablet.Commits, error) {
	return call(ctx, s.coordinator(), claim{bucket, fence})
}

type findOutcome struct {
	Bucket          int
	Attempt, Branch uint64
}

type outcome struct{ Outcome tablet.Outcome }

func (r findOutcome) handle(ctx context.Context, h handler) (found outcome, err error) {
	found.Outcome, err = h.Table.ServeOutcome(ctx, r.Bucket, r.Attempt, r.Branch)
	return found, err
}

// Outcome asks the registry first, since a coordinator that has been replaced may never answer, or never decide.
func (s *sharedTable) Outcome(ctx context.Context, bucket int, attempt, branch uint64) (tablet.Outcome, error) {
	if err := s.Refresh(ctx); err != nil {
		return tablet.Undecided, err
	}
	found, err := call(ctx, s.coordinator(), findOutcome{bucket, attempt, branch})
	return found.Outcome, err
}

type stage table.Step

func (stage) onceOnly() bool { return true }

func (r stage) handle(ctx context.Context, h handler) (tablet.Staged, error) {
	return h.Stage(ctx, table.Step(r))
}

func (b bucket) Stage(ctx context.Context, step table.Step) (tablet.Staged, error) {
	return call(ctx, b, stage(step))
}

type finish struct {
	Attempt, Branch uint64
	Outcome         tablet.Outcome
}

func (r finish) handle(ctx context.Context, h handler) (empty, error) {
	return empty{}, h.Finish(ctx, r.Attempt, r.Branch, r.Outcome)
}

func (b bucket) Finish(ctx context.Context, attempt, branch uint64, outcome tablet.Outcome) error {
	return send(ctx, b, finish{attempt, branch, outcome})
}

type seal struct{}

func (seal) handle(ctx context.Context, h handler) (empty, error) { return empty{}, h.Seal(ctx) }

func (b bucket) Seal(ctx context.Context) error { return send(ctx, b, seal{}) }

type hold struct {
	Reader uint64
	Term   time.Duration
}

func (r hold) handle(ctx context.Context, h handler) (tablet.Held, error) {
	return h.Hold(ctx, r.Reader, r.Term)
}

func (b bucket) Hold(ctx context.Context, reader uint64, term time.Duration) (tablet.Held, error) {
	return call(ctx, b, hold{reader, term})
}

type endHold struct {
	Reader uint64
	Held   tablet.Held
}

type answer struct{ Yes bool }

func (r endHold) handle(ctx context.Context, h handler) (a answer, err error) {
	a.Yes, err = h.Release(ctx, r.Reader, r.Held)
	return a, err
}

func (b bucket) Release(ctx context.Context, reader uint64, held tablet.Held) (bool, error) {
	a, err := call(ctx, b, endHold{reader, held})
	return a.Yes, err
}

type owned struct{ Fence uint64 }

func (r owned) handle(ctx context.Context, h handler) (a answer, err error) {
	a.Yes, err = h.Owned(ctx, r.Fence)
	return a, err
}

func (b bucket) Owned(ctx context.Context, fence uint64) (bool, error) {
	a, err := call(ctx, b, owned{fence})
	return a.Yes, err
}
