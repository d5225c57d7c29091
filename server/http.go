package server

import (
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
	"github.com/tarn-db/tarn/server/web"
)

func (s *Server) serveHTTP() {
	tables := s.control.Client()
	if s.config.Cluster.shared() {
		tables = tarnv1.NewTableServiceClient(ownConn{s.node})
	}
	s.httpServer = &http.Server{
		Handler: s.withCatalogs(web.Config{
			Tables: tables, Metrics: s.metrics.registry, Draining: s.draining.Done(), Unready: s.warehouse.Superseded,
			Tokens: s.config.Tokens, Loopback: s.web.Addr().(*net.TCPAddr).IP.IsLoopback(),
		}),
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
