package control

import (
	"context"
	"errors"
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

func (localConn) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, errors.ErrUnsupported
}
