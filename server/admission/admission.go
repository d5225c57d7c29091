// Package admission keeps the calls of a server within a share of its memory.
package admission

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// Pool is memory that calls take turns with. When it is short, a call waits,
// and calls that are only waiting for their clients are ended to make room.
type Pool struct {
	name    string
	bytes   int64
	timeout time.Duration
	free    *semaphore.Weighted
	used    atomic.Int64

	mu      sync.Mutex
	tickets map[*Ticket]bool
}

// NewPool returns a pool that refuses a call after waiting for timeout.
func NewPool(name string, bytes int64, timeout time.Duration) *Pool {
	return &Pool{name: name, bytes: bytes, timeout: timeout, free: semaphore.NewWeighted(bytes), tickets: map[*Ticket]bool{}}
}

// Used returns how many bytes calls hold.
func (p *Pool) Used() int64 { return p.used.Load() }

// Ticket is one call's share of a pool.
type Ticket struct {
	pool    *Pool
	held    atomic.Int64
	evicted chan struct{}
	// stalledSince is when the call began to wait for its client, or nil.
	stalledSince atomic.Pointer[time.Time]
	// waited, guarded by the pool's mu, is how long since started it has spent that way.
	started time.Time
	waited  time.Duration
}

// Run calls body with an empty ticket, and takes back what it holds at the end.
// If the call is evicted Run returns first, and the caller must then make the
// client's I/O fail, as returning from a gRPC handler does.
func (p *Pool) Run(body func(*Ticket) error) error {
	t := &Ticket{pool: p, evicted: make(chan struct{}), started: time.Now()}
	p.mu.Lock()
	p.tickets[t] = true
	p.mu.Unlock()
	done := make(chan error, 1)
	go func() {
		var err error
		defer func() {
			p.mu.Lock()
			delete(p.tickets, t)
			p.mu.Unlock()
			t.Release()
			done <- err
		}()
		defer errs.CatchPanic(&err)
		err = body(t)
	}()
	select {
	case err := <-done:
		return err
	case <-t.evicted:
		return p.errEvicted()
	}
}

func (p *Pool) errEvicted() error {
	return errs.Newf(errs.ErrRetry, "the call kept the server waiting while other %s needed what it held. Try again", p.name)
}

// Take adds bytes to the ticket, or as many as make the whole pool.
func (t *Ticket) Take(ctx context.Context, bytes int64) error {
	p := t.pool
	bytes = min(bytes, p.bytes-t.held.Load())
	const looks = 5
	for look, taken := 0, bytes <= 0 || p.free.TryAcquire(bytes); !taken; look++ {
		if err := ctx.Err(); err != nil {
			return err
		} else if look == looks {
			return errs.Newf(errs.ErrRetry, "the server's memory for %s is all in use. Try again", p.name)
		}
		p.evictStalled(p.timeout / looks)
		waiting, cancel := context.WithTimeout(ctx, p.timeout/looks)
		taken = p.free.Acquire(waiting, bytes) == nil
		cancel()
	}
	t.held.Add(bytes)
	p.used.Add(bytes)
	return nil
}

// Grow makes the ticket hold bytes in all. It holds none while it waits, so
// calls that grow never wait for one another in a ring.
func (t *Ticket) Grow(ctx context.Context, bytes int64) error {
	more := min(bytes, t.pool.bytes) - t.held.Load()
	if more <= 0 {
		return nil
	} else if t.pool.free.TryAcquire(more) {
		t.held.Add(more)
		t.pool.used.Add(more)
		return nil
	}
	t.Release()
	return t.Take(ctx, bytes)
}

// Release gives back all that the ticket holds.
func (t *Ticket) Release() {
	bytes := t.held.Swap(0)
	t.pool.used.Add(-bytes)
	t.pool.free.Release(bytes)
}

// Await runs I/O whose pace the client sets. It fails if the call has been
// evicted, so that a write that was refused is not then applied.
func (t *Ticket) Await(io func() error) error {
	t.stalledSince.Store(new(time.Now()))
	err := io()
	t.pool.mu.Lock()
	defer t.pool.mu.Unlock()
	t.waited += time.Since(*t.stalledSince.Swap(nil))
	if !t.pool.tickets[t] {
		return t.pool.errEvicted()
	}
	return err
}

// AwaitBriefly is Await for a call that others may be waiting for, whatever memory is free. It is evicted once the I/O has taken the pool's timeout.
func (t *Ticket) AwaitBriefly(io func() error) error {
	p := t.pool
	defer time.AfterFunc(p.timeout, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.evict(t)
	}).Stop()
	return t.Await(io)
}

// evict needs mu.
func (p *Pool) evict(t *Ticket) {
	if p.tickets[t] {
		delete(p.tickets, t)
		close(t.evicted)
	}
}

// Receive awaits a client's next message.
func Receive[M any](t *Ticket, receive func() (M, error)) (message M, err error) {
	err = t.Await(func() (err error) {
		message, err = receive()
		return err
	})
	return message, err
}

func (p *Pool) evictStalled(longest time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for t := range p.tickets {
		since := t.stalledSince.Load()
		// A client that takes each message just in time is as bad as one that has stopped.
		crawling := t.waited >= p.timeout && t.waited*10 >= time.Since(t.started)*9
		if since != nil && t.held.Load() > 0 && (crawling || time.Since(*since) >= longest) {
			p.evict(t)
		}
	}
}
