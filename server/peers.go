package server

import (
	"context"
	"crypto/tls"
	"io"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"

	"github.com/tarn-db/tarn/cluster"
	"github.com/tarn-db/tarn/cluster/membership"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/rpc"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

// peers holds a connection to each other node that has been called. It implements cluster.Peers.
type peers struct {
	member    *membership.Member
	transport credentials.TransportCredentials

	mu sync.Mutex
	// conns is by token, which is new with each process.
	conns map[string]*grpc.ClientConn
}

func newPeers(member *membership.Member, secure bool, verify *tls.Config) *peers {
	p := &peers{member: member, transport: insecure.NewCredentials(), conns: map[string]*grpc.ClientConn{}}
	if secure {
		p.transport = credentials.NewTLS(verify)
	}
	return p
}

func (p *peers) conn(ctx context.Context, id string) (_ *grpc.ClientConn, err error) {
	node, err := p.member.Node(ctx, id)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if conn := p.conns[node.Token]; conn != nil {
		return conn, nil
	}
	// A node is shown the token that it has put in the registry.
	token := rpc.Bearer(func() string { return node.Token })
	const connectTimeout = 3 * time.Second
	conn, err := rpc.Dial(node.Address,
		grpc.WithTransportCredentials(p.transport), grpc.WithPerRPCCredentials(token),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 5 * time.Second}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second}, MinConnectTimeout: connectTimeout,
		}))
	if err == nil {
		p.conns[node.Token] = conn
	}
	return conn, err
}

// keepOnly ends the calls to nodes that have gone, which a paused process would never answer.
func (p *peers) keepOnly(state *membership.State) {
	alive := map[string]bool{}
	for _, node := range state.Nodes {
		alive[node.Token] = true
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for token, conn := range p.conns {
		if !alive[token] {
			_ = conn.Close() // It is closed once.
			delete(p.conns, token)
		}
	}
}

// lost gives a failure to talk to a node its class.
func lost(ctx context.Context, class error, node string, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return errs.Newf(class, "node %s does not answer: %s", node, rpc.FromStatus(err).Error())
}

func (p *peers) Call(ctx context.Context, node string, request []byte, visit func([]byte) error) error {
	conn, err := p.conn(ctx, node)
	if err != nil {
		return lost(ctx, table.ErrUnreached, node, err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	call, err := tarnv1.NewPeerServiceClient(conn).Call(ctx)
	if err != nil {
		return lost(ctx, table.ErrUnreached, node, err)
	}
	const pieceBytes = 1 << 20
	for piece := range slices.Chunk(request, pieceBytes) {
		if call.Send(&tarnv1.CallRequest{Piece: piece}) != nil {
			break // The receive says why.
		}
	}
	for _ = call.CloseSend(); ; {
		response, err := call.Recv()
		if err == io.EOF {
			return nil
		} else if err != nil {
			return lost(ctx, cluster.ErrUnanswered, node, err)
		} else if err := visit(response.GetReply()); err != nil {
			return err
		}
	}
}

// Call takes no memory from the pools: the node that a client called has admitted the work, and waits for this.
func (s service) Call(call grpc.BidiStreamingServer[tarnv1.CallRequest, tarnv1.CallResponse]) error {
	var request []byte
	err := rpc.Each(call.Recv, func(message *tarnv1.CallRequest) error {
		request = append(request, message.GetPiece()...)
		return nil
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(call.Context())
	defer cancel()
	defer context.AfterFunc(s.draining, cancel)()
	return s.node.tables.Serve(ctx, request, func(reply []byte) error { return call.Send(&tarnv1.CallResponse{Reply: reply}) })
}
