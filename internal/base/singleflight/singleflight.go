// Package singleflight lets concurrent callers share one run of a function. Unlike in
// x/sync's package, a caller never joins a run that has already begun, so its result is never stale.
package singleflight

import (
	"context"
	"sync"
)

// Group is safe for concurrent use. Its zero value is ready.
type Group[T any] struct {
	mu sync.Mutex
	// next is the run that callers join. It has not begun.
	next    *run[T]
	running bool
}

type run[T any] struct {
	fetch  func() (T, error)
	done   chan struct{}
	result T
	err    error
}

// Do returns the result of a call of fetch, its own or another caller's, that began after
// this call did. One runs at a time. ctx ends only the wait, so fetch must end by itself.
func (g *Group[T]) Do(ctx context.Context, fetch func() (T, error)) (none T, _ error) {
	g.mu.Lock()
	if g.next == nil {
		g.next = &run[T]{fetch: fetch, done: make(chan struct{})}
	}
	joined := g.next
	if !g.running {
		g.running = true
		go g.runWhileWanted()
	}
	g.mu.Unlock()
	select {
	case <-joined.done:
		return joined.result, joined.err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

func (g *Group[T]) runWhileWanted() {
	for {
		g.mu.Lock()
		current := g.next
		g.next, g.running = nil, current != nil
		g.mu.Unlock()
		if current == nil {
			return
		}
		current.result, current.err = current.fetch()
		close(current.done)
	}
}
