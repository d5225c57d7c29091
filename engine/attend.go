package engine

import (
	"context"
	"errors"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
)

// Enrol gives the registry every table that the lake has.
func (w *Engine) Enrol(ctx context.Context) error {
	names, err := w.List(ctx)
	for _, name := range names {
		if _, failed := w.Table(ctx, name.String()); errors.Is(failed, errs.ErrRetry) {
			err = failed
		}
	}
	return err
}

// Coordinated returns a table if it is open, and this process is the one that runs its rounds. It asks nobody.
func (w *Engine) Coordinated(text string) *Table {
	name, _ := catalog.ParseName(text)
	if t := w.opened(name); t != nil && (!t.clustered() || t.inOffice() != nil) {
		return t
	}
	return nil
}

// Attend opens a table. In a cluster it starts to take over the tablets that are this node's, takes office
// if it is to coordinate, and returns why any of that has failed. It clears away a dropped table.
func (w *Engine) Attend(ctx context.Context, name string) error {
	t, err := w.Table(ctx, name)
	if w.config.Cluster == nil {
		return err
	}
	if errors.Is(err, errs.ErrNotFound) {
		if failed := w.clearAway(ctx, name); failed != nil {
			return failed
		}
	}
	if err != nil {
		return err
	}
	if t.isMine(atCoordinator) {
		err = t.TakeOffice(ctx)
		if placed := t.Placement(); err == nil && (placed.Readable == nil || placed.Version < t.Definition().Version) {
			t.resign() // The registry has been lost, and a coordinator tells it all as it takes office.
		} else if err == nil && t.truncateIsOrphaned() {
			t.resign() // Taking office finishes it.
		} else if err == nil {
			err = t.rounds.Leases.Remind(ctx, t.term(), placed.Readable.Manifest)
		}
	}
	for bucket := range t.tablets {
		if t.isMine(bucket) && t.Placement().Readable != nil {
			err = errors.Join(err, t.takeOver(bucket).failure())
		}
	}
	return err
}

// clearAway has a dropped table's coordinator finish the drop.
func (w *Engine) clearAway(ctx context.Context, text string) error {
	member := w.config.Cluster.Member
	return w.withSlot(ctx, text, func(name catalog.Name, _ *slot) error {
		placed, err := member.Table(ctx, name.String())
		if err != nil || placed.Coordinator != member.ID() {
			return err
		}
		if d, err := w.catalog.Newest(ctx, name); err != nil || d != nil && !d.Dropped {
			return err
		} else if err := w.finishDrop(ctx, name, nil); err != nil {
			return err
		}
		return w.unplace(ctx, name, placed.UUID)
	})
}

// Coordinator returns the node that is to coordinate a table, or nothing if there is no such table.
func (w *Engine) Coordinator(ctx context.Context, text string) (string, error) {
	name, err := catalog.ParseName(text)
	if err != nil {
		return "", err
	}
	placed, err := w.config.Cluster.Member.Table(ctx, name.String())
	if err == nil && placed.UUID == "" {
		var t *Table
		if t, err = w.Table(ctx, text); err == nil {
			placed = t.Placement()
		} else if errors.Is(err, errs.ErrNotFound) {
			err = nil
		}
	}
	return placed.Coordinator, err
}

// unplace takes a table whose files are gone out of the registry.
func (w *Engine) unplace(ctx context.Context, name catalog.Name, uuid string) error {
	if w.config.Cluster == nil {
		return nil
	}
	return w.config.Cluster.Member.Remove(ctx, name.String(), uuid)
}

// AwaitCoordinator returns the table's coordinator, once that is in office.
func (t *Table) AwaitCoordinator(ctx context.Context) (node string, err error) {
	err = tell(ctx, t, atCoordinator, takeOffice{})
	return t.nodeOf(atCoordinator), err
}

// AwaitNodes returns once the table's coordinator is in office and each of its tablets is open.
func (t *Table) AwaitNodes(ctx context.Context) error {
	if _, err := t.AwaitCoordinator(ctx); err != nil {
		return err
	}
	return t.term().EachBucket(ctx, func(ctx context.Context, bucket int) error {
		_, err := t.bucket(bucket).end(ctx)
		return err
	})
}
