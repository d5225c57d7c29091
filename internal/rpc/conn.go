package rpc

import (
	"context"
	"io"
	"math"

	"google.golang.org/grpc"

	"github.com/tarn-db/tarn/internal/rpc/arrowwire"
)

// Dial returns a connection to host:port, which is opened when it is first used.
func Dial(address string, options ...grpc.DialOption) (*grpc.ClientConn, error) {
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

// Bearer is the token that a connection shows with each call, unless it is empty. It is asked for each time.
type Bearer func() string

// GetRequestMetadata implements credentials.PerRPCCredentials.
func (b Bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	if token := b(); token != "" {
		return map[string]string{"authorization": "Bearer " + token}, nil
	}
	return nil, nil
}

// RequireTransportSecurity implements credentials.PerRPCCredentials.
func (Bearer) RequireTransportSecurity() bool { return false }

// Each visits a stream's messages until its end.
func Each[M any](receive func() (*M, error), visit func(*M) error) error {
	for {
		message, err := receive()
		if err == io.EOF {
			return nil
		}
		if err == nil {
			err = visit(message)
		}
		if err != nil {
			return err
		}
	}
}
