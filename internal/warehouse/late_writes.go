package warehouse

import (
	"context"
	"sync"
)

// A write that a node has given up on may still reach the tablet's owner, after its load has been
// repeated and later writes acknowledged. Writer ids do not stop it: some loads have none, and the
// others' are forgotten once they finish. So each errand says how many writes its sender has given
// up on, and a write with a lower count than one already heard is refused (R3). If its sender is
// still waiting, it sends the write again. Nothing is stored, since no call outlasts either process.

// sender is a run of a node, as it was when it sent an errand.
type sender struct{ Run, GivenUp uint64 }

// lateWrites is what a node knows of the others' writes.
type lateWrites struct {
	mu sync.Mutex
	// givenUp has the highest count heard from each run, if that is not 0.
	givenUp map[uint64]uint64
	// running is by a channel that is closed when the write ends.
	running map[chan struct{}]runningWrite
}

type runningWrite struct {
	from   sender
	table  *Table
	bucket int
}

func newLateWrites() *lateWrites {
	return &lateWrites{givenUp: map[uint64]uint64{}, running: map[chan struct{}]runningWrite{}}
}

var errLate = unreachedf("the write was sent before one that its node gave up on")

func (l *lateWrites) hear(from sender) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if from.GivenUp > l.givenUp[from.Run] {
		l.givenUp[from.Run] = from.GivenUp
	}
}

// admit runs a write unless it is late, and only after its sender's earlier ones that may have been given up on.
func (l *lateWrites) admit(ctx context.Context, w runningWrite, write func() error) error {
	l.mu.Lock()
	if w.from.GivenUp < l.givenUp[w.from.Run] {
		l.mu.Unlock()
		return errLate
	}
	var earlier []chan struct{}
	for ended, other := range l.running {
		if other.table == w.table && other.bucket == w.bucket && other.from.Run == w.from.Run && other.from.GivenUp < w.from.GivenUp {
			earlier = append(earlier, ended)
		}
	}
	ended := make(chan struct{})
	l.running[ended] = w
	l.mu.Unlock()
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.running, ended)
		close(ended)
	}()
	for _, otherEnded := range earlier {
		select {
		case <-otherEnded:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return write()
}
