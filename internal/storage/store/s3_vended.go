package store

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"golang.org/x/sync/semaphore"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// S3Access is how a catalog says to reach a table's files. What it leaves empty comes from the process's AWS settings.
type S3Access struct {
	Endpoint, Region string
	// VirtualHosted puts the bucket's name in Endpoint's host name, and not in the path.
	VirtualHosted bool
	// Renew is nil unless the catalog vends credentials. It fetches those that follow Credentials.
	Renew       func(context.Context) (aws.Credentials, error)
	Credentials aws.Credentials
}

const (
	// Credentials are renewed this long before they expire, or halfway through a shorter life.
	renewalLead = 5 * time.Minute
	// renewalPause follows a failed renewal of credentials that still work.
	renewalPause = 10 * time.Second
)

// vendedCredentials keeps a catalog's short-lived credentials, in memory only.
type vendedCredentials struct {
	renew func(context.Context) (aws.Credentials, error)
	now   func() time.Time
	// renewing lets one request at a time call renew.
	renewing *semaphore.Weighted
	current  atomic.Pointer[grant]
	// uploadsHidden is set once the store has refused to list uploads, a right that few catalogs vend.
	uploadsHidden atomic.Bool
}

// grant is one set of credentials. Expires and renewAt matter only if CanExpire is set.
type grant struct {
	aws.Credentials
	renewAt time.Time
	// refused is set once the store has turned them down.
	refused atomic.Bool
}

func newVendedCredentials(first aws.Credentials, renew func(context.Context) (aws.Credentials, error), now func() time.Time) *vendedCredentials {
	v := &vendedCredentials{renew: renew, now: now, renewing: semaphore.NewWeighted(1)}
	v.take(first)
	return v
}

func (v *vendedCredentials) take(c aws.Credentials) {
	v.current.Store(&grant{Credentials: c, renewAt: c.Expires.Add(-min(renewalLead, c.Expires.Sub(v.now())/2))})
}

// worksAt reports whether the credentials are thought to work, given the time from which they might not.
func (g *grant) worksAt(now, end time.Time) bool {
	return !g.refused.Load() && (!g.CanExpire || now.Before(end))
}

// Retrieve implements aws.CredentialsProvider. While the old credentials work, no request waits for another's renewal.
func (v *vendedCredentials) Retrieve(ctx context.Context) (aws.Credentials, error) {
	old := v.current.Load()
	switch now := v.now(); {
	case old.worksAt(now, old.renewAt):
		return old.Credentials, nil
	case old.worksAt(now, old.Expires):
		if !v.renewing.TryAcquire(1) {
			return old.Credentials, nil
		}
	default:
		if err := v.renewing.Acquire(ctx, 1); err != nil {
			return aws.Credentials{}, err
		}
	}
	defer v.renewing.Release(1)
	if newer := v.current.Load(); newer != old && newer.worksAt(v.now(), newer.Expires) {
		return newer.Credentials, nil
	}
	fresh, err := v.renew(ctx)
	if now := v.now(); err != nil && old.worksAt(now, old.Expires) {
		v.current.Store(&grant{Credentials: old.Credentials, renewAt: now.Add(min(renewalPause, old.Expires.Sub(now)))})
		return old.Credentials, nil
	} else if err == nil {
		v.take(fresh)
	}
	return fresh, err
}

// inUse returns nil if the store's credentials are not a catalog's.
func (v *vendedCredentials) inUse() *grant {
	if v == nil {
		return nil
	}
	return v.current.Load()
}

// refuse reports whether err may mean that the store has turned the credentials down, and if so has them renewed.
// They can be revoked, clocks differ, and a catalog need not say when they expire.
func (g *grant) refuse(err error) bool {
	// A reply to HEAD has no code, and S3's status for an expired token is 400.
	if g == nil || !slices.Contains([]int{http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden}, statusOf(err)) {
		return false
	}
	g.refused.Store(true)
	return true
}

// vendingError keeps the catalog's words, but none of the network's errors that they wrap.
func vendingError(verb, location string, cause error) error {
	class := errs.ErrDenied
	if errors.Is(cause, errs.ErrRetry) {
		class = errs.ErrRetry
	}
	return errs.Newf(class, "cannot %s %s: its credentials have run out, and %s", verb, location, cause.Error())
}

// walkVisibleUploads leaves a bucket's own lifecycle rules to remove the uploads that vended credentials cannot list.
func (s *S3) walkVisibleUploads(ctx context.Context, dir string, visit func(key string, e Entry) error) error {
	if s.vended == nil {
		return s.walkUploads(ctx, dir, visit)
	} else if s.vended.uploadsHidden.Load() {
		return nil
	}
	visited := false
	err := s.walkUploads(ctx, dir, func(key string, e Entry) error {
		visited = true
		return visit(key, e)
	})
	if !visited && errors.Is(err, errs.ErrDenied) {
		s.vended.uploadsHidden.Store(true)
		return nil
	}
	return err
}
