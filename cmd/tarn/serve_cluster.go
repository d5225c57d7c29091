package main

import (
	"context"
	"crypto/tls"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/server"
)

// clusterFlags are those of serve that take the changelog, and then the server, beyond one machine.
type clusterFlags struct {
	changelog, etcd, etcdCA, etcdCert, etcdKey string
}

func (f *clusterFlags) add(command *cobra.Command, config *server.ClusterConfig) {
	flags := command.Flags()
	flags.StringVar(&f.changelog, "changelog", "", "keep the changelogs at this `location`, s3://BUCKET/PREFIX, and use the folder only as a cache")
	flags.DurationVar(&config.FlushInterval, "flush-interval", server.DefaultFlushInterval, "how long a tablet gathers writes into one changelog object")
	flags.StringVar(&f.etcd, "etcd", "", "join the lake's cluster through these `HOST:PORT,…`; a user is $TARN_ETCD_USER and $TARN_ETCD_PASSWORD")
	flags.StringVar(&f.etcdCA, "etcd-ca", "", "connect to etcd over TLS, trusting this PEM `file`")
	flags.StringVar(&f.etcdCert, "etcd-cert", "", "this node's certificate for etcd, a PEM `file`")
	flags.StringVar(&f.etcdKey, "etcd-key", "", "that certificate's key, a PEM `file`")
	flags.StringVar(&config.NodeID, "node-id", "", "this node's `name` in the cluster")
	flags.StringVar(&config.Advertise, "advertise", "", "the `HOST:PORT` at which other nodes and clients reach this one (default --listen)")
	flags.DurationVar(&config.NodeTerm, "node-term", server.DefaultNodeTerm, "how long a node that has gone silent keeps its tablets")
	command.MarkFlagsRequiredTogether("etcd-cert", "etcd-key")
}

func (a *app) parseCluster(ctx context.Context, f clusterFlags, config *server.ClusterConfig) (err error) {
	const longestFlush = 5 * time.Second
	if config.FlushInterval < 0 || config.FlushInterval > longestFlush || config.NodeTerm < time.Second {
		return badCallf("--flush-interval must be from 0s to %s, and --node-term at least 1s", longestFlush)
	}
	if f.changelog == "" && f.etcd == "" && (config.NodeID != "" || config.Advertise != "") {
		return badCallf("--node-id and --advertise are for a node of a cluster, which needs --changelog and --etcd")
	} else if f.changelog != "" {
		if config.Changelog, err = store.OpenURL(ctx, f.changelog, env.System()); err != nil {
			return err
		}
	}
	if f.etcd == "" {
		return nil
	}
	for endpoint := range strings.SplitSeq(f.etcd, ",") {
		config.Etcd.Endpoints = append(config.Etcd.Endpoints, strings.TrimSpace(endpoint))
	}
	config.Etcd.User, config.Etcd.Password = os.Getenv("TARN_ETCD_USER"), os.Getenv("TARN_ETCD_PASSWORD")
	if config.PeerTLS, err = trusting(a.trustedFile()); err != nil {
		return err
	} else if config.Etcd.TLS, err = trusting(f.etcdCA); err != nil || f.etcdCert == "" {
		return err
	}
	certificate, err := tls.LoadX509KeyPair(f.etcdCert, f.etcdKey)
	if err != nil {
		return badCallf("--etcd-cert and --etcd-key: %w", err)
	} else if config.Etcd.TLS == nil {
		config.Etcd.TLS = &tls.Config{}
	}
	config.Etcd.TLS.Certificates = []tls.Certificate{certificate}
	return nil
}
