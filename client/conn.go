package client

import (
	"context"
	"errors"
	"fmt"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/rpc"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

// conn sends each call to the node that should have it, and tries it again where that is safe.
type conn struct {
	client *Client
	// table gives streams their route. If uuid is set, every call names it, so that no retry reaches another table of that name.
	table, uuid string
}

// find returns where to send a call on a route, which may be nil.
func (c *Client) find(ctx context.Context, r *route, options []grpc.CallOption) (*link, error) {
	if c.nodes == nil {
		return c.home, nil
	}
	address := r.address(options)
	l, err := c.nodes.pick(ctx, address)
	if err == nil && l.address == address {
		c.renewRoute(r, routeMaxAge)
	} else {
		c.renewRoute(r, checkInterval)
	}
	return l, err
}

// noteFailure renews the route after a call that found no node. A call that ended because abandon closed its connection becomes retryable.
func (c *Client) noteFailure(ctx context.Context, r *route, err error) error {
	if c.nodes == nil || err == nil || err == io.EOF || ctx.Err() != nil {
		return err
	} else if status.Code(err) == codes.Canceled {
		err = status.Error(codes.Unavailable, "the node has stopped answering")
	}
	if status.Code(err) == codes.Unavailable {
		c.renewRoute(r, failedRouteMaxAge)
	}
	return err
}

func (c conn) withUUID(ctx context.Context) context.Context {
	if c.uuid == "" {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, rpc.UUIDHeader, c.uuid)
}

// tableOf returns the table whose route a call should take, or nothing if any node will do.
func tableOf(name string, request any) string {
	method, _ := rpc.Lookup(name)
	if named, is := request.(interface{ GetTable() string }); is && method.Route != rpc.Local {
		return named.GetTable()
	}
	return ""
}

func (c conn) Invoke(ctx context.Context, name string, request, reply any, options ...grpc.CallOption) error {
	client := c.client
	ctx = c.withUUID(ctx)
	switch method, _ := rpc.Lookup(name); {
	case method.Retry == rpc.Repeat:
		return client.retry(ctx, func() error { return client.invoke(ctx, name, request, reply, options) })
	case method.Retry == rpc.IfNotStarted && client.clustered:
		return client.retry(ctx, func() error { return client.invokeOnce(ctx, name, request, reply, options) })
	}
	return client.classed(client.invoke(ctx, name, request, reply, options))
}

func (c *Client) invoke(ctx context.Context, method string, request, reply any, options []grpc.CallOption) error {
	r := c.routeOf(tableOf(method, request))
	l, err := c.find(ctx, r, options)
	if err != nil {
		return err
	}
	err = l.conn.Load().Invoke(ctx, method, request, reply, options...)
	if described, is := reply.(*tarnv1.DescribeTableResponse); is && err == nil {
		c.learnRoute(described)
	}
	return c.noteFailure(ctx, r, err)
}

// invokeOnce is for a call that is not safe to repeat. Its error allows no retry unless the call has certainly not begun.
func (c *Client) invokeOnce(ctx context.Context, method string, request, reply any, options []grpc.CallOption) error {
	r := c.routeOf(tableOf(method, request))
	l, err := c.find(ctx, r, options)
	if err != nil {
		return err
	}
	// What is sent to a node that has just died or been paused would be in doubt.
	if c.nodes != nil && !c.nodes.check(ctx, l) {
		return errs.Newf(errs.ErrRetry, "the node at %s is not taking calls", l.address)
	}
	var reached peer.Peer
	var trailer metadata.MD
	err = l.conn.Load().Invoke(ctx, method, request, reply, append(options, grpc.Peer(&reached), grpc.Trailer(&trailer))...)
	if err = c.classed(c.noteFailure(ctx, r, err)); errors.Is(err, errs.ErrRetry) && !rpc.NotStarted(reached, trailer) {
		return exhausted{fmt.Errorf("%w. The call may have taken effect, so it was not sent again", err)}
	}
	return err
}

func (c conn) NewStream(ctx context.Context, desc *grpc.StreamDesc, name string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	if method, _ := rpc.Lookup(name); method.Retry != rpc.Repeat {
		return c.openStream(ctx, desc, name, options...)
	}
	return &retriedStream{ctx: ctx, client: c.client, open: func(request any) (grpc.ClientStream, error) {
		return conn{c.client, tableOf(name, request), c.uuid}.openStream(ctx, desc, name, options...)
	}}, nil
}

func (c conn) openStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	r := c.client.routeOf(c.table)
	l, err := c.client.find(ctx, r, options)
	if err != nil {
		return nil, err
	}
	stream, err := l.conn.Load().NewStream(c.withUUID(ctx), desc, method, options...)
	if err != nil || c.client.nodes == nil {
		return stream, c.client.noteFailure(ctx, r, err)
	}
	return routedStream{stream, func(err error) error { return c.client.noteFailure(ctx, r, err) }}, nil
}

type routedStream struct {
	grpc.ClientStream
	noteFailure func(error) error
}

func (s routedStream) SendMsg(message any) error {
	return s.noteFailure(s.ClientStream.SendMsg(message))
}

func (s routedStream) RecvMsg(message any) error {
	return s.noteFailure(s.ClientStream.RecvMsg(message))
}
