package server

import (
	"context"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"net"
	"strconv"
	"strings"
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
	"github.com/tarn-db/tarn/internal/rpc/arrowwire"
	"github.com/tarn-db/tarn/internal/rpc/rpcerr"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
	"github.com/tarn-db/tarn/server/auth"
)

// callsPerConnection makes further calls on a connection queue in their client.
const callsPerConnection = 1024

// streamWorkers serve calls on stacks that have already grown. Further calls get goroutines of their own.
const streamWorkers = 128

// roles has the least role for each method, or for each service. Any other needs Admin.
var roles = map[string]auth.Role{
	tarnv1.TableService_ListTables_FullMethodName:         auth.Read,
	tarnv1.TableService_DescribeTable_FullMethodName:      auth.Read,
	tarnv1.TableService_GetStatus_FullMethodName:          auth.Read,
	tarnv1.TableService_ListFiles_FullMethodName:          auth.Read,
	tarnv1.TableService_ListSnapshots_FullMethodName:      auth.Read,
	tarnv1.TableService_GetStorage_FullMethodName:         auth.Read,
	tarnv1.TableService_FindOffset_FullMethodName:         auth.Read,
	tarnv1.TableService_TraceKey_FullMethodName:           auth.Read,
	tarnv1.ClusterService_GetCluster_FullMethodName:       auth.Read,
	tarnv1.RowService_Lookup_FullMethodName:               auth.Read,
	tarnv1.RowService_Scan_FullMethodName:                 auth.Read,
	tarnv1.RowService_Count_FullMethodName:                auth.Read,
	tarnv1.RowService_ReadChanges_FullMethodName:          auth.Read,
	tarnv1.TabletService_GetLakeDvSnapshot_FullMethodName: auth.Read,
	tarnv1.TabletService_AcquireLease_FullMethodName:      auth.Read,
	tarnv1.TabletService_RenewLease_FullMethodName:        auth.Read,
	tarnv1.TabletService_ReleaseLease_FullMethodName:      auth.Read,
	tarnv1.TabletService_ReadTail_FullMethodName:          auth.Read,
	"/grpc.health.v1.Health":                              auth.Read,
	"/grpc.reflection.v1.ServerReflection":                auth.Read,
	"/grpc.reflection.v1alpha.ServerReflection":           auth.Read,
	"/arrow.flight.protocol.FlightService":                auth.Read,

	tarnv1.RowService_Write_FullMethodName:       auth.Write,
	tarnv1.RowService_Load_FullMethodName:        auth.Write,
	tarnv1.RowService_FinishLoad_FullMethodName:  auth.Write,
	tarnv1.RowService_DeleteWhere_FullMethodName: auth.Write,
	"/arrow.flight.protocol.FlightService/DoPut": auth.Write,

	tarnv1.PeerService_Call_FullMethodName: auth.Node,
}

func roleFor(method string) auth.Role {
	for _, name := range []string{method, method[:max(strings.LastIndex(method, "/"), 0)]} {
		if role, listed := roles[name]; listed {
			return role
		}
	}
	return auth.Admin
}

type roleKey struct{}

// require refuses a call whose token is weaker than needed.
func require(ctx context.Context, needed auth.Role) error {
	switch held, _ := ctx.Value(roleKey{}).(auth.Role); {
	case held == auth.None:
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
		return ctx, require(ctx, roleFor(info.FullMethodName))
	}
}

func (s *Server) roleOf(header metadata.MD, tokens auth.Tokens) auth.Role {
	token := auth.Bearer(firstOf(header, "authorization"))
	if s.node == nil || subtle.ConstantTimeCompare([]byte(token), []byte(s.node.token)) == 0 {
		return tokens.Role(token)
	} else if passedOn, err := strconv.Atoi(firstOf(header, roleHeader)); err == nil {
		return auth.Role(max(min(passedOn, int(auth.Admin)), 0))
	}
	return auth.Node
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
		if s.metrics.observeCall(method, code, time.Since(started)); code == codes.Unknown || code == codes.DataLoss {
			s.log.Error("a call failed", "method", method, "error", err)
		}
	}()
	defer errs.CatchPanic(&err)
	done, err := s.admit(method)
	if err != nil {
		return unbegun(ctx, err)
	}
	defer done()
	return handle()
}
