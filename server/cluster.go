package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"net"
	"time"

	"github.com/tarn-db/tarn/cluster"
	"github.com/tarn-db/tarn/cluster/etcd"
	"github.com/tarn-db/tarn/cluster/membership"
	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/retry"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/internal/storage/store"
)

// ClusterConfig puts the changelogs in an object store and, with Etcd, shares the tablets among several servers.
type ClusterConfig struct {
	Changelog store.Store
	// FlushInterval is the least time between a tablet's objects.
	FlushInterval time.Duration
	Etcd          etcd.Config
	// Registry, if set, takes the place of Etcd in a test.
	Registry membership.Registry
	NodeID   string
	// Advertise is where other nodes and clients reach this one. Empty means the address that it listens on.
	Advertise string
	// PeerTLS checks other nodes' certificates, if the server has TLS. Nil means the system's roots.
	PeerTLS *tls.Config
	// NodeTerm is how long a silent node keeps its work. Zero means DefaultNodeTerm.
	NodeTerm time.Duration
}

// The defaults of the command line.
const (
	DefaultFlushInterval = 50 * time.Millisecond
	DefaultNodeTerm      = 5 * time.Second
)

// moveTimeout is how long a call waits out a failover. It leaves a client time for another try.
const moveTimeout = 20 * time.Second

func (c ClusterConfig) shared() bool { return c.Registry != nil || len(c.Etcd.Endpoints) > 0 }

// node is a server's part in a cluster, which may be of that server alone.
type node struct {
	*membership.Member
	tables           *cluster.Node
	clusterID, token string
	peers            *peers
	etcd             *etcd.Registry
	// working ends after the server's last call, since a draining node still holds its lease.
	working context.Context
	stop    context.CancelFunc
}

// join opens the engine as a node, and registers that.
func (s *Server) join(config engine.Config) error {
	c := s.config.Cluster
	c.NodeTerm = cmp.Or(c.NodeTerm, DefaultNodeTerm)
	self := membership.Node{ID: cmp.Or(c.NodeID, "alone"), Address: cmp.Or(c.Advertise, s.Addr()), Token: rand.Text(), Release: cluster.Release()}
	if err := s.checkCluster(config, self); err != nil {
		return err
	}
	s.node, s.leases.moving = &node{token: self.Token}, true
	s.node.working, s.node.stop = context.WithCancel(context.Background())
	ctx := s.node.working
	if err := errors.Join(store.CheckConditionalWrites(ctx, config.Lake), store.CheckConditionalWrites(ctx, c.Changelog)); err != nil {
		return err
	}
	// etcd may be slow or starting too, and a node that has died at another address keeps its id for a term.
	persist := func(try func() error) error {
		for deadline := time.Now().Add(c.NodeTerm + 2*time.Second); ; retry.Sleep(ctx, cluster.Poll) {
			if err := try(); !errors.Is(err, errs.ErrExists) && !errors.Is(err, errs.ErrRetry) || time.Now().After(deadline) {
				return err
			}
		}
	}
	// A deployment is not easily undone, so etcd must answer first.
	usesEtcd := c.shared() && c.Registry == nil
	if usesEtcd {
		if err := persist(func() error { return etcd.Check(ctx, c.Etcd) }); err != nil {
			return err
		}
	}
	deployment, err := cluster.Deploy(ctx, config, c.Changelog)
	if err == nil {
		err = disk.RemoveAll(config.FS, config.FS.PathJoin(config.Dir, cluster.CacheDir))
	}
	if err != nil {
		return err
	}
	joined := cluster.Config{Deployment: deployment, Changelog: c.Changelog, FlushInterval: c.FlushInterval, LeaseTerm: s.config.LeaseTerm, MoveTimeout: moveTimeout}
	registry := c.Registry
	if c.shared() {
		err = joined.StartShared(ctx, config.Env)
	} else {
		registry = membership.NewMemory()
		joined.Standalone, err = joined.StartStandalone(ctx, config.Env)
	}
	if err == nil && usesEtcd {
		s.node.etcd, err = etcd.Open(c.Etcd, deployment.ID)
		registry = s.node.etcd
	}
	if err != nil {
		return err
	}
	s.node.Member, s.node.clusterID = membership.NewMember(registry, self, c.NodeTerm), deployment.ID
	s.node.peers = newPeers(s.node.Member, s.config.TLS != nil, c.PeerTLS)
	joined.Member, joined.Peers = s.node.Member, s.node.peers
	s.node.tables = cluster.Open(config, joined)
	s.engine = s.node.tables.Engine
	return persist(func() error { return s.node.Join(ctx) })
}

func (s *Server) checkCluster(config engine.Config, self membership.Node) error {
	c := s.config.Cluster
	host, _, err := net.SplitHostPort(self.Address)
	switch {
	case c.Changelog == nil:
		return errs.Invalidf("--etcd needs --changelog, since a node must be able to read the changelogs of the others")
	case config.Lake == nil:
		return errs.Invalidf("--changelog needs --lake, since the folder is then only a cache")
	case c.Registry == nil && (!store.IsURL(config.Lake.Location("")) || !store.IsURL(c.Changelog.Location(""))):
		return errs.Invalidf("with --changelog, both it and --lake must be s3://bucket/prefix, since nothing may depend on this machine's disk")
	case !c.shared(): // The rest is only for a server with other nodes.
	case err != nil || host == "" || net.ParseIP(host).IsUnspecified():
		return errs.Invalidf("other nodes cannot reach this one at %q. Give --advertise a host and a port", self.Address)
	case c.NodeID == "":
		return errs.Invalidf("--etcd needs --node-id")
	// Whoever can read etcd has the nodes' tokens.
	case !s.config.Insecure && !c.Etcd.Protected():
		return errs.Invalidf("an etcd beyond loopback needs --etcd-ca with --etcd-cert or a user and password, or else --insecure")
	}
	return membership.CheckID(self.ID)
}

// stayJoined keeps the node's lease, and the cluster's placement, until the node stops.
func (s *Server) stayJoined() {
	repeat := func(interval time.Duration, what string, do func(context.Context) error) {
		s.workers.Go(func() { retry.Every(s.node.working, interval, s.log, what, do) })
	}
	repeat(cmp.Or(s.config.Cluster.NodeTerm, DefaultNodeTerm)/5, "the node cannot keep its lease", s.node.Beat)
	repeat(cluster.Poll/2, "the cluster's work cannot be placed", func(ctx context.Context) error {
		state, err := s.node.Balance(ctx)
		if err == nil {
			s.node.peers.keepOnly(state)
		}
		return err
	})
	// After that, a table that the registry loses is open here, and tells it again.
	enrolled := false
	repeat(time.Second, "the lake's tables cannot be enrolled", func(ctx context.Context) (err error) {
		if !enrolled {
			err = s.node.tables.Enrol(ctx)
			enrolled = err == nil
		}
		return err
	})
}

// handOver asks the other nodes to take this one's work.
func (s *Server) handOver(ctx context.Context) {
	if s.node != nil && s.config.Cluster.shared() && s.node.Drain(ctx, s.node.ID(), true) == nil {
		_, _ = s.node.Balance(ctx) // Any other node does it too.
	}
}

// leave comes after the node's workers have ended.
func (n *node) leave() (err error) {
	n.stop()
	if n.Member != nil {
		_ = n.Leave(context.Background()) // Or the lease runs out.
		n.peers.keepOnly(&membership.State{})
	}
	if n.etcd != nil {
		err = n.etcd.Close()
	}
	return err
}

// superseded fails once another server has taken over this one's changelogs.
func (s *Server) superseded() error {
	if s.node == nil {
		return nil
	}
	return s.node.tables.Superseded()
}
