package table

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/merge"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/snapshot"
	"github.com/tarn-db/tarn/tablet"
)

// Leadership says whether this process leads a table: runs its rounds, loads and gc, and changes its definition.
// On one machine it always does. In a cluster one node at a time does, the table's coordinator.
type Leadership interface {
	// Refresh catches up with what other nodes have done. If one has dropped the table, it shuts the gate.
	Refresh(ctx context.Context) error
	// Lead returns the running term, and begins one if it can. Callers go through Table.Lead.
	Lead(ctx context.Context) (*Term, error)
	// Term returns the newest term of this process, which may have ended, or nil.
	Term() *Term
	// AwaitLeader returns once some process leads the table.
	AwaitLeader(ctx context.Context) error
	// CallLeader has that process serve a request.
	CallLeader(ctx context.Context, request CatalogRequest) (lake.Metadata, error)
	// Confirm returns nil only if no later epoch had been stored when it was called. The table then has the newest definition.
	Confirm(ctx context.Context, epoch uint64) error

	// Commit has the leader, which also coordinates the table's namespace, commit a batch.
	Commit(ctx context.Context, batch Batch) (api.WriteResult, error)
	// Claim and Outcome ask it for a bucket, as tablet.Config describes under Commits and Outcome.
	Claim(ctx context.Context, bucket int, fence uint64) (tablet.Commits, error)
	Outcome(ctx context.Context, bucket int, attempt, branch uint64) (tablet.Outcome, error)

	// Save stores the next definition. The caller holds the schema lock.
	Save(ctx context.Context, d *catalog.Definition) error
	// Settle is called through Table.SettleDefinition.
	Settle(ctx context.Context) error
	// MarkDropped stores and returns a definition that says so.
	MarkDropped(ctx context.Context) (*catalog.Definition, error)
	// AnnounceDefinition and AnnounceSnapshot make those the ones that every later call starts from.
	AnnounceDefinition(ctx context.Context) error
	AnnounceSnapshot(ctx context.Context, id ids.SnapshotID, manifest string) error
}

// Leader is what a table's leader does for any node.
type Leader interface {
	ServeCatalog(ctx context.Context, request CatalogRequest) (lake.Metadata, error)
	ServeBatch(ctx context.Context, batch Batch) (api.WriteResult, error)
	// FinishTruncate finishes a truncate that an earlier release has begun, if there is one.
	FinishTruncate(ctx context.Context, term *Term) error
}

// Batch is a write to several buckets. Writes has one for each bucket of the table, which may have no rows.
type Batch struct{ Writes []Write }

// CatalogRequest asks for the metadata of /live, of /lake or at a pin. With Commits, Body is another engine's commit to make first.
type CatalogRequest struct {
	Live, Commits bool
	Body          []byte
	At            string
}

// NoEpoch is the epoch of a call that any node may make, and of every call on one machine.
const NoEpoch = 0

// ErrDeposed ends the work of a leader that has been replaced.
var ErrDeposed = errs.Newf(errs.ErrRetry, "another node coordinates the table now")

// Caller reaches a table's tablets under one epoch. It implements snapshot.Tablets.
type Caller struct {
	*Table
	Epoch uint64
}

// Anyone returns a caller that does not act as the leader.
func (t *Table) Anyone() Caller { return Caller{t, NoEpoch} }

// At returns a tablet.
func (c Caller) At(bucket int) Tablet { return c.Tablets.Tablet(bucket, c.Epoch) }

// Tablet is At, for package snapshot.
func (c Caller) Tablet(bucket int) snapshot.Tablet { return c.At(bucket) }

// Force is described in snapshot.Tablets.
func (c Caller) Force(ctx context.Context, bucket int, action merge.Action, rows [][]byte, expected []ids.RowID) error {
	_, err := c.At(bucket).Write(ctx, Write{Rows: rows, Expected: expected, Forced: action, IgnoresBacklog: true})
	return err
}

// EachBucket visits the buckets until a visit fails: in order, or several at once if that is worth it.
func (t *Table) EachBucket(ctx context.Context, visit func(ctx context.Context, bucket int) error) (err error) {
	if t.Tablets.AtOnce() == 1 {
		for bucket := 0; bucket < t.Buckets() && err == nil; bucket++ {
			err = visit(ctx, bucket)
		}
		return err
	}
	visits, ctx := errgroup.WithContext(ctx)
	visits.SetLimit(t.Tablets.AtOnce())
	for bucket := range t.Buckets() {
		visits.Go(func() error { return visit(ctx, bucket) })
	}
	return visits.Wait()
}
