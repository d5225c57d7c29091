package etcd

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// login shares one token among all calls. etcd's own client logs in again for each renewal of a lease, and
// for each call that finds the token void. etcd hashes the password slowly every time, so that can swamp it.
type login struct {
	user, password string

	mu     sync.Mutex
	latest *attempt
}

// attempt has its outcome once done is closed.
type attempt struct {
	done  chan struct{}
	token string
	err   error
}

// loginTimeout outlasts a call, so that a slow login serves the next one.
const loginTimeout = 30 * time.Second

func (l *login) dialOptions() []grpc.DialOption {
	return []grpc.DialOption{grpc.WithChainUnaryInterceptor(l.unary), grpc.WithChainStreamInterceptor(l.stream)}
}

// forget has the next call log in, unless another has begun to.
func (l *login) forget(a *attempt) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.latest == a {
		l.latest = nil
	}
}

func (l *login) authenticate(conn *grpc.ClientConn, a *attempt) {
	defer close(a.done)
	ctx, cancel := context.WithTimeout(context.Background(), loginTimeout)
	defer cancel()
	response, err := etcdserverpb.NewAuthClient(conn).Authenticate(ctx, &etcdserverpb.AuthenticateRequest{Name: l.user, Password: l.password}, grpc.WaitForReady(true))
	a.token = response.GetToken()
	if err != nil && !errors.Is(rpctypes.Error(err), rpctypes.ErrAuthNotEnabled) {
		a.err = err
		l.forget(a)
	}
}

// sign adds the token to a call's context.
func (l *login) sign(ctx context.Context, conn *grpc.ClientConn) (context.Context, *attempt, error) {
	l.mu.Lock()
	if l.latest == nil {
		l.latest = &attempt{done: make(chan struct{})}
		go l.authenticate(conn, l.latest)
	}
	a := l.latest
	l.mu.Unlock()
	select {
	case <-ctx.Done():
		return nil, nil, status.FromContextError(ctx.Err()).Err()
	case <-a.done:
	}
	if a.token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, a.token)
	}
	return ctx, a, a.err
}

func (l *login) unary(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	if !strings.HasPrefix(method, "/etcdserverpb.") || strings.HasSuffix(method, "/Authenticate") {
		return invoke(ctx, method, request, reply, conn, options...)
	}
	for retried := false; ; retried = true {
		signed, a, err := l.sign(ctx, conn)
		if err != nil {
			return err
		} else if err = invoke(signed, method, request, reply, conn, options...); retried || !isVoid(rpctypes.Error(err)) {
			return err
		}
		l.forget(a)
	}
}

func isVoid(err error) bool {
	return errors.Is(err, rpctypes.ErrInvalidAuthToken) || errors.Is(err, rpctypes.ErrAuthOldRevision) || errors.Is(err, rpctypes.ErrUserEmpty)
}

// stream leaves a void token to the unary calls, one of which comes before each renewal.
func (l *login) stream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	signed, _, err := l.sign(ctx, conn)
	if err != nil {
		return nil, err
	}
	return open(signed, desc, conn, method, options...)
}
