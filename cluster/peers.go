package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/tarn-db/tarn/cluster/membership"
	"github.com/tarn-db/tarn/engine/commitlog"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/rpc/wire"
	"github.com/tarn-db/tarn/lake"
	nodev1 "github.com/tarn-db/tarn/proto/tarn/node/v1"
	"github.com/tarn-db/tarn/tablet"
)

// Peers carries calls to other nodes. An error of its own is table.ErrUnreached
// if the call was certainly not delivered, and else ErrUnanswered.
type Peers interface {
	// Call has a node Serve a request, and visits its replies.
	Call(ctx context.Context, node string, request []byte, visit func(reply []byte) error) error
}

// requestHeader is a nodev1.Request but for its body.
type requestHeader struct {
	Sender      string
	Release     membership.Release
	Table, UUID string
	Bucket      int
	// Version is that of the sender's definition, and Epoch its epoch if it acts as the leader.
	Version int
	Epoch   uint64
}

// callPeer runs a request on another node. It learns of a newer definition before it visits a result that may need it.
func callPeer[R any](ctx context.Context, b bucket, node string, request any, visit func(R) error) error {
	s, d := b.shared, b.shared.table.Definition()
	member := s.node.config.Member
	message, err := wire.To[nodev1.Request](requestHeader{member.ID(), member.Release(), d.Name().String(), d.UUID, b.number, d.Version, b.epoch})
	if err != nil {
		return err
	}
	encoded, err := encode(message, request)
	if err != nil {
		return err
	}
	var last *nodev1.Reply
	err = s.node.config.Peers.Call(ctx, node, encoded, func(encoded []byte) error {
		reply := new(nodev1.Reply)
		if err := proto.Unmarshal(encoded, reply); err != nil {
			return fmt.Errorf("node %s sent a reply that does not parse: %w. Run the same release on every node", node, err)
		} else if err := s.reachVersion(ctx, int(reply.GetVersion())); err != nil {
			return err
		} else if reply.GetBody() == nil {
			last = reply
			return nil
		}
		_, body := bodyOf(reply)
		result, err := wire.From[R](body)
		if err != nil {
			return fmt.Errorf("node %s sent a result that does not parse: %s", node, err.Error())
		}
		return visit(result)
	})
	if err != nil {
		return err
	} else if last == nil {
		return errs.Newf(ErrUnanswered, "node %s broke off its reply", node)
	}
	return failureIn(last)
}

// Serve runs a request that another node has sent. It fails only if reply does.
func (n *Node) Serve(ctx context.Context, request []byte, reply func([]byte) error) error {
	var c ownerCall
	newReply := func() *nodev1.Reply {
		r := new(nodev1.Reply)
		if c.shared != nil {
			r.Version = int64(c.shared.table.Definition().Version)
		}
		return r
	}
	failed := n.serve(ctx, request, &c, func(result any) error {
		encoded, err := encode(newReply(), result)
		if err != nil {
			return err
		}
		return reply(encoded)
	})
	encoded, err := proto.Marshal(withFailure(newReply(), failed))
	if err != nil {
		return err
	}
	return reply(encoded)
}

// serve fills in c as it finds the request's table and tablet.
func (n *Node) serve(ctx context.Context, encoded []byte, c *ownerCall, emit func(any) error) (err error) {
	defer errs.CatchPanic(&err)
	message := new(nodev1.Request)
	unparsed := proto.Unmarshal(encoded, message)
	header, err := wire.From[requestHeader](message)
	if err := cmp.Or(n.config.Member.CheckRelease(header.Sender, header.Release), unparsed, err); err != nil {
		return err
	}
	name, body := bodyOf(message)
	decode := requests[name]
	if decode == nil {
		return fmt.Errorf("node %s sent a call that node %s does not know", header.Sender, n.config.Member.ID())
	}
	request, run, err := decode(body)
	if err != nil {
		return fmt.Errorf("the call %s does not parse: %s", name, err.Error())
	}
	if c.shared, err = n.tableFor(ctx, header); err != nil {
		return err
	}
	c.epoch = header.Epoch
	ctx, leave, err := c.shared.table.Gate.EnterLong(ctx)
	if err != nil {
		return err
	}
	defer leave()
	if err := c.shared.reachVersion(ctx, header.Version); err != nil {
		return err
	}
	return c.run(ctx, header.Bucket, request, func(ctx context.Context, h handler) error { return run(ctx, h, emit) })
}

// tableFor asks the registry only if this node disagrees with the sender, which has just done so.
func (n *Node) tableFor(ctx context.Context, header requestHeader) (*sharedTable, error) {
	t, err := n.CachedTable(ctx, header.Table)
	if err != nil || t.Definition().UUID != header.UUID || !shared(t).isMine(header.Bucket) {
		if t, err = n.TableByUUID(ctx, header.Table, header.UUID); err != nil {
			return nil, err
		} else if !shared(t).isMine(header.Bucket) {
			return nil, unreachedf("node %s no longer has that part of table %s", n.config.Member.ID(), header.Table)
		}
	}
	return shared(t), nil
}

// errorClasses are the errors that keep their identity between nodes. A reply names them by their places.
var errorClasses = []error{
	errs.ErrInvalid, errs.ErrNotFound, errs.ErrExists, errs.ErrRetry, errs.ErrCorrupt, errs.ErrStopped, errs.ErrDenied,
	table.ErrUnreached, table.ErrBacklog, table.ErrLogDamaged, tablet.ErrTooLarge, lake.ErrConflict, ErrUnanswered, table.ErrAltered,
	commitlog.ErrDamaged, tablet.ErrUndecidable,
}

type peerError struct {
	text    string
	classes []error
}

func (e *peerError) Error() string { return e.text }

func (e *peerError) Unwrap() []error { return e.classes }

func withFailure(reply *nodev1.Reply, err error) *nodev1.Reply {
	if err == nil {
		return reply
	} else if errors.Is(err, errs.ErrClosed) || errors.Is(err, context.Canceled) {
		err = errs.Newf(ErrUnanswered, "the node stopped working on the call: %s", err.Error())
	}
	reply.Failure = strings.ToValidUTF8(err.Error(), "?")
	for i, class := range errorClasses {
		if errors.Is(err, class) {
			reply.ErrorClasses = append(reply.ErrorClasses, uint32(i))
		}
	}
	return reply
}

func failureIn(reply *nodev1.Reply) error {
	if reply.GetFailure() == "" {
		return nil
	}
	failure := &peerError{text: reply.GetFailure()}
	for i, class := range errorClasses {
		if slices.Contains(reply.GetErrorClasses(), uint32(i)) {
			failure.classes = append(failure.classes, class)
		}
	}
	return failure
}
