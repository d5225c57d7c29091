package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tarn-db/tarn/engine/commitlog"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
)

// Pin keeps a read point of all a namespace's tables for a term (R18). In a cluster it runs on the namespace's coordinator.
// It leaves CatalogURL to a server.
func (e *Engine) Pin(ctx context.Context, namespace string, options api.PinOptions) (api.Pin, error) {
	namespace, err := catalog.ParseNamespace(namespace)
	if err != nil {
		return api.Pin{}, err
	}
	term := cmp.Or(options.Term, api.DefaultPinTerm)
	if term < time.Millisecond || term > api.LongestPinTerm {
		return api.Pin{}, errs.Invalidf("a pin cannot last for %s. Its term is from 1 ms to %d days", term, api.LongestPinTerm/(24*time.Hour))
	}
	tables, err := e.tablesOf(ctx, namespace)
	if err != nil {
		return api.Pin{}, err
	}
	id, err := pinTables(ctx, tables, term)
	if errors.Is(err, errs.ErrClosed) && slices.ContainsFunc(tables, func(t *Table) bool { return !t.Gate.IsShut() }) {
		err = errs.Newf(errs.ErrRetry, "a table of namespace %s was closed while the pin was taken. Try again", namespace)
	}
	if err != nil {
		return api.Pin{}, err
	}
	return api.Pin{ID: id.String(), Expires: id.Expires()}, nil
}

// tablesOf opens a namespace's tables, of which there must be one.
func (e *Engine) tablesOf(ctx context.Context, namespace string) (tables []*Table, _ error) {
	names, err := e.List(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if name.Namespace != namespace {
			continue
		}
		if t, err := e.Table(ctx, name.String()); err == nil {
			tables = append(tables, t)
		} else if !errors.Is(err, errs.ErrNotFound) {
			return nil, err
		}
	}
	if len(tables) == 0 {
		return nil, errs.Newf(errs.ErrNotFound, "namespace %s has no table to pin", namespace)
	}
	return tables, nil
}

func pinTables(ctx context.Context, tables []*Table, lasts time.Duration) (_ api.PinID, err error) {
	terms := make([]*table.Term, len(tables))
	for i, t := range tables {
		// Each call's context is within the one before, so the last ends with any of the terms.
		var leave func(*error)
		if ctx, terms[i], leave, err = t.Lead(ctx); err != nil {
			return api.PinID{}, err
		}
		defer leave(&err)
	}
	var releases []func()
	defer func() {
		for _, release := range releases {
			release()
		}
	}()
	return tables[0].Commits.Pin(ctx, lasts, func() (commitlog.PinnedTables, error) {
		// The snapshots come first, so that they are no later than the offsets.
		points, cuts := make([]commitlog.PinnedTable, len(tables)), make([]*table.Cut, len(tables))
		for i, t := range tables {
			readable, release := t.Snapshot.Leases.Lease()
			releases = append(releases, release)
			points[i].Snapshot, cuts[i] = readable.ID, &table.Cut{Caller: t.Anyone(), Buckets: t.AllBuckets()}
		}
		if err := table.ReadPoint(ctx, cuts...); err != nil {
			return nil, err
		}
		pinned := commitlog.PinnedTables{}
		for i, cut := range cuts {
			points[i].Table, points[i].Schema, points[i].Ends = cut.At.Table, cut.At.Schema().ID, cut.Ends
			pinned[cut.At.UUID] = points[i]
		}
		// No other leader's gc has run before the leases were taken, and the columns will still be there after a crash.
		return pinned, table.Each(len(terms), tables[0].Tablets.AtOnce(), func(i int) error {
			return cmp.Or(terms[i].Confirm(ctx), terms[i].SettleDefinition(ctx))
		})
	})
}

func (e *Engine) logOfPin(ctx context.Context, text string) (api.PinID, *commitlog.Log, error) {
	id, err := api.ParsePinID(text)
	if err != nil {
		return id, nil, err
	}
	log, err := e.usedCommitLog(ctx, id.Namespace)
	if log == nil && err == nil {
		err = commitlog.UnknownPin(id)
	}
	return id, log, err
}

// Unpin ends a pin before its term does. Tarn's own reads that have begun go on.
func (e *Engine) Unpin(ctx context.Context, pin string) error {
	id, log, err := e.logOfPin(ctx, pin)
	if err != nil {
		return err
	}
	return log.Unpin(ctx, id)
}

// PinnedTables returns a pin's namespace, and the names in it of the pin's tables, by UUID. Any node may call it.
func (e *Engine) PinnedTables(ctx context.Context, pin string) (namespace string, names map[string]string, _ error) {
	id, log, err := e.logOfPin(ctx, pin)
	if err != nil {
		return "", nil, err
	}
	tables, err := log.PinnedTables(ctx, id)
	names = make(map[string]string, len(tables))
	for uuid, t := range tables {
		names[uuid] = t.Table
	}
	return id.Namespace, names, err
}
