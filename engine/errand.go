package engine

import (
	"context"
	"errors"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/fenced"
	"github.com/tarn-db/tarn/tablet"
)

// An errand is work for one tablet, written as a value so that it can run wherever the tablet
// lies. On one machine, running it is a plain call. In a cluster its exported fields, and its
// answers, may cross the network (peers.go).

// site is a tablet that this node holds, for the length of an errand.
type site struct {
	*Table
	bucket int
	// target is nil in an errand that needs no open tablet.
	target *tablet.Tablet
	// In a cluster, holding is the id of target's, and sent what the errand came with.
	holding uint64
	sent    stamp
}

// question is an errand that has one answer.
type question[A any] interface {
	answer(ctx context.Context, at site) (A, error)
}

// listing is an errand that has any number of answers. Each is valid only during its emit.
// Its method is exported only because the linter would take it for unused.
type listing[A any] interface {
	List(ctx context.Context, at site, emit func(A) error) error
}

// nothing is the answer of an errand that only succeeds or fails.
type nothing struct{}

// tabletless marks an errand that runs on the tablet's node, whether or not the tablet opens.
type tabletless interface{ needsNoTablet() }

// atCoordinator stands for a bucket in an errand that the table's coordinator runs.
const atCoordinator = -1

// ErrUnreached marks a call that has not begun, since its tablet or coordinator is elsewhere or on the move.
var ErrUnreached = errs.Newf(errs.ErrRetry, "the call has not begun")

// ErrUnanswered marks a call that may or may not have run, since its node has gone or lost the tablet.
var ErrUnanswered = errs.Newf(errs.ErrRetry, "the call was cut off")

// onceOnly is an errand that may be unsafe to run twice. All others are safe.
type onceOnly interface{ onceOnly() bool }

func unreachedf(format string, args ...any) error { return errs.Newf(ErrUnreached, format, args...) }

// ask runs a question at a bucket.
func ask[A any](ctx context.Context, t *Table, bucket int, q question[A]) (answer A, err error) {
	err = dispatch(ctx, t, bucket, q, func(ctx context.Context, at site) (err error) {
		answer, err = q.answer(ctx, at)
		return err
	}, func(given A) error {
		answer = given
		return nil
	}, func() bool {
		once, is := q.(onceOnly)
		return !is || !once.onceOnly()
	})
	return answer, err
}

// tell is ask for an errand with no answer.
func tell(ctx context.Context, t *Table, bucket int, q question[nothing]) error {
	_, err := ask(ctx, t, bucket, q)
	return err
}

// each runs a listing at a bucket.
func each[A any](ctx context.Context, t *Table, bucket int, l listing[A], visit func(A) error) error {
	visited := false
	noting := func(answer A) error {
		visited = true
		return visit(answer)
	}
	return dispatch(ctx, t, bucket, l, func(ctx context.Context, at site) error { return l.List(ctx, at, noting) }, noting, func() bool { return !visited })
}

// dispatch calls here if the bucket is this node's, and else sends the errand and visits its answers.
func dispatch[A any](ctx context.Context, t *Table, bucket int, errand any, here func(context.Context, site) error, visit func(A) error, repeatable func() bool) error {
	return t.reach(ctx, bucket, func(node string) (err error) {
		if node == "" {
			err = t.runHere(ctx, bucket, errand, here)
		} else if err = send(ctx, t, node, bucket, errand, visit); errors.Is(err, errOtherHolding) {
			err = send(ctx, t, node, bucket, errand, visit) // The refusal has named the holding.
		}
		if errors.Is(err, ErrUnanswered) && repeatable() {
			return unreachedf("%s", err.Error())
		}
		return err
	})
}

// reach calls try with the node that has a bucket, or with nothing for this one. It waits out a move.
func (t *Table) reach(ctx context.Context, bucket int, try func(node string) error) error {
	if bucket != atCoordinator {
		if err := t.Definition().CheckBucket(bucket); err != nil {
			return err
		}
	}
	c := t.engine.config.Cluster
	if c == nil {
		return try("")
	}
	const firstPause, longestPause = 10 * time.Millisecond, 250 * time.Millisecond
	for began, pause := time.Now(), firstPause; ; pause = min(2*pause, longestPause) {
		node := t.nodeOf(bucket)
		if node == c.Member.ID() {
			node = ""
		}
		if err := try(node); !errors.Is(err, ErrUnreached) {
			return err
		} else if time.Since(began) >= c.Patience {
			// It loses its mark, since a call further out may well have begun.
			return errs.Newf(errs.ErrRetry, "%s", err.Error())
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if err := t.refresh(ctx); err != nil {
			return err
		}
	}
}

func (t *Table) runHere(ctx context.Context, bucket int, errand any, run func(context.Context, site) error) error {
	at := site{Table: t, bucket: bucket}
	if !t.clustered() && bucket != atCoordinator {
		var err error
		if at.target, err = t.tablet(ctx, bucket); err != nil {
			return err
		}
		return run(ctx, at)
	}
	if err := t.checkEpoch(epochOf(ctx)); err != nil {
		return err
	} else if _, free := errand.(tabletless); free || bucket == atCoordinator {
		return run(ctx, at)
	}
	held, err := t.hold(ctx, bucket)
	if err != nil {
		return err
	}
	defer held.calls.Done()
	ctx, leave := until(ctx, held.life)
	defer leave()
	at.target, at.holding = held.tablet, held.id
	if err = run(ctx, at); errors.Is(err, fenced.ErrFenced) {
		t.engine.noteFenced()
		held.end(errMoved)
		return errMoved
	}
	return interrupted(ctx, err)
}

// until returns a context that also ends with life, for the same cause.
func until(ctx, life context.Context) (_ context.Context, leave func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(life, func() { cancel(context.Cause(life)) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// interrupted replaces a bare cancellation with its cause.
func interrupted(ctx context.Context, err error) error {
	if errors.Is(err, context.Canceled) && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

var errTruncating = unreachedf("the table is being truncated")

// checkWhole keeps every node from a table that is half truncated. On one machine, steady does.
func (at site) checkWhole() error {
	if at.clustered() && at.Definition().Truncating {
		return errTruncating
	}
	return nil
}

// steadily runs do with a version that knows the schema of every stored row, and stays the newest meanwhile.
func (at site) steadily(do func(*catalog.Version) error) error {
	at.serving.RLock()
	defer at.serving.RUnlock()
	if err := at.checkWhole(); err != nil {
		return err
	}
	return do(at.version.Load())
}
