package client

import (
	"context"

	"google.golang.org/grpc"
)

// retriedStream has one request, which can be sent twice to no harm. It is tried until its first reply arrives.
type retriedStream struct {
	// ClientStream is nil until then.
	grpc.ClientStream
	ctx     context.Context
	client  *Client
	open    func(request any) (grpc.ClientStream, error)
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
		if s.ClientStream, err = s.open(s.request); err != nil {
			return err
		}
		_, _ = s.ClientStream.SendMsg(s.request), s.ClientStream.CloseSend() // The receive says why these failed.
		return s.ClientStream.RecvMsg(reply)
	})
}
