package nodes

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/tarn-db/tarn/cluster"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/base/errs"
)

// Besides other nodes, a node calls these. The end of a round's step counts as a call, so that a node can stop there.
const (
	theLake      = "lake"
	theChangelog = "changelog"
	theRegistry  = "registry"
	theRound     = "round"
	theClient    = "client"
)

// call is a request that leaves a node.
type call struct {
	from, to, op, key string
	// step is set if it is part of a commit. again, if set, delivers a copy of it.
	step  step
	again func()
	// late is set while it is held, if nobody waits for it.
	late bool
}

func (c call) String() string { return fmt.Sprintf("%s → %s: %s %s", c.from, c.to, c.op, c.key) }

// calls matches those of an operation whose key has some text in it.
func calls(to, op, inKey string) func(call) bool {
	return func(c call) bool { return c.to == to && c.op == op && strings.Contains(c.key, inKey) }
}

// fate is what becomes of a call.
type fate string

const (
	answered  fate = ""
	fails     fate = "fails"
	losesWord fate = "loses its reply"
	// The caller is told of a failure, and the call takes effect when it is released.
	landsLate fate = "will land late"
	// The call, or its reply, waits until it is released.
	isSlow       fate = "is slow"
	answersLate  fate = "has a slow reply"
	pausesBefore fate = "pauses its node"
	pausesAfter  fate = "pauses its node once done"
	// The call is answered, and a copy takes effect when it is released.
	arrivesTwice fate = "arrives twice"
)

var errNoAnswer = errs.Newf(errs.ErrRetry, "no answer")

// pass carries a call to its fate. After errNoAnswer, effect may yet run, so its results must not be read.
func (n *node) pass(ctx context.Context, c call, effect func(context.Context) error) error {
	c.from = n.id
	if !n.runs() {
		return errNoAnswer
	}
	heals, f := n.world.heals.Load(), n.world.fateOf(c)
	switch f {
	case fails:
		return errNoAnswer
	case landsLate:
		c.late = true
		n.world.postpone(c, func() { _ = effect(context.Background()) })
		return errNoAnswer
	case arrivesTwice:
		c.late = true
		n.world.postpone(c, c.again)
	case isSlow:
		n.world.delay(c)
	case pausesBefore:
		// The request has left, so nothing that the node learns later can call it back.
		n.pause()
		ctx = context.WithoutCancel(ctx)
	}
	if !n.runs() {
		return errNoAnswer
	}
	err := effect(ctx)
	switch {
	case heals != n.world.heals.Load():
	case f == answersLate:
		n.world.delay(c)
	case f == pausesAfter:
		n.pause()
	}
	if !n.runs() || f == losesWord {
		return errNoAnswer
	}
	return err
}

// fetch is pass for a call with a result.
func fetch[T any](ctx context.Context, n *node, c call, effect func(context.Context) (T, error)) (none T, _ error) {
	var result T
	err := n.pass(ctx, c, func(ctx context.Context) (err error) {
		result, err = effect(ctx)
		return err
	})
	if err != nil {
		return none, err
	}
	return result, nil
}

// peers implements cluster.Peers as the server does, without the wire.
type peers struct{ *node }

// visit runs serve on another node. As over gRPC, the caller gives up once that node has left the registry.
func (p peers) visit(ctx context.Context, c call, serve func(context.Context, *node) error) error {
	to := p.world.node(c.to)
	if to == nil {
		return errs.Newf(table.ErrUnreached, "node %q has gone", c.to)
	}
	err := p.pass(ctx, c, func(ctx context.Context) error {
		served, cancel := context.WithCancel(context.Background()) // No value crosses the wire.
		defer context.AfterFunc(ctx, cancel)()
		evicted := to.eviction()
		done := p.world.start(func() error {
			defer cancel()
			return to.receive(func() error { return serve(served, to) })
		})
		select {
		case err := <-done:
			return err
		case <-evicted:
			return errNoAnswer
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	})
	if errors.Is(err, errNoAnswer) {
		return errs.Newf(cluster.ErrUnanswered, "node %s does not answer", c.to)
	}
	return err
}

func (p peers) Call(ctx context.Context, id string, request []byte, visit func([]byte) error) error {
	var replies [][]byte
	c := callOf(id, request)
	c.again = func() {
		if to := p.world.node(id); to != nil {
			_ = to.receive(func() error { return to.Serve(context.Background(), request, func([]byte) error { return nil }) })
		}
	}
	err := p.visit(ctx, c, func(ctx context.Context, to *node) error {
		return to.Serve(ctx, request, func(reply []byte) error {
			replies = append(replies, reply)
			return nil
		})
	})
	for i := 0; err == nil && i < len(replies); i++ {
		err = visit(replies[i])
	}
	return err
}
