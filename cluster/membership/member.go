package membership

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// Member is one node's part in a cluster. It is safe for concurrent use.
type Member struct {
	registry Registry
	term     time.Duration
	id       string
	release  Release
	state    atomic.Pointer[State]

	// mu guards the registration.
	mu    sync.Mutex
	self  Node
	lease Lease
}

var nodeID = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

// CheckID refuses text that cannot be a node's id.
func CheckID(id string) error {
	if !nodeID.MatchString(id) {
		return errs.Invalidf("a node's id has 1 to 63 letters, digits, dots, dashes and underscores, and starts with a letter or digit: %.80q does not", id)
	}
	return nil
}

// NewMember returns a node that has yet to register. It is taken for dead a term after its last Beat.
func NewMember(registry Registry, self Node, term time.Duration) *Member {
	m := &Member{registry: registry, term: term, id: self.ID, release: self.Release, self: self}
	m.state.Store(&State{})
	return m
}

// ID returns the node's id.
func (m *Member) ID() string { return m.id }

// Beat renews the node's lease, or registers the node again if that has ended.
// It fails with ErrExists while a node at another address has the id.
func (m *Member) Beat(ctx context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	key := nodeKeys + m.id
	entry, err := m.registry.Get(ctx, key)
	if err != nil {
		return err
	}
	listed, err := parse[Node](nodeFormat, key, entry)
	switch {
	case err != nil:
		return err
	case listed.Token == m.self.Token:
		m.self.Draining, m.lease = listed.Draining, entry.Lease
		if alive, err := m.registry.Renew(ctx, m.lease); alive || err != nil {
			return err
		}
		entry.Revision = 0
	// No two processes listen at one address, so one that was listed there has ended.
	case entry.Revision != 0 && listed.Address != m.self.Address:
		return errs.Newf(errs.ErrExists, "the node at %s has the id %s", listed.Address, m.id)
	}
	if entry.Value, err = nodeFormat.EncodeJSON(m.self); err != nil {
		return err
	} else if entry.Lease, err = m.registry.Grant(ctx, m.term); err != nil {
		return err
	}
	swapped, err := m.registry.Swap(ctx, key, entry)
	m.lease = entry.Lease
	if err == nil && !swapped {
		return errs.Newf(errs.ErrRetry, "the registration of node %s changed meanwhile", m.id)
	}
	return err
}

// Leave ends the node's registration, so that others take its work at once.
func (m *Member) Leave(ctx context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.lease == 0 {
		return nil
	}
	return m.registry.Revoke(ctx, m.lease)
}

// Known returns the state that was last read.
func (m *Member) Known() *State { return m.state.Load() }

// Read returns the state as it is now.
func (m *Member) Read(ctx context.Context) (*State, error) {
	known := m.Known()
	entries, version, err := m.registry.List(ctx, known.version)
	if err != nil {
		// The registry may come back empty, and reach the same version again.
		m.state.CompareAndSwap(known, &State{Nodes: known.Nodes, Tables: known.Tables})
		return nil, err
	} else if entries == nil {
		return known, nil
	}
	state, err := parseState(entries, version)
	if err == nil {
		m.state.Store(state)
	}
	return state, err
}

// Balance gives out the work of nodes that have gone or are draining, and evens out the rest. Any node may call it.
func (m *Member) Balance(ctx context.Context) (*State, error) {
	state, err := m.Read(ctx)
	if err != nil {
		return nil, err
	}
	moved := balance(m.peersIn(state), state.Tables)
	if len(moved) == 0 {
		return state, nil
	}
	for _, name := range slices.Sorted(maps.Keys(moved)) {
		entry := state.entries[tableKeys+name]
		if entry.Value, err = tableFormat.EncodeJSON(moved[name]); err != nil {
			return nil, err
		}
		// If another node has been first, it has done the same.
		if _, err := m.registry.Swap(ctx, tableKeys+name, entry); err != nil {
			return nil, err
		}
	}
	return m.Read(ctx)
}

// Node finds a node that is alive.
func (m *Member) Node(ctx context.Context, id string) (Node, error) {
	if node, known := m.Known().Nodes[id]; known {
		return node, nil
	}
	state, err := m.Read(ctx)
	if err != nil {
		return Node{}, err
	} else if node, alive := state.Nodes[id]; alive {
		return node, nil
	}
	return Node{}, errs.Newf(errs.ErrRetry, "node %q has gone, and its work is about to move", id)
}

// Drain makes a node give up its work, or with false take its share again.
func (m *Member) Drain(ctx context.Context, id string, draining bool) error {
	_, err := update(ctx, m.registry, nodeFormat, nodeKeys+id, func(node *Node) error {
		node.Draining = draining
		if node.ID == "" {
			return errs.Newf(errs.ErrNotFound, "the cluster has no node %.80q.%s", id, errs.Suggest(id, slices.Sorted(maps.Keys(m.Known().Nodes))))
		}
		return nil
	})
	return err
}

// Table returns a table as the registry has it now, or the zero value.
func (m *Member) Table(ctx context.Context, name string) (Table, error) {
	entry, err := m.registry.Get(ctx, tableKeys+name)
	if err != nil {
		return Table{}, err
	}
	return parse[Table](tableFormat, tableKeys+name, entry)
}

// Place registers a table, unless the registry has it. What it has under another UUID stays unless that is stale.
func (m *Member) Place(ctx context.Context, name, uuid string, buckets int, stale string) (Table, error) {
	state, err := m.Read(ctx)
	if err != nil {
		return Table{}, err
	}
	return update(ctx, m.registry, tableFormat, tableKeys+name, func(t *Table) error {
		if t.UUID != uuid && t.UUID == stale {
			tables := maps.Clone(state.Tables)
			*t = Table{UUID: uuid, Owners: make([]string, buckets)}
			tables[name] = *t
			if nodes := m.peersIn(state); len(nodes) > 0 {
				*t = balance(nodes, tables)[name]
			}
		}
		return nil
	})
}

// Update changes a table, as long as the registry has it under this UUID.
func (m *Member) Update(ctx context.Context, name, uuid string, change func(*Table)) error {
	_, err := update(ctx, m.registry, tableFormat, tableKeys+name, func(t *Table) error {
		if t.UUID != uuid {
			return errs.Newf(errs.ErrRetry, "etcd no longer has table %s", name)
		}
		change(t)
		return nil
	})
	return err
}

// Remove takes a table out of the registry, if that has it under this UUID.
func (m *Member) Remove(ctx context.Context, name, uuid string) error {
	_, err := update(ctx, m.registry, tableFormat, tableKeys+name, func(t *Table) error {
		if t.UUID == uuid {
			*t = Table{}
		}
		return nil
	})
	return err
}
