package server

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/tarn-db/tarn/client"
	"github.com/tarn-db/tarn/server/web"
)

func (s *Server) serveHTTP() {
	pages := web.Config{
		Tables: s.engine, Table: func(ctx context.Context, name string) (web.Table, error) { return s.engine.Table(ctx, name) },
		Metrics: s.metrics.registry, Draining: s.draining.Done(), Unready: s.superseded,
		Tokens: s.config.Tokens, Loopback: s.web.Addr().(*net.TCPAddr).IP.IsLoopback(),
	}
	// Only a table's coordinator has its status, so a node calls itself, and the call is forwarded.
	if s.config.Cluster.shared() {
		control := client.NewControl(ownConn{s.node})
		pages.Table = func(_ context.Context, name string) (web.Table, error) { return control.Named(name), nil }
	}
	s.httpServer = &http.Server{
		Handler:           s.withCatalogs(pages),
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
