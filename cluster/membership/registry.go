package membership

import (
	"context"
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
