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

// conn sends each call to the node that should have it, and tries a unary one again where that is safe.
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
		c.renewRoute(r, routeTerm)
	} else {
		c.renewRoute(r, checkInterval)
	}
	return l, err
}

// noteFailure makes a call that the client has hung up on one to try again, on a new route.
func (c *Client) noteFailure(ctx context.Context, r *route, err error) error {
	if c.nodes == nil || err == nil || err == io.EOF || ctx.Err() != nil {
		return err
	} else if status.Code(err) == codes.Canceled {
		err = status.Error(codes.Unavailable, "the node has stopped answering")
	}
	if status.Code(err) == codes.Unavailable {
		c.renewRoute(r, failedRouteTerm)
	}
	return err
}

func (c conn) named(ctx context.Context) context.Context {
	if c.uuid == "" {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, rpc.UUIDHeader, c.uuid)
}

// tableOf returns the table whose coordinator should have a request. Any node describes a table.
func tableOf(request any) string {
	if _, describes := request.(*tarnv1.DescribeTableRequest); !describes {
		if named, is := request.(interface{ GetTable() string }); is {
			return named.GetTable()
		}
	}
	return ""
}

func (c conn) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	client, once := c.client, !repeatable[method]
	ctx = c.named(ctx)
	if once && !client.clustered || leaseUpkeep[method] {
		return client.classed(client.invoke(ctx, method, request, reply, options))
	} else if once {
		return client.retry(ctx, func() error { return client.invokeOnce(ctx, method, request, reply, options) })
	}
	return client.retry(ctx, func() error { return client.invoke(ctx, method, request, reply, options) })
}

// leaseUpkeep has the methods whose callers do better to go on than to wait for another try.
var leaseUpkeep = map[string]bool{
	tarnv1.TabletService_RenewLease_FullMethodName:   true,
	tarnv1.TabletService_ReleaseLease_FullMethodName: true,
}

func (c *Client) invoke(ctx context.Context, method string, request, reply any, options []grpc.CallOption) error {
	r := c.routeOf(tableOf(request))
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

// invokeOnce is for a call that is not safe to repeat. Its error is spent unless the call has certainly not begun.
func (c *Client) invokeOnce(ctx context.Context, method string, request, reply any, options []grpc.CallOption) error {
	r := c.routeOf(tableOf(request))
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
	if err = c.classed(c.noteFailure(ctx, r, err)); errors.Is(err, errs.ErrRetry) && !rpc.Unbegun(reached, trailer) {
		return spent{fmt.Errorf("%w. The call may have taken effect, so it was not sent again", err)}
	}
	return err
}

func (c conn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	r := c.client.routeOf(c.table)
	l, err := c.client.find(ctx, r, options)
	if err != nil {
		return nil, err
	}
	stream, err := l.conn.Load().NewStream(c.named(ctx), desc, method, options...)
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

// afterTries corrects the error of a write's last try. Bad input promises that
// nothing was written, which says nothing of the tries before it.
func afterTries(err error, tries int) error {
	if tries > 1 && (errors.Is(err, errs.ErrInvalid) || errors.Is(err, errs.ErrNotFound)) {
		return fmt.Errorf("%s. An earlier try, whose answer was lost, may have applied some or all of the rows", err.Error())
	}
	return err
}
