package rpc

import (
	"context"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// fragile is a connection whose writes, once it is stuck, wait for broken and then fail.
type fragile struct {
	net.Conn
	stuck  atomic.Bool
	broken chan struct{}
}

func (f *fragile) Write(data []byte) (int, error) {
	if !f.stuck.Load() {
		return f.Conn.Write(data)
	}
	<-f.broken
	return 0, net.ErrClosed
}

// countMessages answers any call, at the end of its messages, with their number.
func countMessages(_ any, call grpc.ServerStream) error {
	for n := int64(0); ; n++ {
		if err := call.RecvMsg(new(wrapperspb.Int64Value)); err == io.EOF {
			return call.SendMsg(wrapperspb.Int64(n))
		} else if err != nil {
			return err
		}
	}
}

func TestACallWhoseSendFailedIsNotFinishedOnAnotherConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener, server := bufconn.Listen(1<<20), grpc.NewServer(grpc.UnknownServiceHandler(countMessages))
		go func() { _ = server.Serve(listener) }()
		defer server.Stop()
		var newest atomic.Pointer[fragile]
		conn, err := Dial("server", grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			opened, err := listener.DialContext(ctx)
			newest.Store(&fragile{Conn: opened, broken: make(chan struct{})})
			return newest.Load(), err
		}))
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = conn.Close() }()
		open := func() grpc.ClientStream {
			defer synctest.Wait()
			call, err := conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true}, "/test/Count")
			if err != nil {
				t.Fatal(err)
			}
			return call
		}
		finish := func(call grpc.ClientStream) (int64, error) {
			count := new(wrapperspb.Int64Value)
			_ = call.CloseSend()
			err := call.RecvMsg(count)
			return count.GetValue(), err
		}

		open()
		first := newest.Load()
		first.stuck.Store(true)
		open() // The connection's writer is stuck on this call's headers,
		open() // and stops at this one's.
		unsent := open()
		close(first.broken)
		synctest.Wait()
		if err := unsent.SendMsg(wrapperspb.Int64(1)); err != io.EOF {
			t.Fatalf("a send on the broken connection gave %v", err)
		}
		_ = first.Close()
		synctest.Wait()
		if count, err := finish(unsent); status.Code(err) != codes.Unavailable {
			t.Errorf("the call ended with %v, and the server took %d messages for all of it", err, count)
		}

		again := open()
		for range 3 {
			_ = again.SendMsg(wrapperspb.Int64(1)) // The count shows a failure.
		}
		if count, err := finish(again); count != 3 || err != nil {
			t.Errorf("the next call gave %d, %v, want 3", count, err)
		}
	})
}
