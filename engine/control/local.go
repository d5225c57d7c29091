package control

import (
	"cmp"
	"context"
	"errors"
	"io"
	"path"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

// Client returns a client that calls s directly.
func (s *Service) Client() tarnv1.TableServiceClient {
	return tarnv1.NewTableServiceClient(localConn{s})
}

type localConn struct{ service *Service }

func (c localConn) Invoke(ctx context.Context, method string, request, reply any, _ ...grpc.CallOption) error {
	for _, m := range tarnv1.TableService_ServiceDesc.Methods {
		if m.MethodName != path.Base(method) {
			continue
		}
		response, err := m.Handler(c.service, ctx, func(into any) error {
			proto.Merge(into.(proto.Message), request.(proto.Message))
			return nil
		}, nil)
		if err == nil {
			proto.Merge(reply.(proto.Message), response.(proto.Message))
		}
		return err
	}
	return errors.ErrUnsupported
}

// NewStream serves the methods that stream their reply. As with gRPC, the caller reads to the end or cancels ctx.
func (c localConn) NewStream(ctx context.Context, method *grpc.StreamDesc, _ string, _ ...grpc.CallOption) (grpc.ClientStream, error) {
	return &localCall{ctx: ctx, replies: make(chan proto.Message), handle: func(s grpc.ServerStream) error { return method.Handler(c.service, s) }}, nil
}

// localCall is the caller's end of a stream. It has only the methods that generated code calls.
type localCall struct {
	grpc.ClientStream
	ctx     context.Context
	handle  func(grpc.ServerStream) error
	request proto.Message
	// replies is closed once the handler has returned err.
	replies chan proto.Message
	err     error
}

func (c *localCall) SendMsg(request any) error {
	c.request = request.(proto.Message)
	return nil
}

func (c *localCall) CloseSend() error {
	go func() {
		defer close(c.replies)
		c.err = c.handle(localHandling{call: c})
	}()
	return nil
}

func (c *localCall) RecvMsg(into any) error {
	reply, open := <-c.replies
	if !open {
		return cmp.Or(c.err, io.EOF)
	}
	proto.Merge(into.(proto.Message), reply)
	return nil
}

// localHandling is the handler's end.
type localHandling struct {
	grpc.ServerStream
	call *localCall
}

func (h localHandling) Context() context.Context { return h.call.ctx }

func (h localHandling) RecvMsg(into any) error {
	proto.Merge(into.(proto.Message), h.call.request)
	return nil
}

func (h localHandling) SendMsg(reply any) error {
	select {
	case h.call.replies <- reply.(proto.Message):
		return nil
	case <-h.call.ctx.Done():
		return h.call.ctx.Err()
	}
}
