package engine

import (
	"context"
	"errors"

	"github.com/tarn-db/tarn/engine/local"
	"github.com/tarn-db/tarn/engine/repair"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
)

// Verify is repair.Verify, by the table's name.
func (e *Engine) Verify(ctx context.Context, name string, options api.VerifyOptions) ([]api.Finding, error) {
	target, err := e.repairTarget(name)
	if err != nil {
		return nil, err
	}
	return repair.Verify(ctx, target, options)
}

// Recover is repair.Recover, by the table's name.
func (e *Engine) Recover(ctx context.Context, name string, options api.RecoverOptions) (api.RecoverResult, error) {
	target, err := e.repairTarget(name)
	if err != nil {
		return api.RecoverResult{}, err
	}
	return repair.Recover(ctx, target, options)
}

// repairTarget uses the open table, unless that does not open or an exclusive one is asked for.
func (e *Engine) repairTarget(name string) (repair.Target, error) {
	parsed, err := catalog.ParseName(name)
	if err != nil {
		return repair.Target{}, err
	}
	method := e.host.RepairMethod()
	open := func(ctx context.Context, exclusive bool, do func(context.Context, repair.Subject) error) (err error) {
		if exclusive {
			return e.withExclusive(ctx, name, do)
		}
		t, err := e.Table(ctx, name)
		if errors.Is(err, errs.ErrCorrupt) && method.ClosesTables() {
			return e.withExclusive(ctx, name, do)
		} else if err != nil {
			return err
		}
		ctx, term, leave, err := t.Lead(ctx)
		if err != nil {
			return err
		}
		defer leave(&err)
		return do(ctx, repair.Subject{Term: term, Maintainer: t.Maintainer, Method: method})
	}
	return repair.Target{Name: parsed, Shared: e.Shared, Commits: e.coordinator(parsed.Namespace).Log, Method: method, Open: open}, nil
}

// withExclusive closes a table, and runs do on a private one, which opens despite damage.
func (e *Engine) withExclusive(ctx context.Context, text string, do func(context.Context, repair.Subject) error) error {
	return e.withSlot(ctx, text, func(name catalog.Name, s *slot) (err error) {
		if err := errs.Ignore(s.empty(), errs.ErrCorrupt); err != nil {
			return err
		}
		lock, err := e.Shared.LockTable(ctx, name)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, lock.Close()) }()
		d, err := e.Shared.Definitions.Load(ctx, name)
		if err != nil {
			return err
		}
		t, err := e.newTable(ctx, d, lock)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, errs.Ignore(t.close(), errs.ErrCorrupt)) }()
		stale, err := local.OpenDamaged(ctx, t.Table)
		for bucket := 0; err == nil && d.Recovering && bucket < d.Buckets; bucket++ {
			err = repair.FinishReplacing(ctx, t.Table, bucket)
		}
		if err != nil {
			return err
		}
		return do(ctx, repair.Subject{Term: t.Leadership.Term(), Maintainer: t.Maintainer, Method: repair.Offline{}, Exclusive: true, Stale: stale})
	})
}
