package read

import (
	"context"
	"errors"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/unionread"
)

// Lease pins the readable snapshot, or else the one that past picks, until release is called, once.
func (r *Reader) Lease(ctx context.Context, past unionread.Past) (_ ids.SnapshotID, release func(), _ error) {
	// Only the leader's gc respects a lease.
	if _, err := r.table.TakeLead(ctx); err != nil {
		return ids.NoSnapshot, nil, err
	}
	return source{Reader: r}.Lease(ctx, past)
}

// Lease is the reader's, for a plan that has taken the lead.
func (s source) Lease(ctx context.Context, past unionread.Past) (_ ids.SnapshotID, release func(), _ error) {
	if past.IsZero() {
		readable, release := s.table.Snapshot.Leases.Lease()
		return readable.ID, release, nil
	}
	// If a gc takes the snapshot first, the next try says what is left.
	for {
		id, err := past.Find(ctx, s.table.Lake)
		if err != nil {
			return ids.NoSnapshot, nil, err
		}
		if release, err = s.table.Snapshot.Leases.LeaseRetained(ctx, id); !errors.Is(err, errs.ErrNotFound) {
			return id, release, err
		}
	}
}

// Retake pins a snapshot that a reader leased before a restart, as the readable one or as a past one.
// The caller has taken the lead.
func (r *Reader) Retake(ctx context.Context, id ids.SnapshotID, past bool) (release func(), err error) {
	if !past {
		return r.table.Snapshot.Leases.Retake(ctx, id)
	}
	if release, err = r.table.Snapshot.Leases.LeaseRetained(ctx, id); errors.Is(err, errs.ErrNotFound) {
		err = errs.Newf(errs.ErrRetry, "snapshot %d expired before its lease was renewed", id)
	}
	return release, err
}
