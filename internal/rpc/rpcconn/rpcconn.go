// Package rpcconn makes the gRPC connections to a server, from a client or from another node.
package rpcconn

import (
	"context"
	"math"

	"google.golang.org/grpc"

	"github.com/tarn-db/tarn/internal/rpc/arrowwire"
)

// New returns a connection to host:port, which is opened when it is first used.
func New(address string, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	shared := []grpc.DialOption{
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		grpc.WithStaticStreamWindowSize(arrowwire.WindowBytes), grpc.WithStaticConnWindowSize(4 * arrowwire.WindowBytes),
		grpc.WithChainStreamInterceptor(withoutReplay),
	}
	return grpc.NewClient("passthrough:///"+address, append(shared, options...)...) //nolint:forbidigo // This is the one place.
}

// withoutReplay makes a failed send the end of its call. If a connection breaks before a call's
// headers have left, gRPC fails a send with io.EOF and then, in the receive that asks why, repeats
// the messages so far on a new connection. The server would wait for the rest for ever, or take
// the part for the whole.
func withoutReplay(ctx context.Context, call *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	if call.ClientStreams {
		options = append([]grpc.CallOption{grpc.MaxRetryRPCBufferSize(0)}, options...)
	}
	return open(ctx, call, conn, method, options...)
}
