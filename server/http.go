package server

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"google.golang.org/grpc"

	"github.com/tarn-db/tarn/client"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/rpc"
	"github.com/tarn-db/tarn/server/restcatalog"
	"github.com/tarn-db/tarn/server/web"
)

// serveHTTP serves the pages, and the Iceberg REST catalogs beside them.
func (s *Server) serveHTTP() {
	pages := web.Config{
		Tables: s.engine, Table: func(ctx context.Context, name string) (web.Table, error) { return s.engine.Table(ctx, name) },
		Metrics: s.metrics.registry, Draining: s.draining.Done(), Unready: s.superseded,
		Tokens: s.config.Tokens, Loopback: s.web.Addr().(*net.TCPAddr).IP.IsLoopback(),
	}
	// Only a table's coordinator has its status, so a node calls itself, and the call is forwarded.
	if s.config.Cluster.shared() {
		pages.Table = func(ctx context.Context, name string) (web.Table, error) {
			conn, err := s.node.peers.conn(ctx, s.node.ID())
			return client.NewTableControl(classedConn{conn}, name), err
		}
	}
	catalogs := restcatalog.Config{Engine: s.engine, Role: pages.Role, Call: s.catalogCall, Log: s.log}
	s.httpServer = &http.Server{
		Handler:           restcatalog.Handler(catalogs, web.Handler(pages)),
		TLSConfig:         s.config.TLS.Clone(),
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       time.Minute,
		WriteTimeout:      time.Minute,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
	}
	s.workers.Go(func() {
		var err error
		if s.config.TLS != nil {
			err = s.httpServer.ServeTLS(s.web, "", "")
		} else {
			err = s.httpServer.Serve(s.web)
		}
		if !errors.Is(err, http.ErrServerClosed) {
			s.log.Error("HTTP has stopped", "address", s.web.Addr(), "error", err)
		}
	})
}

// catalogCall lets shutdown wait for a request, and counts it among the calls.
func (s *Server) catalogCall(operation string, run func() error) (err error) {
	started := time.Now()
	defer func() { s.metrics.observeCall(operation, restcatalog.Code(err), time.Since(started)) }()
	defer errs.CatchPanic(&err)
	done, err := s.admit(operation)
	if err != nil {
		return err
	}
	defer done()
	return run()
}

// classedConn gives the errors of unary calls their classes.
type classedConn struct{ *grpc.ClientConn }

func (c classedConn) Invoke(ctx context.Context, method string, request, response any, options ...grpc.CallOption) error {
	return rpc.FromStatus(c.ClientConn.Invoke(ctx, method, request, response, options...))
}
