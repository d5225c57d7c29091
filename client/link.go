package client

import (
	"context"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/rpc"
	"github.com/tarn-db/tarn/internal/rpc/arrowwire"
)

// link is a connection to one address, which mends itself.
type link struct {
	address string
	conn    atomic.Pointer[grpc.ClientConn]

	// The rest is for a cluster. advertised is nil unless the last answer was from one of its nodes.
	advertised atomic.Pointer[string]
	// serving says that the last check passed.
	serving atomic.Bool
	// settled ends once the first check has, or has taken too long to wait for.
	settled context.Context
}

func (c *Client) dial(address string) (*grpc.ClientConn, error) {
	transport := insecure.NewCredentials()
	if c.config.TLS != nil {
		transport = credentials.NewTLS(c.config.TLS)
	}
	var locating grpc.DialOption = grpc.EmptyDialOption{}
	if c.config.Locate != nil {
		locating = grpc.WithContextDialer(c.dialLocated)
	}
	const connectTimeout = 10 * time.Second
	conn, err := rpc.Dial(address, locating,
		grpc.WithTransportCredentials(transport), grpc.WithPerRPCCredentials(rpc.Bearer(func() string { return *c.token.Load() })),
		grpc.WithWriteBufferSize(arrowwire.SocketBytes), grpc.WithReadBufferSize(arrowwire.SocketBytes),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 20 * time.Second}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{BaseDelay: firstPause, Multiplier: 1.6, Jitter: 0.2, MaxDelay: longestPause}, MinConnectTimeout: connectTimeout,
		}))
	if err != nil {
		return nil, errs.Invalidf("%q is not the address of a server: %w", address, err)
	}
	return conn, nil
}

func (c *Client) newLink(address string) (*link, error) {
	conn, err := c.dial(address)
	l := &link{address: address}
	l.conn.Store(conn)
	return l, err
}

// healthReply is a server's answer to a health check.
type healthReply struct {
	header  metadata.MD
	serving bool
}

func (g healthReply) first(key string) string { return rpc.First(g.header.Get(key)) }

func (l *link) checkHealth(ctx context.Context) (g healthReply, _ error) {
	response, err := grpc_health_v1.NewHealthClient(l.conn.Load()).Check(ctx, &grpc_health_v1.HealthCheckRequest{}, grpc.Header(&g.header))
	g.serving = response.GetStatus() == grpc_health_v1.HealthCheckResponse_SERVING
	return g, rpc.FromStatus(err)
}
