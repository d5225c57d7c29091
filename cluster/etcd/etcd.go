// Package etcd keeps a cluster's registry in etcd.
package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"

	"github.com/tarn-db/tarn/cluster/membership"
	"github.com/tarn-db/tarn/internal/base/errs"
)

// Config says how to reach etcd.
type Config struct {
	Endpoints []string
	// TLS is nil for none. It may hold a client certificate.
	TLS            *tls.Config
	User, Password string
}

// Protected reports whether every endpoint is on loopback, or else the node uses TLS and proves who it is.
func (c Config) Protected() bool {
	return c.TLS != nil && (len(c.TLS.Certificates) > 0 || c.User != "") || !slices.ContainsFunc(c.Endpoints, func(endpoint string) bool {
		host, _, _ := net.SplitHostPort(endpoint)
		return host != "localhost" && !net.ParseIP(host).IsLoopback()
	})
}

// callTimeout is short beside a client's 30 s of retries.
const callTimeout = 3 * time.Second

// Registry implements membership.Registry under one prefix.
type Registry struct {
	client *clientv3.Client
	prefix string
}

// Open returns the registry of the cluster with this id.
func Open(config Config, clusterID string) (*Registry, error) {
	reconnect := backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second}
	options := []grpc.DialOption{grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: callTimeout})}
	if config.User != "" && config.Password != "" {
		options = append(options, (&login{user: config.User, password: config.Password}).dialOptions()...)
	}
	client, err := clientv3.New(clientv3.Config{
		Endpoints: config.Endpoints, TLS: config.TLS, Logger: zap.NewNop(),
		DialTimeout: callTimeout, DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: callTimeout,
		DialOptions: options,
	})
	if err != nil {
		return nil, classed(err)
	}
	return &Registry{client, "/tarn/" + clusterID + "/"}, nil
}

// Check fails unless etcd answers, and lets the node read.
func Check(ctx context.Context, config Config) error {
	r, err := Open(config, "any")
	if err == nil {
		_, err = r.Get(ctx, "")
		_ = r.Close() // Nothing was written.
	}
	if err != nil {
		return fmt.Errorf("at %s, %w", strings.Join(config.Endpoints, ","), err)
	}
	return nil
}

// Close ends the connection.
func (r *Registry) Close() error { return r.client.Close() }

func classed(err error) error {
	refusal, _ := errors.AsType[rpctypes.EtcdError](err)
	switch {
	case err == nil:
		return nil
	case refusal.Code() == codes.PermissionDenied || errors.Is(err, rpctypes.ErrAuthFailed) || errors.Is(err, rpctypes.ErrUserEmpty):
		return errs.Newf(errs.ErrDenied, "etcd refuses this node: %s", err.Error())
	case errors.Is(err, context.DeadlineExceeded):
		return errs.Newf(errs.ErrRetry, "etcd has not answered in %s", callTimeout)
	}
	return errs.Newf(errs.ErrRetry, "etcd: %s", err.Error())
}

// Get implements membership.Registry, as do the methods below.
func (r *Registry) Get(ctx context.Context, key string) (membership.Entry, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	found, err := r.client.Get(ctx, r.prefix+key)
	if err != nil || len(found.Kvs) == 0 {
		return membership.Entry{}, classed(err)
	}
	kv := found.Kvs[0]
	return membership.Entry{Value: kv.Value, Revision: kv.ModRevision, Lease: membership.Lease(kv.Lease)}, nil
}

func (r *Registry) List(ctx context.Context, known int64) (map[string]membership.Entry, int64, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if probe, err := r.client.Get(ctx, r.prefix); err != nil {
		return nil, 0, classed(err)
	} else if probe.Header.Revision == known {
		return nil, known, nil
	}
	found, err := r.client.Get(ctx, r.prefix, clientv3.WithPrefix())
	if err != nil {
		return nil, 0, classed(err)
	}
	entries := make(map[string]membership.Entry, len(found.Kvs))
	for _, kv := range found.Kvs {
		entries[strings.TrimPrefix(string(kv.Key), r.prefix)] = membership.Entry{Value: kv.Value, Revision: kv.ModRevision, Lease: membership.Lease(kv.Lease)}
	}
	return entries, found.Header.Revision, nil
}

func (r *Registry) Swap(ctx context.Context, key string, next membership.Entry) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	change := clientv3.OpPut(r.prefix+key, string(next.Value), clientv3.WithLease(clientv3.LeaseID(next.Lease)))
	if next.Value == nil {
		change = clientv3.OpDelete(r.prefix + key)
	}
	done, err := r.client.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(r.prefix+key), "=", next.Revision)).Then(change).Commit()
	if errors.Is(err, rpctypes.ErrLeaseNotFound) {
		return false, nil
	}
	return err == nil && done.Succeeded, classed(err)
}

func (r *Registry) Grant(ctx context.Context, term time.Duration) (membership.Lease, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	granted, err := r.client.Grant(ctx, int64(math.Ceil(term.Seconds())))
	if err != nil {
		return 0, classed(err)
	}
	return membership.Lease(granted.ID), nil
}

func (r *Registry) Renew(ctx context.Context, lease membership.Lease) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := r.client.KeepAliveOnce(ctx, clientv3.LeaseID(lease))
	if errors.Is(err, rpctypes.ErrLeaseNotFound) {
		return false, nil
	}
	return err == nil, classed(err)
}

func (r *Registry) Revoke(ctx context.Context, lease membership.Lease) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if _, err := r.client.Revoke(ctx, clientv3.LeaseID(lease)); !errors.Is(err, rpctypes.ErrLeaseNotFound) {
		return classed(err)
	}
	return nil
}
