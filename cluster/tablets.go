package cluster

import (
	"context"
	"errors"
	"slices"

	"github.com/tarn-db/tarn/dv"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/snapshot"
)

// bucket is a tablet on any node, as one caller reaches it. It implements table.Tablet: each method,
// here and in requests.go, sends the request that is declared above it, whose handler calls the same method on the owner.
type bucket struct {
	shared *sharedTable
	number int
	// epoch is the caller's, if it acts as the leader.
	epoch uint64
}

// Tablet does no I/O.
func (s *sharedTable) Tablet(number int, epoch uint64) table.Tablet { return bucket{s, number, epoch} }

// AtOnce overlaps the waits for other nodes and for the store.
func (*sharedTable) AtOnce() int { return 16 }

type writeCut struct {
	Cut    dv.Masks
	Schema int
}

type writtenFiles struct{ Files []snapshot.WrittenFile }

func (r writeCut) handle(ctx context.Context, h handler) (written writtenFiles, err error) {
	if err := h.shared.node.writingCuts.Acquire(ctx, 1); err != nil {
		return written, err
	}
	defer h.shared.node.writingCuts.Release(1)
	settings := h.Table.RoundSettings()
	if settings.Codec, err = h.Table.CodecAt(r.Schema); err != nil {
		return written, err
	}
	cuts := make([]dv.Masks, len(h.shared.slots))
	cuts[h.Bucket] = r.Cut
	written.Files, err = h.Table.Snapshot.Storage.WriteCuts(ctx, h.Table.Anyone(), cuts, settings)
	return written, err
}

// WriteCuts has each tablet's owner write its files.
func (s *sharedTable) WriteCuts(ctx context.Context, epoch uint64, cuts []dv.Masks, settings snapshot.Settings) ([]snapshot.WrittenFile, error) {
	files := make([][]snapshot.WrittenFile, len(cuts))
	err := s.table.EachBucket(ctx, func(ctx context.Context, number int) error {
		cut := cuts[number]
		if cut.TailRows <= cut.Log.Count() {
			return nil
		}
		cut.Lake = nil
		written, err := call(ctx, bucket{s, number, epoch}, writeCut{cut, settings.Codec.Schema.ID})
		files[number] = written.Files
		return err
	})
	return slices.Concat(files...), err
}

type advance struct {
	Step     snapshot.Step
	Snapshot ids.SnapshotID
	// to is set only on the sender's own node.
	to *snapshot.Readable
}

func (r advance) handle(ctx context.Context, h handler) (empty, error) {
	if r.to != nil {
		return empty{}, h.Advance(ctx, r.Step, r.to)
	}
	// The owner switches only to a snapshot that the registry has told it is readable.
	err := h.shared.Refresh(ctx)
	if err == nil {
		err = h.shared.Advance(ctx, r.Step, h.Bucket, r.Snapshot, h.epoch)
	}
	switch {
	case errors.Is(err, errs.ErrStopped):
		err = errs.Newf(errs.ErrRetry, "%s", err.Error()) // Another node leads, and tiering goes on there.
	case errors.Is(err, errs.ErrRetry):
		err = unreachedf("%s", err.Error()) // Both steps can be repeated.
	}
	return empty{}, err
}

func (b bucket) Advance(ctx context.Context, step snapshot.Step, to *snapshot.Readable) error {
	return send(ctx, b, advance{step, to.ID, to})
}

// Advance refuses a tablet that another node owns, and an epoch that no node has claimed.
func (s *sharedTable) Advance(ctx context.Context, step snapshot.Step, bucket int, id ids.SnapshotID, epoch uint64) error {
	if !s.isMine(bucket) {
		return unreachedf("node %s owns bucket %d", s.nodeOf(bucket), bucket)
	} else if epoch > s.table.Definition().Epoch {
		return errs.Newf(errs.ErrRetry, "the table has had no epoch %d yet", epoch)
	}
	return s.table.Snapshot.Rounds.Advance(ctx, s.table.Anyone(), step, bucket, id, epoch)
}
