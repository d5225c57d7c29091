package engine

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/lake"
)

// LiveMetadata returns the table as an uncommitted snapshot, which has every
// write that was acknowledged before the call. It can be read for the live term.
func (t *Table) LiveMetadata(ctx context.Context) (lake.Metadata, error) {
	return t.callLeader(ctx, table.CatalogRequest{Live: true})
}

// PinnedMetadata returns the table at a pin, as an uncommitted snapshot. It can be read until the pin ends.
func (t *Table) PinnedMetadata(ctx context.Context, pin string) (lake.Metadata, error) {
	if _, err := api.ParsePinID(pin); err != nil {
		return lake.Metadata{}, err
	}
	return t.callLeader(ctx, table.CatalogRequest{At: pin})
}

// LakeMetadata returns the table as it was last committed.
func (t *Table) LakeMetadata(ctx context.Context) (lake.Metadata, error) {
	return t.callLeader(ctx, table.CatalogRequest{})
}

// CommitToLake makes another engine's commit. See lake.Servable.
func (t *Table) CommitToLake(ctx context.Context, request []byte) (lake.Metadata, error) {
	return t.callLeader(ctx, table.CatalogRequest{Commits: true, Body: request})
}

func (t *Table) callLeader(ctx context.Context, request table.CatalogRequest) (lake.Metadata, error) {
	ctx, leave, err := t.Gate.EnterLong(ctx)
	if err != nil {
		return lake.Metadata{}, err
	}
	defer leave()
	return t.Leadership.CallLeader(ctx, request)
}

// ServeCatalog runs such a request on the table's leader.
func (t *Table) ServeCatalog(ctx context.Context, request table.CatalogRequest) (metadata lake.Metadata, err error) {
	ctx, term, leave, err := t.Lead(ctx)
	if err != nil {
		return metadata, err
	}
	defer leave(&err)
	switch served, servable := t.Lake.(lake.Servable); {
	case !servable:
		d := t.Definition()
		return metadata, errs.Newf(errs.ErrNotFound, "table %s has the format %s, and an Iceberg catalog serves only Iceberg tables", d.Name(), d.Format)
	case request.Live || request.At != "":
		if metadata, err = stage(ctx, term, request.At); err != nil && !term.Running() {
			err = context.Cause(term.Life)
		}
		return metadata, err
	case request.Commits:
		if metadata, err = served.Update(ctx, term.Confirm, request.Body); err == nil {
			err = t.ShowOutsideDeletes(ctx, term)
		}
		return metadata, err
	default:
		return served.Metadata(ctx)
	}
}

// stage stages the table at a pin, or as it is now if pin is empty.
func stage(ctx context.Context, term *table.Term, pin string) (lake.Metadata, error) {
	if pin == "" {
		return term.Stager.Stage(ctx, term.Life)
	}
	point, release, err := term.AtPin(ctx, pin)
	if err != nil {
		return lake.Metadata{}, err
	}
	defer release()
	return term.Stager.StagePinned(ctx, term.Life, point)
}

// CollectStaged removes, from each open table, the staged files that no unexpired load needs.
func (e *Engine) CollectStaged(ctx context.Context) (err error) {
	e.mu.Lock()
	names := slices.Collect(maps.Keys(e.slots))
	e.mu.Unlock()
	for _, name := range names {
		t := e.opened(name)
		if t == nil {
			continue
		}
		if ctx, term, leave, closed := t.Lead(ctx); closed == nil {
			err = errors.Join(err, term.Stager.Collect(ctx, false))
			leave(new(error))
		}
	}
	return err
}
