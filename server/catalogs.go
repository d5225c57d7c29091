package server

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/rpc"
	"github.com/tarn-db/tarn/server/restcatalog"
	"github.com/tarn-db/tarn/server/web"
)

// withCatalogs serves the Iceberg REST catalogs beside the pages.
func (s *Server) withCatalogs(pages web.Config) http.Handler {
	config := restcatalog.Config{Engine: s.engine, Role: pages.Role, Call: s.catalogCall, Log: s.log}
	return restcatalog.Handler(config, web.Handler(pages))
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

// healthService also tells a client, in the headers of a check's reply, where the catalogs and the other nodes are.
type healthService struct {
	*health.Server
	catalogs metadata.MD
	cluster  func() metadata.MD
}

func (s *Server) newHealthService() *healthService {
	h := &healthService{Server: health.NewServer(), cluster: s.clusterHeader}
	if s.web != nil {
		scheme := "http://"
		if s.config.TLS != nil {
			scheme = "https://"
		}
		h.catalogs = metadata.Pairs(rpc.URLHeader, scheme+s.HTTPAddr(), rpc.TokenHeader, strconv.FormatBool(s.config.Tokens != nil),
			rpc.S3Header, strconv.FormatBool(s.engine.Shared.EngineSettings != nil))
	}
	return h
}

func (h *healthService) Check(ctx context.Context, request *grpc_health_v1.HealthCheckRequest) (*grpc_health_v1.HealthCheckResponse, error) {
	if err := grpc.SetHeader(ctx, metadata.Join(h.catalogs, h.cluster())); err != nil {
		return nil, err
	}
	return h.Server.Check(ctx, request)
}
