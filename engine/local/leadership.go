package local

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/lake"
)

// leadership is one term, which lasts as long as the table is open. It has nobody to ask or to tell.
type leadership struct {
	term         *table.Term
	serveCatalog func(context.Context, table.CatalogRequest) (lake.Metadata, error)
	// settled is set while the definition in use is known to be the stored one, durably. After saveFailed a later one may be stored.
	settled, saveFailed atomic.Bool
}

func (*leadership) Refresh(context.Context) error                                  { return nil }
func (l *leadership) Lead(context.Context) (*table.Term, error)                    { return l.term, nil }
func (l *leadership) Term() *table.Term                                            { return l.term }
func (*leadership) AwaitLeader(context.Context) error                              { return nil }
func (*leadership) Confirm(context.Context, uint64) error                          { return nil }
func (*leadership) AnnounceDefinition(context.Context) error                       { return nil }
func (*leadership) AnnounceSnapshot(context.Context, ids.SnapshotID, string) error { return nil }

func (l *leadership) CallLeader(ctx context.Context, request table.CatalogRequest) (lake.Metadata, error) {
	return l.serveCatalog(ctx, request)
}

// StepDown closes a table that is half truncated. The next open finishes that.
func (l *leadership) StepDown() {
	if l.term.Definition().Truncating {
		l.term.Gate.Shut()
	}
}

func (l *leadership) Save(ctx context.Context, d *catalog.Definition) error {
	if err := l.Settle(ctx); err != nil {
		return err
	}
	err := l.term.Shared.Definitions.Save(ctx, d)
	if err != nil {
		l.saveFailed.Store(!errors.Is(err, errs.ErrRetry))
		l.settled.Store(false)
		_ = l.Settle(context.WithoutCancel(ctx)) // Else the next write or change does it.
	}
	return err
}

// Settle withdraws a definition whose save has failed, in case it was stored all the same.
func (l *leadership) Settle(ctx context.Context) error {
	if l.settled.Load() {
		return nil
	}
	if err := l.term.Shared.Definitions.Settle(ctx, l.term.Definition(), l.saveFailed.Load()); err != nil {
		return err
	}
	l.saveFailed.Store(false)
	l.settled.Store(true)
	return nil
}

// MarkDropped ends the table's calls first.
func (l *leadership) MarkDropped(ctx context.Context) (*catalog.Definition, error) {
	l.term.Gate.Drain()
	dropped := l.term.Definition().Next()
	dropped.Dropped = true
	return dropped, l.term.Shared.Definitions.Save(ctx, dropped)
}
