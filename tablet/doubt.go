package tablet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// A prepared branch is in doubt: another tablet may show its transaction already. Whoever waits for a
// branch asks the commit log about it from time to time, since its coordinator may have gone.

// askEvery is how long a waiter leaves a branch to its coordinator.
const askEvery = 200 * time.Millisecond

// wait returns when ready is closed, or else with the turn. Either channel may be nil.
// attempt is the caller's, or 0. A copy of its first step may have come first, and it must not wait for itself.
func (t *Tablet) wait(ctx context.Context, ready <-chan struct{}, turn chan<- struct{}, attempt uint64) (hasTurn bool, _ error) {
	select {
	case <-ready:
		return false, nil
	case turn <- struct{}{}:
		return true, nil
	default:
	}
	for asked := (*branch)(nil); ; {
		b := t.openBranch()
		if b != nil && b.attempt == attempt {
			return false, errNoBranch
		}
		var orphaned <-chan struct{}
		if b != nil && b != asked {
			orphaned = b.orphaned
		}
		select {
		case <-ready:
			return false, nil
		case turn <- struct{}{}:
			return true, nil
		case <-ctx.Done():
			return false, context.Cause(ctx)
		case <-orphaned:
		case <-t.config.Env.After(askEvery):
		}
		asked = b
		if err := t.resolve(ctx, b); err != nil {
			return false, err
		}
	}
}

func (t *Tablet) takeTurn(ctx context.Context) error {
	_, err := t.wait(ctx, nil, t.queue.turn, 0)
	return err
}

// resolve finishes a branch, which may be nil, if the commit log has its outcome.
func (t *Tablet) resolve(ctx context.Context, b *branch) error {
	if b == nil || isClosed(b.finished) {
		return nil
	}
	outcome, err := t.config.Outcome(ctx, b.attempt, b.share.Branch)
	if err != nil {
		return fmt.Errorf("the outcome of an earlier transaction is not known yet: %w", err)
	} else if outcome == Undecided {
		return nil
	}
	if locked := t.lockBranch(b.attempt); locked != nil {
		defer locked.mu.Unlock()
		if locked == b {
			t.end(b, outcome)
		}
	}
	return nil
}

// ResolveStale finishes a branch that has been open since the last call, if the commit log has its outcome.
// Without it a committed transaction would stay out of the lake until someone needed the tablet.
func (t *Tablet) ResolveStale(ctx context.Context) error {
	b := t.openBranch()
	if t.seen.Swap(b) != b {
		return nil
	}
	return t.resolve(ctx, b)
}

// Settle waits for a branch that is in doubt now, unless keys are given and it has written none of them.
// A read that follows has every transaction that another tablet showed before the call.
func (t *Tablet) Settle(ctx context.Context, keys ...[]byte) error {
	t.visibleMu.Lock()
	b := t.branch
	inDoubt := b != nil && b.prepared && (len(keys) == 0 || b.keys == nil || slices.ContainsFunc(keys, b.wrote))
	t.visibleMu.Unlock()
	if !inDoubt {
		return nil
	}
	_, err := t.wait(ctx, b.finished, nil, 0)
	return err
}

func (b *branch) wrote(key []byte) bool {
	return slices.ContainsFunc(b.keys, func(keys keySet) bool {
		_, found := slices.BinarySearchFunc(keys.sorted, key, bytes.Compare)
		return found
	})
}

// Seal makes the changelog whole without the commit log, which may then forget every transaction that it had before the call.
func (t *Tablet) Seal(ctx context.Context) error {
	return t.withTurn(ctx, func() error { return t.log.Seal(context.WithoutCancel(ctx)) })
}

// Commits is what a commit log has for one tablet: the parts that may not have been sealed, in order.
type Commits struct {
	// Log is the id of the commit log, or 0 if there is none.
	Log   uint64
	Parts []Part
}

func (c Commits) pieces() (pieces []changelog.Piece) {
	for _, part := range c.Parts {
		if len(part.Unsynced.Bytes) > 0 {
			pieces = append(pieces, part.Unsynced)
		}
	}
	return pieces
}

// OpenLog opens a tablet's changelog in a folder, with every transaction that has committed and no other.
func OpenLog(ctx context.Context, config Config) (*changelog.Log, error) {
	commits, err := config.Commits(ctx, 0)
	if err != nil {
		return nil, err
	} else if err := changelog.Redo(config.Local.FS, config.LogDir, commits.pieces()); err != nil {
		return nil, err
	}
	log, err := changelog.Open(config.Local.FS, config.LogDir, config.SegmentBytes)
	if err != nil {
		return nil, err
	} else if err := commits.decide(log, config); err != nil {
		return nil, errors.Join(err, log.Close())
	}
	return log, nil
}

// OpenWouldMend reports whether the changelog of an open tablet lacks bytes that OpenLog would take from the commit log.
func OpenWouldMend(ctx context.Context, config Config) (bool, error) {
	commits, err := config.Commits(ctx, 0)
	if err != nil {
		return false, err
	}
	needs, err := changelog.NeedsRedo(config.Local.FS, config.LogDir, commits.pieces())
	return needs, errs.Ignore(err, errs.ErrCorrupt)
}

// ResolveLog is OpenLog for a stored changelog that has just been taken.
func ResolveLog(ctx context.Context, log *changelog.Log, config Config) error {
	commits, err := config.Commits(ctx, log.Fence())
	if err != nil {
		return err
	} else if err := log.RedoStored(commits.pieces()); err != nil {
		return err
	}
	return commits.decide(log, config)
}

// ErrUndecidable marks a changelog that ends in a transaction whose commit log is gone.
var ErrUndecidable = errs.Corruptf("the commit log that would say whether it committed is missing")

// decide drops the log's last branch unless it has committed. Once the tablet has asked, no attempt that began before can.
func (c Commits) decide(log *changelog.Log, config Config) error {
	if n := len(c.Parts); n > 0 && c.Parts[n-1].End > log.End() {
		return &LostError{config.LogDir, log.End(), c.Parts[n-1].End}
	}
	last, err := log.Undecided()
	switch {
	case last == nil:
		return err
	case last.Start() < config.Tiered, slices.ContainsFunc(c.Parts, func(p Part) bool { return p.Branch == last.Branch }):
		return nil
	case last.Log != c.Log:
		return fmt.Errorf("the changelog in %s has a transaction from offset %d on, and %w. Restore it from a backup, or run tarn recover", config.LogDir, last.Start(), ErrUndecidable)
	}
	return log.Undo(last)
}
