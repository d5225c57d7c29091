package local

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/checkpoint"
)

func (h Handler) Status(ctx context.Context, tiered ids.Offset, withIndex bool) (s table.TabletState, _ error) {
	target, err := h.open(ctx)
	if err != nil {
		return s, err
	}
	_ = target.ResolveStale(ctx) // Whoever needs the tablet asks again, and hears why that fails.
	s.Bucket, s.Oldest, s.Visible, s.Tiered = h.Bucket, uint64(target.Oldest()), uint64(target.Visible()), uint64(tiered)
	s.Acknowledged = s.Visible // A write is acknowledged only once it is visible.
	if withIndex {
		indexed, entries := target.Indexed()
		s.Indexed, s.IndexEntries = uint64(indexed), entries
	}
	if s.Visible <= s.Tiered {
		return s, nil
	}
	oldest, err := target.TimeOf(ctx, tiered)
	if err == nil {
		s.UntieredBytes, err = target.BytesFrom(tiered)
	}
	s.UntieredSeconds = max(h.Table.Shared.Env.Now().Sub(oldest), 0).Seconds()
	return s, err
}

func (h Handler) ListFiles(ctx context.Context, erasing bool) (s table.TabletFiles, _ error) {
	target, err := h.open(ctx)
	if err != nil {
		return s, err
	}
	s.Floor, s.Read = target.Floor()
	s.TreeBytes, s.RowBytes = target.StateBytes()
	s.Segments, err = target.Segments(ctx, erasing)
	return s, err
}

func (h Handler) Roll(ctx context.Context) error {
	target, err := h.open(ctx)
	if err != nil {
		return err
	}
	return target.Roll(ctx)
}

func (h Handler) ExpireLog(ctx context.Context, expiry table.LogExpiry) (removed bool, _ error) {
	target, err := h.open(ctx)
	if err != nil {
		return false, err
	}
	// The KV is built from this process's readable snapshot, which must be no older than the leader's.
	err = errors.Join(target.Confirm(ctx), h.Table.Leadership.Refresh(ctx))
	if err == nil {
		err = h.raiseFloors(ctx, target, expiry)
	}
	if err == nil && expiry.Last != nil {
		removed, err = target.Expire(ctx, *expiry.Last)
	}
	if err == nil {
		err = target.Sweep(ctx)
	}
	if err != nil {
		return removed, err
	}
	began, err := target.NewestFileBegan(ctx)
	if err != nil || began.IsZero() || began.After(expiry.RollBefore) {
		return removed, err
	}
	return removed, target.Roll(ctx)
}

// raiseFloors makes the KV, and then the checkpoint, anew if they point into files that are to be removed.
func (h Handler) raiseFloors(ctx context.Context, target *tablet.Tablet, expiry table.LogExpiry) error {
	outdated := func(floor ids.Offset) bool { return expiry.Erasing || expiry.Last != nil && floor < expiry.Last.End }
	if floor, _ := target.Floor(); outdated(floor) {
		if err := target.Rebuild(ctx); err != nil {
			return err
		}
	}
	saved, err := h.Table.Checkpoints(h.Bucket).Read(ctx)
	if errors.Is(err, errs.ErrCorrupt) || saved != nil && outdated(saved.Floor) {
		_, err = target.Checkpoint(ctx)
	} else if err == nil && saved == nil {
		err = h.Table.Checkpoints(h.Bucket).Drop(ctx) // A first one may have been cut short.
	}
	return err
}

// fewestCheckpointed is how many changes are worth a checkpoint that nobody asked for.
const fewestCheckpointed = 100_000

func (h Handler) Checkpoint(ctx context.Context, interval time.Duration) (none api.CheckpointResult, _ error) {
	target, err := h.open(ctx)
	if err != nil {
		return none, err
	}
	if interval > 0 {
		last, err := h.Table.Checkpoints(h.Bucket).Read(ctx)
		if last == nil && (err == nil || errors.Is(err, errs.ErrCorrupt)) {
			last, err = &checkpoint.Manifest{Applied: target.Oldest()}, nil
			if last.Applied < target.Visible() {
				last.Time, err = target.TimeOf(ctx, last.Applied)
			}
		}
		if err != nil || target.Visible() < last.Applied+fewestCheckpointed || h.Table.Shared.Env.Now().Sub(last.Time) < interval {
			return none, err
		}
	}
	if err := target.Confirm(ctx); err != nil {
		return none, err
	}
	return target.Checkpoint(ctx)
}

func (h Handler) Examine(ctx context.Context, exam table.Exam) (e table.Examination, _ error) {
	target, err := h.confirmed(ctx)
	if err != nil {
		return e, err
	}
	defer func() { e.Visible = target.Visible() }()
	if err := h.Table.Leadership.Refresh(ctx); err != nil {
		return e, err
	}
	readable, err := h.Table.Snapshot.Leases.Leased(ctx, exam.Snapshot)
	if err != nil {
		return e, err
	}
	if e.LogDamaged, err = e.Findings.Note("changelog", target.CheckLog(ctx)); err != nil || e.LogDamaged {
		// Mending the changelog takes the KV with it, and that may be all that has some rows.
		e.OnlyKV = err == nil && exam.LakeDamaged && readAll(target) == nil && target.CheckState(ctx) == nil
		return e, err
	}
	if e.Index, err = e.Findings.Note("index", target.CheckIndex(ctx, readable.Bases[h.Bucket])); err != nil {
		return e, err
	}
	e.Restorable = !e.Index && !slices.ContainsFunc(exam.DamagedSSTs, func(file ids.FileID) bool { return !target.IndexHolds(file) })
	var differences []string
	if exam.LakeDamaged || readable.Lost != nil || len(exam.DamagedSSTs) > 0 {
		err = readAll(target)
	} else {
		differences, err = h.Table.Snapshot.Storage.CompareKV(ctx, readable, h.Bucket, target)
	}
	if err == nil {
		err = target.CheckState(ctx)
	}
	for _, difference := range differences {
		e.Findings.Add("kv", fmt.Sprintf("bucket %d: %s", h.Bucket, difference))
	}
	e.KV, err = e.Findings.Note("kv", err)
	e.Differs = len(differences) > 0
	e.KV = e.KV || e.Differs
	return e, err
}

func readAll(target *tablet.Tablet) error {
	cursor, _, _ := target.VisibleRows()
	defer cursor.Close()
	return cursor.Each(func([][]byte) error { return nil })
}

func (h Handler) RestoreSST(ctx context.Context, file ids.FileID, rows int64) error {
	target, err := h.open(ctx)
	if err != nil {
		return err
	}
	return target.RestoreSST(ctx, file, rows)
}
