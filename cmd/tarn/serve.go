package main

import (
	"context"
	"crypto/tls"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/server"
	"github.com/tarn-db/tarn/server/auth"
)

type serveFlags struct {
	config                    server.Config
	memory, cert, key, tokens string
	cluster                   clusterFlags
	logJSON                   bool
	stopGrace                 time.Duration
}

func (a *app) serveCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "serve",
		Short: "Serve the folder over gRPC, Arrow Flight and HTTP, and tier in the background",
		Long: `Serve the folder over gRPC, Arrow Flight and HTTP, and tier in the background.

Every verb works against a server, with --server or by naming the folder that it holds.
An address beyond loopback needs TLS and tokens, or --insecure.`,
		Example: `  tarn serve
  tarn serve --listen :7420 --http :7421 --tls-cert cert.pem --tls-key key.pem --tokens tokens.txt`,
		Args:              takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	f, flags := new(serveFlags), command.Flags()
	flags.StringVar(&f.config.Listen, "listen", "127.0.0.1:7420", "the `address` of gRPC and Arrow Flight")
	flags.StringVar(&f.config.HTTP, "http", "127.0.0.1:7421", "the `address` of the Iceberg catalogs, the status page and metrics, or empty for none")
	flags.StringVar(&f.memory, "memory", "2GB", "the `size` that the process keeps its memory within")
	flags.StringVar(&f.cert, "tls-cert", "", "the server's certificate, a PEM `file`")
	flags.StringVar(&f.key, "tls-key", "", "the certificate's key, a PEM `file`")
	flags.StringVar(&f.tokens, "tokens", "", "a `file` whose lines are read, write or admin, then a token")
	flags.BoolVar(&f.config.Insecure, "insecure", false, "listen beyond loopback without TLS and tokens")
	flags.DurationVar(&f.config.LeaseTerm, "lease-term", time.Minute, "how long a reader that has gone silent keeps its snapshot")
	flags.DurationVar(&f.config.LiveTerm, "live-term", time.Hour, "how long an engine can read a table after loading it from /live")
	flags.DurationVar(&f.stopGrace, "stop-grace", 20*time.Second, "how long running calls get to finish at shutdown")
	flags.BoolVar(&f.logJSON, "log-json", false, "log JSON rather than text")
	f.cluster.add(command, &f.config.Cluster)
	command.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	command.RunE = a.does(func(ctx context.Context, _ []string) error { return a.serve(ctx, f) })
	return command
}

func (f *serveFlags) parse() error {
	memory, err := catalog.ParseQuantity(f.memory)
	if err != nil {
		return badCallf("--memory: %q is not %w", f.memory, err)
	} else if min(f.config.LeaseTerm, f.config.LiveTerm) < 100*time.Millisecond || f.stopGrace < 0 {
		return badCallf("--lease-term and --live-term must be at least 100ms, and --stop-grace cannot be negative")
	}
	f.config.MemoryBytes = int(memory)
	if f.cert != "" {
		certificate, err := tls.LoadX509KeyPair(f.cert, f.key)
		if err != nil {
			return badCallf("--tls-cert and --tls-key: %w", err)
		}
		f.config.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}
	}
	if f.tokens == "" {
		return nil
	}
	text, err := os.ReadFile(f.tokens)
	if err != nil {
		return badCallf("--tokens: %w", err)
	}
	f.config.Tokens, err = auth.Parse(f.tokens, string(text))
	return err
}

func (a *app) serve(ctx context.Context, f *serveFlags) error {
	if a.server != "" {
		return badCallf("serve takes --dir, not --server")
	}
	if err := f.parse(); err != nil {
		return err
	}
	if err := a.parseCluster(ctx, f.cluster, &f.config.Cluster); err != nil {
		return err
	}
	external, err := a.catalog()
	if err != nil {
		return err
	}
	log := slog.New(slog.NewTextHandler(a.stderr, nil))
	if f.logJSON {
		log = slog.New(slog.NewJSONHandler(a.stderr, nil))
	}
	slog.SetDefault(log)
	f.config.Dir, f.config.Logger, f.config.Catalog = a.folder(), log, api.Catalog(external)
	f.config.Lake = a.lakeLocation()
	s, err := server.Start(f.config)
	if err != nil {
		return err
	}
	server.PaceCollector(f.config.MemoryBytes)
	log.Info("serving", "dir", f.config.Dir, "listen", s.Addr(), "http", s.HTTPAddr())
	<-ctx.Done()
	log.Info("draining")
	draining, cancel := context.WithTimeout(context.WithoutCancel(ctx), f.stopGrace)
	defer cancel()
	return s.Shutdown(draining)
}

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
