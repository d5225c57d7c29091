package membership

import (
	"context"
	"maps"
	"sync"
	"time"
)

// Memory is the Registry of a node that is alone, or of a simulation. Its leases end only when they are revoked.
type Memory struct {
	mu       sync.Mutex
	entries  map[string]Entry
	leases   map[Lease]bool
	revision int64
}

// NewMemory returns an empty registry.
func NewMemory() *Memory { return &Memory{entries: map[string]Entry{}, leases: map[Lease]bool{}} }

// Get implements Registry, as do the methods below.
func (m *Memory) Get(_ context.Context, key string) (Entry, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.entries[key], nil
}

func (m *Memory) List(context.Context, int64) (map[string]Entry, int64, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.entries), m.revision, nil
}

func (m *Memory) Swap(_ context.Context, key string, next Entry) (bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.entries[key].Revision != next.Revision || next.Lease != 0 && !m.leases[next.Lease] {
		return false, nil
	}
	m.revision++
	next.Revision = m.revision
	if next.Value == nil {
		delete(m.entries, key)
	} else {
		m.entries[key] = next
	}
	return true, nil
}

func (m *Memory) Grant(context.Context, time.Duration) (Lease, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.revision++
	m.leases[Lease(m.revision)] = true
	return Lease(m.revision), nil
}

func (m *Memory) Renew(_ context.Context, lease Lease) (bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.leases[lease], nil
}

func (m *Memory) Revoke(_ context.Context, lease Lease) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.revision++
	delete(m.leases, lease)
	maps.DeleteFunc(m.entries, func(_ string, e Entry) bool { return e.Lease == lease })
	return nil
}
