package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// checkLake comes before a write. On one machine the caller holds steady, at least to read.
func (t *Table) checkLake(ctx context.Context) error {
	// A copy of the folder must not take writes that can never reach its lake.
	if !t.checked.Load() {
		if _, err := t.lake.Head(ctx); errors.Is(err, errs.ErrCorrupt) {
			return err
		}
		t.checked.Store(true)
	}
	return t.settleDefinition(ctx)
}

// mayHaveUnadopted reports whether another engine may have committed something that Tarn has not adopted.
func (t *Table) mayHaveUnadopted(ctx context.Context) bool {
	head, err := t.lake.Head(ctx)
	return err != nil || t.rounds.Adopter.Unadopted(head)
}

// showOutsideDeletes follows another engine's commit. It runs no round, which a pause may be holding back for that engine.
func (t *Table) showOutsideDeletes(ctx context.Context) error {
	t.tiering.RLock()
	defer t.tiering.RUnlock()
	err := t.lockAndSettleDefinition(ctx)
	if err == nil {
		err = t.rounds.Rounds.AdoptDeletes(ctx, t.term())
	}
	if err != nil {
		// It has no class, since an engine that took it for a refusal would delete its committed files.
		return fmt.Errorf("the commit is stored, but reads through Tarn will show its deletes only after the next round: %s", err.Error())
	}
	return nil
}

// adoptBeforeWrite lets a write see what other engines have deleted. The round after the write reports any failure.
func (t *Table) adoptBeforeWrite(ctx context.Context) {
	if head, err := t.lake.Head(ctx); err == nil && t.rounds.Adopter.Unadopted(head) {
		_, _ = t.round(ctx, false)
	}
}
