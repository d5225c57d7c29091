package engine

import (
	"context"
	"errors"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
)

// office is a node's time as a table's coordinator. It begins by storing a definition with the next
// epoch, which only one node can do. Nothing is committed under an epoch once a later one is stored.
type office struct {
	table *Table
	epoch uint64
	// life carries the office, and ends with it.
	life context.Context
	end  context.CancelCauseFunc
}

type (
	officeKey struct{}
	epochKey  struct{}
)

func (o *office) within(ctx context.Context) context.Context {
	return context.WithValue(context.WithValue(ctx, officeKey{}, o), epochKey{}, o.epoch)
}

// officeOf returns the office of this node that a call is made in, or nil.
func officeOf(ctx context.Context) *office {
	o, _ := ctx.Value(officeKey{}).(*office)
	return o
}

// epochOf returns the epoch of the coordinator that a call is made for, or 0.
func epochOf(ctx context.Context) uint64 {
	epoch, _ := ctx.Value(epochKey{}).(uint64)
	return epoch
}

// ErrDeposed ends the work of a coordinator that has been replaced.
var ErrDeposed = errs.Newf(errs.ErrRetry, "another node coordinates the table now")

func (t *Table) checkEpoch(epoch uint64) error {
	if epoch != 0 && epoch < t.Definition().Epoch {
		return ErrDeposed
	}
	return nil
}

// confirmEpoch returns nil only if no later epoch had been stored when it was called.
func (t *Table) confirmEpoch(ctx context.Context, epoch uint64) error {
	if err := t.reloadDefinition(ctx); err != nil {
		return err
	}
	return t.checkEpoch(epoch)
}

// confirmOffice is confirmEpoch for the office that a call is made in, if any.
func confirmOffice(ctx context.Context) error {
	if o := officeOf(ctx); o != nil {
		return o.table.confirmEpoch(ctx, o.epoch)
	}
	return nil
}

// excuse corrects the error of a call that has outlasted its office. What looks like
// damage to it, or like another engine's work, may be its successor's gc or commit.
func (o *office) excuse(err error) error {
	if o == nil || err == nil || errors.Is(err, errs.ErrRetry) {
		return err
	} else if doubt := o.table.confirmEpoch(o.table.life, o.epoch); errors.Is(doubt, errs.ErrRetry) {
		return doubt
	}
	return err
}

// enterLeading is enterLong for a call that only the table's coordinator may make. leave may correct the call's error.
func (t *Table) enterLeading(ctx context.Context) (_ context.Context, leave func(*error), err error) {
	ctx, done, err := t.enterLong(ctx)
	if err != nil || !t.clustered() {
		return ctx, func(*error) { done() }, err
	}
	o, err := t.lead(ctx)
	if err != nil {
		done()
		return nil, nil, err
	}
	ctx, left := until(o.within(ctx), o.life)
	return ctx, func(err *error) {
		*err = o.excuse(interrupted(ctx, *err))
		left()
		done()
	}, nil
}

// TakeOffice returns once this node coordinates the table. It is ErrUnreached if another is to.
func (t *Table) TakeOffice(ctx context.Context) error {
	_, leave, err := t.enterLeading(ctx)
	if err == nil {
		leave(&err)
	}
	return err
}

type takeOffice struct{}

func (takeOffice) answer(ctx context.Context, at site) (nothing, error) {
	return nothing{}, at.TakeOffice(ctx)
}

func (t *Table) inOffice() *office {
	if o := t.office.Load(); o != nil && o.life.Err() == nil {
		return o
	}
	return nil
}

// coordinating returns a context for work that outlives its caller.
func (t *Table) coordinating() context.Context {
	if o := t.office.Load(); o != nil {
		return o.life
	}
	return t.life
}

func (t *Table) resign() {
	if o := t.office.Load(); o != nil {
		o.end(ErrDeposed)
	}
}

func (t *Table) lead(ctx context.Context) (*office, error) {
	if o := t.inOffice(); o != nil {
		return o, nil
	} else if !t.isMine(atCoordinator) {
		return nil, unreachedf("node %s coordinates table %s", t.nodeOf(atCoordinator), t.Definition().Name())
	}
	if err := t.electing.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer t.electing.Release(1)
	if o := t.inOffice(); o != nil {
		return o, nil
	}
	o, err := t.beginOffice(ctx)
	if errors.Is(err, errs.ErrRetry) {
		return nil, unreachedf("table %s has no coordinator yet: %s", t.Definition().Name(), err.Error())
	} else if err != nil {
		return nil, err
	}
	t.office.Store(o)
	// Whoever learnt of a successor meanwhile found no office to end.
	if !t.isMine(atCoordinator) || t.checkEpoch(o.epoch) != nil {
		t.resign()
	}
	return o, nil
}

func (t *Table) beginOffice(ctx context.Context) (*office, error) {
	epoch, err := t.claimEpoch(ctx)
	if err != nil {
		return nil, err
	}
	config, o := t.engine.config, &office{table: t, epoch: epoch}
	ctx = o.within(ctx)
	var leasesEnd time.Time
	if epoch > 1 {
		leasesEnd = config.Env.Now().Add(config.Cluster.LeaseTerm)
	}
	if t.Readable() == ids.NoSnapshot {
		err = t.ensureLake(ctx)
	}
	if err == nil {
		err = errors.Join(t.rounds.Leases.Learn(ctx, ids.NoSnapshot, "", epoch), t.rounds.Rounds.Lead(ctx, t.term(), leasesEnd))
	}
	if err == nil {
		err = t.openLive(ctx, leasesEnd)
	}
	if err == nil {
		err = t.refresh(ctx)
	}
	if err == nil && t.Definition().Truncating {
		_, err = t.finishTruncate(ctx)
	}
	if err != nil {
		return nil, o.excuse(err)
	}
	o.life, o.end = context.WithCancelCause(o.within(t.life))
	return o, nil
}

// claimEpoch goes on with this node's last epoch if no other has followed it. The caller holds electing.
func (t *Table) claimEpoch(ctx context.Context) (uint64, error) {
	if err := errors.Join(t.refresh(ctx), t.reloadDefinition(ctx)); err != nil {
		return 0, err
	} else if !t.isMine(atCoordinator) || t.engine.superseded.Load() {
		return 0, ErrDeposed
	} else if t.claimed != 0 && t.claimed == t.Definition().Epoch {
		return t.claimed, nil
	}
	next := t.Definition().Next()
	next.Epoch++
	v, err := catalog.NewVersion(next, t.format.Bucketer)
	if err == nil {
		err = t.engine.catalog.Save(ctx, next)
	}
	if err != nil {
		return 0, err
	}
	t.claimed = next.Epoch
	t.use(v)
	return next.Epoch, nil
}

// use makes a stored version the table's, unless it has a later one.
func (t *Table) use(v *catalog.Version) {
	t.serving.Lock()
	defer t.serving.Unlock()
	if v.Version <= t.Definition().Version {
		return
	}
	t.version.Store(v)
	if o := t.inOffice(); o != nil && o.epoch < v.Epoch {
		t.engine.noteFenced()
		o.end(ErrDeposed)
	}
}
