package client

import (
	"context"

	"google.golang.org/grpc"
)

// tableServiceConn gives the table service's streams what its other calls have: classed errors, and retries.
type tableServiceConn struct{ conn }

func (c tableServiceConn) NewStream(ctx context.Context, stream *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	return &retriedStream{ctx: ctx, client: c.client, open: func(table string) (grpc.ClientStream, error) {
		return conn{client: c.client, table: table}.NewStream(ctx, stream, method, options...)
	}}, nil
}

// retriedStream has one request, which can be sent twice to no harm. It is tried until its first reply arrives.
type retriedStream struct {
	// ClientStream is nil until then.
	grpc.ClientStream
	ctx     context.Context
	client  *Client
	open    func(table string) (grpc.ClientStream, error)
	request any
}

func (s *retriedStream) SendMsg(request any) error {
	s.request = request
	return nil
}

func (*retriedStream) CloseSend() error { return nil }

func (s *retriedStream) RecvMsg(reply any) error {
	if s.ClientStream != nil {
		return s.client.classed(s.ClientStream.RecvMsg(reply))
	}
	return s.client.retry(s.ctx, func() (err error) {
		if s.ClientStream, err = s.open(tableOf(s.request)); err != nil {
			return err
		}
		_, _ = s.ClientStream.SendMsg(s.request), s.ClientStream.CloseSend() // The receive says why these failed.
		return s.ClientStream.RecvMsg(reply)
	})
}
