// Package server serves a folder of tables over gRPC, Arrow Flight and HTTP, and
// tiers them in the background. It is what `tarn serve` runs, not a stable API.
package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/engine/datadir"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/retry"
	"github.com/tarn-db/tarn/server/admission"
	"github.com/tarn-db/tarn/server/auth"
)

// Config says what to serve, and to whom.
type Config struct {
	Dir string
	// Lake is s3://bucket/prefix or a folder. Empty means the one that Dir remembers, or else Dir/lake.
	Lake string
	// Listen and HTTP are addresses. HTTP may be empty for none.
	Listen, HTTP string
	// An address beyond loopback needs TLS and Tokens, or else Insecure.
	TLS      *tls.Config
	Tokens   auth.Tokens
	Insecure bool
	// Catalog keeps new tables, if it has a URL.
	Catalog api.Catalog
	// Cluster is the zero value if the changelogs lie in Dir.
	Cluster ClusterConfig
	// MemoryBytes is the budget that caches and calls are sized to. Zero means 2 GB.
	MemoryBytes int
	// LeaseTerm is how long a reader's lease lasts unless it is renewed. Zero means a minute.
	LeaseTerm time.Duration
	// LiveTerm is how long a snapshot from the live catalog can be read. Zero means an hour.
	LiveTerm time.Duration
	// AdmissionTimeout is how long a call waits for memory. Zero means five seconds.
	AdmissionTimeout time.Duration
	Logger           *slog.Logger
	// Adjust lets tests and benchmarks replace the disk.
	Adjust func(*engine.Config)
}

// leastMemoryBytes leaves room for the largest message.
const leastMemoryBytes = 256 << 20

// Server is a running server.
type Server struct {
	config Config
	log    *slog.Logger
	engine *engine.Engine
	// node is nil if the changelogs lie in the folder.
	node    *node
	leases  *leases
	metrics *metrics
	health  *healthService
	// Writes and reads have a pool each, so that neither can starve the other.
	writes, reads *admission.Pool

	// public, private and web are listeners. private is how the folder's own user gets in.
	public, private, web net.Listener
	grpcServers          []*grpc.Server
	httpServer           *http.Server
	claim                io.Closer

	// draining ends when shutdown begins.
	draining context.Context
	drain    context.CancelFunc
	traffic  traffic
	workers  sync.WaitGroup
}

// Start returns a server that is ready for calls.
func Start(config Config) (_ *Server, err error) {
	config.MemoryBytes = cmp.Or(config.MemoryBytes, table.DefaultMemoryBytes)
	config.LeaseTerm = cmp.Or(config.LeaseTerm, time.Minute)
	config.AdmissionTimeout = cmp.Or(config.AdmissionTimeout, 5*time.Second)
	config.LiveTerm = cmp.Or(config.LiveTerm, table.DefaultLiveTerm)
	if config.MemoryBytes < leastMemoryBytes {
		return nil, errs.Invalidf("a server needs a memory budget of at least %d MB", leastMemoryBytes>>20)
	}
	if err := config.Catalog.Check(); err != nil {
		return nil, err
	}
	s := &Server{
		config: config, log: cmp.Or(config.Logger, slog.Default()), leases: newLeases(config.LeaseTerm),
		writes: admission.NewPool("writes", int64(config.MemoryBytes/4), config.AdmissionTimeout),
		reads:  admission.NewPool("reads", int64(config.MemoryBytes/4), config.AdmissionTimeout),
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.release())
		}
	}()
	if err := s.listen(); err != nil {
		return nil, err
	}
	token := rand.Text()
	if err := s.openFolder(token); err != nil {
		return nil, err
	}
	s.draining, s.drain = context.WithCancel(context.Background())
	s.health, s.metrics = s.newHealthService(), newMetrics(s)
	s.serveGRPC(s.public, config.TLS, config.Tokens)
	s.serveGRPC(s.private, nil, auth.Only(token))
	if s.web != nil {
		s.serveHTTP()
	}
	schedule := s.engine.Schedule()
	if s.node != nil {
		s.stayJoined()
		schedule = s.node.tables.Schedule()
	}
	s.workers.Go(func() { s.engine.Run(s.draining, s.log, schedule) })
	s.workers.Go(func() {
		retry.Every(s.draining, min(config.LiveTerm/4, time.Minute), s.log, "staged files cannot be removed", s.engine.CollectStaged)
	})
	s.workers.Go(func() { s.leases.expireUntil(s.draining) })
	return s, nil
}

func (s *Server) listen() (err error) {
	if s.public, err = s.listenOn(s.config.Listen); err != nil {
		return err
	}
	if s.config.HTTP != "" {
		if s.web, err = s.listenOn(s.config.HTTP); err != nil {
			return err
		}
	}
	s.private, err = net.Listen("tcp", "127.0.0.1:0")
	return err
}

// listenOn refuses an unprotected address before it opens it.
func (s *Server) listenOn(address string) (net.Listener, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, errs.Invalidf("%q is not an address such as 127.0.0.1:7420: %w", address, err)
	}
	if c := s.config; !resolved.IP.IsLoopback() && !c.Insecure && (c.TLS == nil || c.Tokens == nil) {
		return nil, errs.Invalidf("%s can be reached from other machines, so it needs --tls-cert, --tls-key and --tokens, or else --insecure", address)
	}
	return net.Listen("tcp", resolved.String())
}

func (s *Server) openFolder(token string) error {
	folder, err := datadir.Open(s.config.Dir, func(table, holder string) {
		s.log.Info("waiting for a table", "table", table, "holder", holder)
	}, true)
	if err != nil {
		return err
	}
	contact := datadir.Contact{Address: s.private.Addr().String(), Token: token, Catalog: s.config.Catalog.URL}
	if contact.Lake, err = datadir.FindLake(context.Background(), folder.Dir, s.config.Lake); err != nil {
		return err
	}
	isNode := s.config.Cluster.Changelog != nil || s.config.Cluster.shared()
	if isNode {
		err = folder.ShareLake(context.Background(), contact.Lake)
	} else {
		err = folder.UseLake(context.Background(), contact.Lake)
	}
	if err != nil {
		return err
	}
	if s.claim, err = datadir.ClaimFolder(folder.Dir, contact); err != nil {
		return err
	}
	config := engine.FolderConfig(folder)
	config.Limits.MemoryBytes = s.config.MemoryBytes
	config.OnRound = s.observeRound
	config.KeepPinsUntil = s.leases.started.Add(s.config.LeaseTerm)
	config.LiveTerm = s.config.LiveTerm
	config.Catalog = s.config.Catalog
	if s.config.Adjust != nil {
		s.config.Adjust(&config)
	}
	if isNode {
		return s.join(config)
	}
	s.engine = engine.Open(config)
	return nil
}

// Addr returns the address of gRPC and Arrow Flight.
func (s *Server) Addr() string { return s.public.Addr().String() }

// HTTPAddr returns the address of the catalogs and the status page, or nothing.
func (s *Server) HTTPAddr() string {
	if s.web == nil {
		return ""
	}
	return s.web.Addr().String()
}
