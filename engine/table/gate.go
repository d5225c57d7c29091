package table

import (
	"context"
	"errors"
	"sync"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// ErrClosed is how a call of a closed table fails.
var ErrClosed = errs.Newf(errs.ErrClosed, "the table has been closed")

// Gate counts a table's running calls, so that closing it can wait for them.
type Gate struct {
	life context.Context
	end  context.CancelCauseFunc
	// mu orders end with calls.Add.
	mu    sync.Mutex
	calls sync.WaitGroup
}

func newGate() *Gate {
	g := new(Gate)
	g.life, g.end = context.WithCancelCause(context.Background())
	return g
}

// Life ends when the gate is shut.
func (g *Gate) Life() context.Context { return g.life }

// IsShut reports whether the table takes no more calls.
func (g *Gate) IsShut() bool { return g.life.Err() != nil }

// Enter starts a short call, which Leave ends.
func (g *Gate) Enter() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.IsShut() {
		return ErrClosed
	}
	g.calls.Add(1)
	return nil
}

// Leave ends a call that Enter started.
func (g *Gate) Leave() { g.calls.Done() }

// EnterLong starts a call that is cancelled when the gate is shut.
func (g *Gate) EnterLong(ctx context.Context) (_ context.Context, leave func(), err error) {
	if err := g.Enter(); err != nil {
		return nil, nil, err
	}
	ctx, left := Until(ctx, g.life)
	return ctx, func() {
		left()
		g.Leave()
	}, nil
}

// Shut refuses new calls, and cancels long ones.
func (g *Gate) Shut() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.end(ErrClosed)
}

// Drain shuts the gate, and waits for the running calls.
func (g *Gate) Drain() {
	g.Shut()
	g.calls.Wait()
}

// Until returns a context that also ends with life, for the same cause.
func Until(ctx, life context.Context) (_ context.Context, leave func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(life, func() { cancel(context.Cause(life)) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// CauseOf replaces a bare cancellation with its cause.
func CauseOf(ctx context.Context, err error) error {
	if errors.Is(err, context.Canceled) && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
