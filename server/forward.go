package server

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow/flight"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/rpc"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

// roleHeader has the role of the client whose call a node passes on. Such a call is passed no further.
const roleHeader = "tarn-role"

// mayForward reports whether a call belongs on its table's coordinator, and has not been forwarded yet.
func (s *Server) mayForward(ctx context.Context, name string) bool {
	if !s.config.Cluster.shared() {
		return false
	}
	method, _ := rpc.Lookup(name)
	mayBelong := method.Route == rpc.ToCoordinator || name == tarnv1.RowService_Lookup_FullMethodName
	return mayBelong && len(metadata.ValueFromIncomingContext(ctx, roleHeader)) == 0
}

// tableOf returns the table that a call's first message names, or nothing. The handler reports what is wrong with it.
func tableOf(message any) string {
	var command []byte
	switch m := message.(type) {
	case interface{ GetTable() string }:
		return m.GetTable()
	case *flight.FlightData:
		return tableOf(m.GetFlightDescriptor())
	case *flight.Ticket:
		command = m.GetTicket()
	case *flight.FlightDescriptor:
		command = m.GetCmd()
		if m.GetType() != flight.DescriptorCMD {
			return strings.Join(m.GetPath(), ".")
		}
	}
	var named struct{ Table string }
	_ = json.Unmarshal(command, &named)
	return named.Table
}

// coordinatorFor returns a connection to the coordinator of a message's table, once that has begun to lead. It is nil for this node.
func (s *Server) coordinatorFor(ctx context.Context, message any) (*grpc.ClientConn, error) {
	node, err := s.coordinatorOf(ctx, message)
	if errors.Is(err, errs.ErrInvalid) {
		return nil, nil
	}
	if err != nil || node == "" || node == s.node.ID() {
		return nil, err
	}
	return s.node.peers.conn(ctx, node)
}

func (s *Server) coordinatorOf(ctx context.Context, message any) (node string, _ error) {
	switch m := message.(type) {
	case *tarnv1.LookupRequest:
		// Commits make way for a read point only on their own node. One key needs none.
		if m.GetArrowIpc() == nil && !m.GetPrefix() {
			return "", nil
		}
	case *tarnv1.UnpinRequest:
		id, err := api.ParsePinID(m.GetId())
		if err != nil {
			return "", err
		}
		return s.node.tables.NamespaceCoordinator(ctx, id.Namespace)
	case interface{ GetNamespace() string }:
		return s.node.tables.NamespaceCoordinator(ctx, m.GetNamespace())
	}
	name, _, _ := strings.Cut(tableOf(message), "$")
	return s.node.tables.Coordinator(ctx, name)
}

func forwarded(ctx context.Context) context.Context {
	role, _ := ctx.Value(roleKey{}).(rpc.Role)
	return metadata.AppendToOutgoingContext(ctx, roleHeader, strconv.Itoa(int(role)), rpc.UUIDHeader, tableUUID(ctx))
}

// relayed corrects what the coordinator says of this node's connection or token, which is no fault of the client's.
func relayed(ctx context.Context, err error) error {
	if code := status.Code(err); ctx.Err() == nil && (code == codes.Canceled || code == codes.Unauthenticated) {
		return errs.Newf(errs.ErrRetry, "the table's coordinator has gone")
	}
	return err
}

// requestType returns what a method that this server serves takes.
func requestType(method string) (protoreflect.MessageType, error) {
	found, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(strings.ReplaceAll(method[1:], "/", ".")))
	if err != nil {
		return nil, err
	}
	return protoregistry.GlobalTypes.FindMessageByName(found.(protoreflect.MethodDescriptor).Input().FullName())
}

// opaqueMessage passes on a response of any type, since a message keeps the fields that it does not know.
type opaqueMessage = emptypb.Empty

func (s *Server) routeUnary(ctx context.Context, method string, request any, handle grpc.UnaryHandler) (any, error) {
	if !s.mayForward(ctx, method) {
		return handle(ctx, request)
	}
	conn, err := s.coordinatorFor(ctx, request)
	if err != nil {
		return nil, notStarted(ctx, err)
	} else if conn == nil {
		return handle(ctx, request)
	}
	response := new(opaqueMessage)
	var reached peer.Peer
	var trailer metadata.MD
	err = conn.Invoke(forwarded(ctx), method, request, response, grpc.Peer(&reached), grpc.Trailer(&trailer))
	if err != nil && (rpc.NotStarted(reached, trailer) || status.Code(err) == codes.Unauthenticated) {
		return nil, notStarted(ctx, relayed(ctx, err))
	}
	return response, relayed(ctx, err)
}

// notStarted tells the client that a call which fails with err has had no effect.
func notStarted(ctx context.Context, err error) error {
	_ = grpc.SetTrailer(ctx, metadata.Pairs(rpc.NotStartedTrailer, "true")) // Without it the client is only more careful.
	return err
}

func (s *Server) routeStream(method string, call grpc.ServerStream, handle func(grpc.ServerStream) error) error {
	ctx := call.Context()
	if !s.mayForward(ctx, method) {
		return handle(call)
	}
	requests, err := requestType(method)
	if err != nil {
		return err
	}
	peeked := &peekedStream{ServerStream: call, first: requests.New().Interface()}
	if peeked.err = call.RecvMsg(peeked.first); peeked.err != nil {
		return handle(peeked)
	}
	conn, err := s.coordinatorFor(ctx, peeked.first)
	if err != nil {
		return err
	} else if conn == nil {
		return handle(peeked)
	}
	return relayed(ctx, relay(peeked, conn, method, requests))
}

// peekedStream gives its first message again.
type peekedStream struct {
	grpc.ServerStream
	first proto.Message
	err   error
}

func (p *peekedStream) RecvMsg(into any) error {
	first := p.first
	if first == nil {
		return p.ServerStream.RecvMsg(into)
	}
	p.first = nil
	proto.Merge(into.(proto.Message), first)
	return p.err
}

func relay(call grpc.ServerStream, conn *grpc.ClientConn, method string, requests protoreflect.MessageType) error {
	ctx, cancel := context.WithCancel(call.Context())
	defer cancel()
	onward, err := conn.NewStream(forwarded(ctx), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err != nil {
		return err
	}
	// This ends with the call. Only the client's own end of its messages is passed on as one.
	go func() {
		for {
			request := requests.New().Interface()
			if err := call.RecvMsg(request); err == io.EOF {
				_ = onward.CloseSend()
			} else if err != nil {
				cancel()
			} else if onward.SendMsg(request) == nil {
				continue
			}
			return
		}
	}()
	responses := grpc.GenericClientStream[opaqueMessage, opaqueMessage]{ClientStream: onward}
	return rpc.Each(responses.Recv, func(response *opaqueMessage) error { return call.SendMsg(response) })
}
