package snapshot

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/lake"
)

// Step is a stage of a round.
type Step string

// The steps, in order.
const (
	Cut     Step = "cut"
	Write   Step = "write"
	Commit  Step = "commit"
	Prepare Step = "prepare"
	Publish Step = "publish"
	Switch  Step = "switch"
)

// OutsidePolicy is what a round does about other engines' commits.
type OutsidePolicy int

// The policies.
const (
	// Adopt takes in rewrites and deletes, and stops at anything else.
	Adopt OutsidePolicy = iota
	// Revert leaves all their commits behind.
	Revert
	// Accept applies what they did as writes, and then reverts.
	Accept
)

// Rounds moves the changelog into the lake, one round at a time.
type Rounds struct {
	storage   *Storage
	leases    *Leases
	adopter   *Adopter
	compactor *Compactor
	// running lets one round run at a time. Whatever else commits holds it too, and so never meets half a round.
	running mutex
}

// Run makes the lake hold every write that was acknowledged before the call.
func (rs *Rounds) Run(ctx context.Context, term Term, policy OutsidePolicy) (result api.TierResult, err error) {
	unlock, err := rs.running.lock(ctx)
	if err != nil {
		return api.TierResult{}, err
	}
	defer unlock()
	for more := true; more && err == nil; {
		var last api.TierResult
		err = retryConflicts(func() (err error) {
			last, more, err = rs.attempt(ctx, term, policy)
			return err
		})
		addRound(&result, last)
		if last.Committed {
			policy = Adopt // The policy was for the commits before that one.
		}
	}
	return result, err
}

func addRound(r *api.TierResult, later api.TierResult) {
	r.SnapshotID = cmp.Or(later.SnapshotID, r.SnapshotID)
	r.Committed = r.Committed || later.Committed
	r.AddedFiles += later.AddedFiles
	r.RemovedFiles += later.RemovedFiles
	r.AdoptedFiles += later.AdoptedFiles
	r.AddedRows += later.AddedRows
	r.MaskedRows += later.MaskedRows
}

func retryConflicts(try func() error) error {
	const attempts = 5
	for attempt := 1; ; attempt++ {
		if err := try(); !errors.Is(err, lake.ErrConflict) {
			return err
		} else if attempt == attempts {
			return errs.Newf(errs.ErrRetry, "%w, %d times in a row. Try again", err, attempts)
		}
	}
}

// attempt makes at most one commit. more says that it left changes or a compaction to the next.
func (rs *Rounds) attempt(ctx context.Context, term Term, policy OutsidePolicy) (_ api.TierResult, more bool, err error) {
	head, err := rs.finishLast(ctx, term)
	if err != nil {
		return api.TierResult{}, false, err
	}
	r := &round{Storage: rs.storage, leases: rs.leases, term: term, from: rs.leases.Readable()}
	switch policy {
	case Adopt:
		err = r.adopt(ctx, rs.adopter, head)
	case Accept:
		err = r.accept(ctx, head)
	}
	if err != nil {
		return api.TierResult{}, false, err
	}
	r.restores = policy != Adopt && (head.Current.ID != r.from.ID || evidentObjection(head, r.from) != "")
	if r.tableCut, err = r.cut(ctx, term, r.from); err == nil {
		more, err = r.chooseWork(ctx, rs.compactor)
	}
	if err != nil || !r.moved() && !r.settings.AheadOf(head) && !r.adopting && r.job == nil && !r.restores {
		return api.TierResult{SnapshotID: int64(r.from.ID)}, false, err
	}
	next, err := r.run(ctx, head)
	if err != nil {
		return api.TierResult{}, more, err
	}
	if err := rs.finish(ctx, term, next); err != nil {
		return r.result, more, err
	}
	for bucket, writers := range r.forgotten {
		if len(writers) > 0 {
			_ = term.Tablet(bucket).Forget(ctx, writers) // They only take room, until the KV is next built.
		}
	}
	return r.result, more, nil
}

// finishLast completes Tarn's last commit if it never became readable (R9).
func (rs *Rounds) finishLast(ctx context.Context, term Term) (lake.Head, error) {
	head, err := rs.storage.Lake.Head(ctx)
	if err != nil || !unfinished(head, rs.leases.Readable()) {
		return head, err
	}
	last, err := rs.storage.loadCommitted(ctx, head.Tarn)
	if err != nil {
		return head, err
	}
	return head, rs.finish(ctx, term, last)
}

// finish takes a committed snapshot through the steps that can run any number of times.
func (rs *Rounds) finish(ctx context.Context, term Term, next *Readable) (err error) {
	for _, step := range []Step{Prepare, Publish, Switch} {
		if step == Publish {
			err = rs.leases.publish(ctx, term, next)
		} else {
			err = term.EachBucket(ctx, func(ctx context.Context, bucket int) error { return term.Tablet(bucket).Advance(ctx, step, next) })
		}
		if err == nil {
			err = rs.storage.after(step)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Advance takes one tablet through Prepare or Switch at the request of a leader on another node.
func (rs *Rounds) Advance(ctx context.Context, tablets Tablets, step Step, bucket int, id ids.SnapshotID, epoch uint64) error {
	if epoch > math.MaxInt64 {
		return errs.Invalidf("epoch %d leaves no room for later ones", epoch)
	}
	if seen := rs.leases.Epoch(); epoch < seen {
		return errs.Stoppedf("coordinator epoch %d is over: the table has seen epoch %d", epoch, seen)
	}
	target, err := rs.leases.committed(ctx, id)
	if err != nil {
		return err
	}
	rs.leases.raiseEpoch(epoch)
	switch published := rs.leases.Readable().manifest.Round; {
	case target.manifest.Round < published:
		return nil
	case step == Switch && target.manifest.Round > published:
		return errs.Newf(errs.ErrRetry, "snapshot %d has not been published, so no tablet may switch to it yet", id)
	}
	return tablets.Tablet(bucket).Advance(ctx, step, target)
}

// Lead begins a term. The caller has made sure that no earlier leader can
// begin a commit, and this makes one that has begun fail. Earlier leases last until keepPinsUntil (R7).
func (rs *Rounds) Lead(ctx context.Context, term Term, keepPinsUntil time.Time) error {
	unlock, err := rs.running.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	var head lake.Head
	err = retryConflicts(func() (err error) {
		if head, err = rs.storage.Lake.Head(ctx); err != nil {
			return err
		}
		return rs.storage.Lake.Expire(ctx, term.Confirm, lake.Expiry{Base: head, Pins: head.Pins, Fence: true})
	})
	// No commit can land on such a table either, and it needs a leader to be mended.
	if err != nil && !errors.Is(err, errs.ErrCorrupt) && !errors.Is(err, errs.ErrStopped) {
		return err
	}
	rs.leases.inherit(keepPinsUntil)
	// The lake is believed, since the registry may be old or empty. Tablets catch up when they are next read.
	if err := rs.leases.Learn(ctx, head.Tarn.ID, head.Tarn.Properties[ManifestProperty], 0); err != nil {
		return err
	}
	return rs.leases.publish(ctx, term, rs.leases.Readable())
}

// AdoptDeletes logs the deletes that other engines have committed, so that reads show them, and commits nothing.
// It leaves a commit that cannot be adopted to the next round, which stops and says why.
func (rs *Rounds) AdoptDeletes(ctx context.Context, term Term) error {
	if may, err := rs.adopter.mayHaveDeletes(ctx); !may {
		return err
	}
	unlock, err := rs.running.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	head, err := rs.finishLast(ctx, term)
	if err != nil {
		return err
	}
	d, _, err := rs.adopter.adoptable(ctx, term, head, rs.leases.Readable())
	if d == nil {
		return err
	}
	defer d.close()
	return d.deleteGone(ctx)
}
