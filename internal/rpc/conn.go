package rpc

import (
	"context"
	"io"
	"math"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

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

// UUIDHeader is the metadata in which a call may say which table of its name it means.
const UUIDHeader = "tarn-table-uuid"

// A server answers a health check with these headers, which say where its HTTP side is,
// whether that needs a token, and whether its lake is on S3.
const (
	URLHeader   = "tarn-http-url"
	TokenHeader = "tarn-http-needs-token"
	S3Header    = "tarn-lake-on-s3"
)

// The paths of the Iceberg REST catalogs, below the URL in URLHeader.
const (
	LivePath = "/live"
	LakePath = "/lake"
	// PinsPath has a catalog under it for each pin.
	PinsPath = "/pins"
)

// A node of a cluster also answers a health check with these headers.
const (
	ClusterHeader = "tarn-cluster"
	// SelfHeader has the address that the node advertises, and NodesHeader that of each node that it knows of.
	SelfHeader  = "tarn-node"
	NodesHeader = "tarn-nodes"
)

// NotStartedTrailer ends a failed call that has had no effect, and so can be sent again whatever it does.
const NotStartedTrailer = "tarn-unbegun"

// NotStarted reports whether a failed unary call has certainly had no effect, from what grpc.Peer and grpc.Trailer gave.
func NotStarted(reached peer.Peer, trailer metadata.MD) bool {
	return reached.Addr == nil || len(trailer.Get(NotStartedTrailer)) > 0
}

// First returns the first of a header's values, or nothing.
func First(values []string) string {
	if len(values) == 0 {
		return ""
	}
	return values[0]
}
