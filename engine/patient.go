package engine

import (
	"context"
	"errors"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/snapshot"
)

// patient is a table that is being verified or recovered.
type patient struct {
	*Table
	// alone is set if nothing else can use the table, so that its files may be moved.
	alone bool
	// resumed is set on the later passes of a recovery.
	resumed bool
	// stale is why the record of the readable snapshot must be written again.
	stale  error
	stance snapshot.OutsidePolicy
}

// withPatient runs do on the open table. If that does not open, or alone is asked
// for, it closes the table and runs do on a private one, which opens despite damage.
func (w *Engine) withPatient(ctx context.Context, text string, alone bool, do func(context.Context, *patient) error) error {
	if !alone {
		t, err := w.Table(ctx, text)
		if err != nil && (!errors.Is(err, errs.ErrCorrupt) || w.config.Cluster != nil) {
			return err
		} else if err == nil {
			return t.asPatient(ctx, do)
		}
	}
	return w.withSlot(ctx, text, func(name catalog.Name, s *slot) (err error) {
		if open := s.table; open != nil {
			s.table = nil
			if err := errors.Join(ignoreDamage(open.close()), open.lock.Close()); err != nil {
				return err
			}
		}
		lock, err := w.lock(ctx, name)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, lock.Close()) }()
		d, err := w.catalog.Load(ctx, name)
		if err != nil {
			return err
		}
		t, config, err := w.newTable(ctx, d, lock)
		if err != nil {
			return err
		}
		p := &patient{Table: t, alone: true}
		defer func() { err = errors.Join(err, ignoreDamage(t.close())) }()
		if t.rounds, p.stale, err = snapshot.OpenDamaged(ctx, config); err != nil {
			return err
		}
		for bucket := 0; d.Recovering && bucket < d.Buckets; bucket++ {
			if err := finishReplacing(t.tabletConfig(bucket)); err != nil {
				return err
			}
		}
		return do(ctx, p)
	})
}

func (t *Table) asPatient(ctx context.Context, do func(context.Context, *patient) error) (err error) {
	ctx, leave, err := t.enterLeading(ctx)
	if err != nil {
		return err
	}
	defer leave(&err)
	return do(ctx, &patient{Table: t})
}

func ignoreDamage(err error) error {
	if errors.Is(err, errs.ErrCorrupt) {
		return nil
	}
	return err
}
