package engine

import (
	"context"
	"errors"
	"io"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
)

// slot is a table's name. Whoever holds turn may open, create or drop the table.
type slot struct {
	turn  chan struct{}
	table *Table
	// users, guarded by the engine's mu, counts the calls that hold or await turn.
	users int
}

// empty closes the slot's table, if it has one, and lets other processes have it.
func (s *slot) empty() error {
	t := s.table
	if t == nil {
		return nil
	}
	s.table = nil
	return errors.Join(t.close(), t.lock.Close())
}

// withSlot runs do while no other call can open, create or drop the named table.
func (e *Engine) withSlot(ctx context.Context, text string, do func(catalog.Name, *slot) error) error {
	name, err := catalog.ParseName(text)
	if err != nil {
		return err
	}
	e.mu.Lock()
	s := e.slots[name]
	if s == nil {
		s = &slot{turn: make(chan struct{}, 1)}
		e.slots[name] = s
	}
	s.users++
	e.mu.Unlock()
	defer func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		s.users--
		if s.users == 0 && s.table == nil {
			delete(e.slots, name)
		}
	}()
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	e.mu.Lock()
	closed := e.closed
	e.mu.Unlock()
	if closed {
		return table.ErrClosed
	}
	return do(name, s)
}

// opened returns the table if it is open and nobody is opening or dropping it.
func (e *Engine) opened(name catalog.Name) *Table {
	e.mu.Lock()
	defer e.mu.Unlock()
	if s := e.slots[name]; s != nil && !e.closed && s.users == 0 {
		return s.table
	}
	return nil
}

// Table opens a table, waiting for any other process that holds it, and holds it until Close.
// It first catches up with what other nodes have done.
func (e *Engine) Table(ctx context.Context, text string) (*Table, error) {
	for tries := 0; ; tries++ {
		t, err := e.CachedTable(ctx, text)
		if err != nil {
			return nil, err
		}
		if err = t.Leadership.Refresh(ctx); !t.Gate.IsShut() || tries > 0 {
			return t, err
		}
		// Another node has dropped the table.
		err = e.withSlot(ctx, text, func(_ catalog.Name, s *slot) error {
			if s.table != t {
				return nil
			}
			return s.empty()
		})
		if err != nil {
			return nil, err
		}
	}
}

// TableByUUID is Table, but refuses a table that has another UUID, unless uuid is empty.
func (e *Engine) TableByUUID(ctx context.Context, text, uuid string) (*Table, error) {
	t, err := e.Table(ctx, text)
	if err == nil && uuid != "" && uuid != t.Definition().UUID {
		return nil, errs.Newf(errs.ErrNotFound, "table %s was dropped, and another has its name now", t.Definition().Name())
	}
	return t, err
}

// CachedTable is Table, but does not catch up.
func (e *Engine) CachedTable(ctx context.Context, text string) (t *Table, err error) {
	if name, err := catalog.ParseName(text); err == nil {
		t = e.opened(name)
		if t != nil {
			return t, nil
		}
	}
	err = e.withSlot(ctx, text, func(name catalog.Name, s *slot) error {
		err := e.fill(ctx, name, s)
		t = s.table
		return err
	})
	return t, err
}

func (e *Engine) fill(ctx context.Context, name catalog.Name, s *slot) error {
	if s.table != nil {
		return nil
	}
	// Looking first means that a mistyped name or folder leaves no lock file behind.
	if _, err := e.Shared.Definitions.Load(ctx, name); err != nil {
		return err
	}
	return e.fillLocked(ctx, name, s, func() (*catalog.Definition, error) { return e.loadFollowingCatalog(ctx, name) })
}

// fillLocked takes the table's lock, and opens the definition that find then gives.
func (e *Engine) fillLocked(ctx context.Context, name catalog.Name, s *slot, find func() (*catalog.Definition, error)) error {
	lock, err := e.Shared.LockTable(ctx, name)
	if err != nil {
		return err
	}
	d, err := find()
	if err == nil {
		s.table, err = e.open(ctx, d, lock)
	}
	if err != nil {
		return errors.Join(err, lock.Close())
	}
	return nil
}

func (e *Engine) open(ctx context.Context, d *catalog.Definition, lock io.Closer) (*Table, error) {
	if d.Recovering {
		return nil, errs.Corruptf("table %s is being recovered. If that was interrupted, run tarn recover again", d.Name())
	}
	t, err := e.newTable(ctx, d, lock)
	if err != nil {
		return nil, err
	} else if err := e.host.Attach(ctx, t); err != nil {
		return nil, errors.Join(err, t.close())
	}
	return t, nil
}
