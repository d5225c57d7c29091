package server

import (
	"context"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"net"
	"strconv"
	"time"

	"github.com/apache/arrow-go/v18/arrow/flight"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/rpc"
	"github.com/tarn-db/tarn/internal/rpc/arrowwire"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
	"github.com/tarn-db/tarn/server/auth"
)

// callsPerConnection makes further calls on a connection queue in their client.
const callsPerConnection = 1024

// streamWorkers serve calls on stacks that have already grown. Further calls get goroutines of their own.
const streamWorkers = 128

// service has the handlers of Tarn's own gRPC services.
type service struct {
	tarnv1.UnimplementedTableServiceServer
	tarnv1.UnimplementedClusterServiceServer
	tarnv1.UnimplementedPeerServiceServer
	tarnv1.UnimplementedRowServiceServer
	tarnv1.UnimplementedTabletServiceServer
	*Server
}

type roleKey struct{}

// require refuses a call whose token is weaker than needed.
func require(ctx context.Context, needed rpc.Role) error {
	switch held, _ := ctx.Value(roleKey{}).(rpc.Role); {
	case held == rpc.NoRole:
		return status.Error(codes.Unauthenticated, "the server needs a token that it knows")
	case held < needed:
		return status.Errorf(codes.PermissionDenied, "this needs a token with the role %s, and yours has %s", needed, held)
	}
	return nil
}

// checkToken runs on a call's headers, before any of its messages is read.
func (s *Server) checkToken(tokens auth.Tokens) tap.ServerInHandle {
	return func(ctx context.Context, info *tap.Info) (context.Context, error) {
		ctx = context.WithValue(ctx, roleKey{}, s.roleOf(info.Header, tokens))
		method, _ := rpc.Lookup(info.FullMethodName)
		return ctx, require(ctx, method.Role)
	}
}

func (s *Server) roleOf(header metadata.MD, tokens auth.Tokens) rpc.Role {
	token := auth.Bearer(rpc.First(header.Get("authorization")))
	if s.node == nil || subtle.ConstantTimeCompare([]byte(token), []byte(s.node.token)) == 0 {
		return tokens.Role(token)
	} else if passedOn, err := strconv.Atoi(rpc.First(header.Get(roleHeader))); err == nil {
		return rpc.Role(max(min(passedOn, int(rpc.AdminRole)), 0))
	}
	return rpc.NodeRole
}

func (s *Server) serveGRPC(listener net.Listener, secure *tls.Config, tokens auth.Tokens) {
	options := []grpc.ServerOption{
		grpc.MaxRecvMsgSize(arrowwire.MaxMessageBytes), grpc.MaxConcurrentStreams(callsPerConnection), grpc.WaitForHandlers(true),
		grpc.StaticStreamWindowSize(arrowwire.WindowBytes), grpc.StaticConnWindowSize(4 * arrowwire.WindowBytes), grpc.NumStreamWorkers(streamWorkers),
		grpc.ReadBufferSize(arrowwire.SocketBytes), grpc.WriteBufferSize(arrowwire.SocketBytes),
		grpc.InTapHandle(s.checkToken(tokens)),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		grpc.UnaryInterceptor(func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (response any, err error) {
			err = s.call(ctx, info.FullMethod, func() (err error) {
				response, err = s.routeUnary(ctx, info.FullMethod, request, handle)
				return err
			})
			return response, err
		}),
		grpc.StreamInterceptor(func(handlers any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
			return s.call(stream.Context(), info.FullMethod, func() error {
				return s.routeStream(info.FullMethod, stream, func(stream grpc.ServerStream) error { return handle(handlers, stream) })
			})
		}),
	}
	if secure != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(secure)))
	}
	g := grpc.NewServer(options...)
	tarnv1.RegisterTableServiceServer(g, service{Server: s})
	tarnv1.RegisterClusterServiceServer(g, service{Server: s})
	tarnv1.RegisterPeerServiceServer(g, service{Server: s})
	tarnv1.RegisterRowServiceServer(g, service{Server: s})
	tarnv1.RegisterTabletServiceServer(g, service{Server: s})
	flight.RegisterFlightServiceServer(g, &flightService{Server: s})
	grpc_health_v1.RegisterHealthServer(g, s.health)
	reflection.Register(g)
	s.grpcServers = append(s.grpcServers, g)
	s.workers.Go(func() {
		if err := g.Serve(listener); err != nil && s.draining.Err() == nil {
			s.log.Error("gRPC has stopped", "address", listener.Addr(), "error", err)
		}
	})
}

// call turns what a handler returns into a status, and counts it.
func (s *Server) call(ctx context.Context, method string, handle func() error) (err error) {
	started := time.Now()
	defer func() {
		if errors.Is(err, context.Canceled) && ctx.Err() == nil {
			err = errs.Newf(errs.ErrRetry, "the server stopped working on the call: %s", err.Error())
		}
		err = rpc.ToStatus(err)
		code := status.Code(err)
		s.metrics.observeCall(method, code, time.Since(started))
		if code == codes.Unknown || code == codes.DataLoss {
			s.log.Error("a call failed", "method", method, "error", err)
		}
	}()
	defer errs.CatchPanic(&err)
	done, err := s.admit(method)
	if err != nil {
		return notStarted(ctx, err)
	}
	defer done()
	return handle()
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
