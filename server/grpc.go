package server

import (
	"context"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"net"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/rpc"
	"github.com/tarn-db/tarn/internal/rpc/arrowwire"
	"github.com/tarn-db/tarn/internal/rpc/rpcerr"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
	"github.com/tarn-db/tarn/server/auth"
)

// callsPerConnection makes further calls on a connection queue in their client.
const callsPerConnection = 1024

// streamWorkers serve calls on stacks that have already grown. Further calls get goroutines of their own.
const streamWorkers = 128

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
	token := auth.Bearer(firstOf(header, "authorization"))
	if s.node == nil || subtle.ConstantTimeCompare([]byte(token), []byte(s.node.token)) == 0 {
		return tokens.Role(token)
	} else if passedOn, err := strconv.Atoi(firstOf(header, roleHeader)); err == nil {
		return rpc.Role(max(min(passedOn, int(rpc.AdminRole)), 0))
	}
	return rpc.NodeRole
}

func firstOf(header metadata.MD, key string) string {
	if values := header.Get(key); len(values) > 0 {
		return values[0]
	}
	return ""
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
		grpc.StreamInterceptor(func(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
			return s.call(stream.Context(), info.FullMethod, func() error {
				return s.routeStream(info.FullMethod, stream, func(stream grpc.ServerStream) error { return handle(service, stream) })
			})
		}),
	}
	if secure != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(secure)))
	}
	g := grpc.NewServer(options...)
	tarnv1.RegisterTableServiceServer(g, tableService{Server: s})
	tarnv1.RegisterClusterServiceServer(g, clusterService{Server: s})
	tarnv1.RegisterPeerServiceServer(g, peerService{Server: s})
	tarnv1.RegisterRowServiceServer(g, &rowService{Server: s})
	tarnv1.RegisterTabletServiceServer(g, &tabletService{Server: s})
	s.registerFlight(g)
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
		err = rpcerr.ToStatus(err)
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
