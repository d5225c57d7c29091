package membership

import (
	"context"
	"maps"
	"sync"
	"time"
)

// Registry is the part of etcd that a cluster needs. Every call sees all that ended before it began.
// An error means that the call may or may not have happened, and has the class ErrRetry or ErrDenied.
type Registry interface {
	// Get returns the zero Entry if there is no such key.
	Get(ctx context.Context, key string) (Entry, error)
	// List returns every key, and a version that changes when any does. It may return none if that is still known.
	List(ctx context.Context, known int64) (entries map[string]Entry, version int64, err error)
	// Swap stores next, or with no Value deletes the key, only if the key still has next's Revision.
	Swap(ctx context.Context, key string, next Entry) (swapped bool, err error)
	// Grant starts a lease. Its keys go when it has not been renewed for a term, or is revoked.
	Grant(ctx context.Context, term time.Duration) (Lease, error)
	Renew(ctx context.Context, lease Lease) (alive bool, err error)
	Revoke(ctx context.Context, lease Lease) error
}

// Lease is 0 for a key that lasts.
type Lease int64

// Entry is a key's value. Revision is 0 if the key is absent.
type Entry struct {
	Value    []byte
	Revision int64
	Lease    Lease
}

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
