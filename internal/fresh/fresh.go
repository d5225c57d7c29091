// Package fresh lets concurrent callers share a question whose answer must be no older than each call.
package fresh

import (
	"context"
	"sync"
)

// Question is safe for concurrent use. Its zero value is ready.
type Question[T any] struct {
	mu sync.Mutex
	// next is the asking that callers join. It has not begun.
	next   *asking[T]
	asking bool
}

type asking[T any] struct {
	ask    func() (T, error)
	done   chan struct{}
	answer T
	err    error
}

// Ask returns the result of a call of ask, its own or another caller's, that began after
// this call did. One runs at a time. ctx ends only the wait, so ask must end by itself.
func (q *Question[T]) Ask(ctx context.Context, ask func() (T, error)) (none T, _ error) {
	q.mu.Lock()
	if q.next == nil {
		q.next = &asking[T]{ask: ask, done: make(chan struct{})}
	}
	joined := q.next
	if !q.asking {
		q.asking = true
		go q.askWhileWanted()
	}
	q.mu.Unlock()
	select {
	case <-joined.done:
		return joined.answer, joined.err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

func (q *Question[T]) askWhileWanted() {
	for {
		q.mu.Lock()
		current := q.next
		q.next, q.asking = nil, current != nil
		q.mu.Unlock()
		if current == nil {
			return
		}
		current.answer, current.err = current.ask()
		close(current.done)
	}
}
