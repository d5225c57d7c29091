package engine

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"reflect"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/snapshot"
	"github.com/tarn-db/tarn/tablet"
)

// Peers carries calls to other nodes. An error of its own is ErrUnreached
// if the call was certainly not delivered, and else ErrUnanswered.
type Peers interface {
	// Call has a node Serve a request, and visits its replies.
	Call(ctx context.Context, node string, request []byte, visit func(reply []byte) error) error
	// Advance is the RPC Prepare or Switch.
	Advance(ctx context.Context, node, table string, step snapshot.Step, bucket int, id ids.SnapshotID, epoch uint64) error
}

// envelope goes before an errand.
type envelope struct {
	Errand, Table, UUID string
	Bucket              int
	// Version is that of the sender's definition, and Epoch its epoch if it acts as the coordinator.
	Version int
	Epoch   uint64
	Stamp   stamp
}

// receipt starts each reply. An answer follows, unless it is the last.
type receipt struct {
	Version int
	Last    bool
	// Holding is the id of the holding that the errand ran in, or 0.
	Holding uint64
	// Failure is the text of the errand's error, and Kinds says which of kinds that is.
	Failure string
	Kinds   []int
}

// kinds are the errors that keep their identity between nodes. Their places must not change.
var kinds = []error{
	errs.ErrInvalid, errs.ErrNotFound, errs.ErrExists, errs.ErrRetry, errs.ErrCorrupt, errs.ErrStopped, errs.ErrDenied,
	ErrUnreached, errBacklog, tablet.ErrTooLarge, lake.ErrConflict, errLogDamaged, ErrUnanswered, errOtherHolding,
}

type failure struct {
	text  string
	kinds []error
}

func (f *failure) Error() string { return f.text }

func (f *failure) Unwrap() []error { return f.kinds }

func (r *receipt) fail(err error) {
	if err == nil {
		return
	} else if errors.Is(err, errs.ErrClosed) || errors.Is(err, context.Canceled) {
		err = errs.Newf(ErrUnanswered, "the node stopped working on the call: %s", err.Error())
	}
	r.Failure = err.Error()
	for i, kind := range kinds {
		if errors.Is(err, kind) {
			r.Kinds = append(r.Kinds, i)
		}
	}
}

func (r *receipt) err() error {
	if r.Failure == "" {
		return nil
	}
	f := &failure{text: r.Failure}
	for _, i := range r.Kinds {
		if i >= 0 && i < len(kinds) {
			f.kinds = append(f.kinds, kinds[i])
		}
	}
	return f
}

// An errand's name on the wire is that of its type.
func nameOf(errand any) string { return reflect.TypeOf(errand).Name() }

// served decodes an errand, and returns how to run it.
type served func(*gob.Decoder) (errand any, run func(ctx context.Context, at site, emit func(any) error) error, err error)

// errands has every errand that another node may send.
var errands = map[string]served{}

func answers[Q question[A], A any]() {
	errands[nameOf(*new(Q))] = func(from *gob.Decoder) (any, func(context.Context, site, func(any) error) error, error) {
		var q Q
		err := from.Decode(&q)
		return q, func(ctx context.Context, at site, emit func(any) error) error {
			answer, err := q.answer(ctx, at)
			if err != nil {
				return err
			} else if pooled, is := any(answer).(interface{ Release() }); is {
				defer pooled.Release()
			}
			return emit(&answer)
		}, err
	}
}

func lists[L listing[A], A any]() {
	errands[nameOf(*new(L))] = func(from *gob.Decoder) (any, func(context.Context, site, func(any) error) error, error) {
		var l L
		err := from.Decode(&l)
		return l, func(ctx context.Context, at site, emit func(any) error) error {
			return l.List(ctx, at, func(answer A) error { return emit(&answer) })
		}, err
	}
}

func init() {
	for _, register := range []func(){
		answers[writeRows], answers[lookUp], lists[listPrefix], answers[lastWrite], answers[truncateTablet], answers[traceKey],
		answers[view], answers[locate], lists[listLive], lists[listNotes], lists[listChanges], lists[listVersions],
		answers[findOffset], answers[measure], answers[awaitOffset], answers[forgetWriters], answers[writeCut],
		answers[tabletStatus], answers[takeStock], answers[expireLog], answers[rollLog], answers[saveCheckpoint],
		answers[examineTablet], answers[restoreSST], answers[reopenTablet], answers[serveMetadata], answers[takeOffice],
	} {
		register()
	}
}

// send runs an errand on another node. It learns of a newer definition before it visits an answer that may need it.
func send[A any](ctx context.Context, t *Table, node string, bucket int, errand any, visit func(A) error) error {
	d := t.Definition()
	stamped, done := t.stampErrand(ctx, bucket, errand)
	defer done()
	head := envelope{nameOf(errand), d.Name().String(), d.UUID, bucket, d.Version, epochOf(ctx), stamped}
	var request, replies bytes.Buffer
	to, from := gob.NewEncoder(&request), gob.NewDecoder(&replies)
	if err := errors.Join(to.Encode(head), to.Encode(errand)); err != nil {
		return err
	}
	var last *receipt
	err := t.engine.config.Cluster.Peers.Call(ctx, node, request.Bytes(), func(reply []byte) error {
		replies.Write(reply)
		var r receipt
		if err := from.Decode(&r); err != nil {
			return fmt.Errorf("node %s sent a reply that does not parse: %w", node, err)
		} else if err := t.reachVersion(ctx, r.Version); err != nil {
			return err
		} else if r.Last {
			last = &r
			return nil
		}
		var answer A
		if err := from.Decode(&answer); err != nil {
			return fmt.Errorf("node %s sent an answer that does not parse: %w", node, err)
		}
		return visit(answer)
	})
	if err != nil {
		return err
	} else if last == nil {
		return errs.Newf(ErrUnanswered, "node %s broke off its reply", node)
	} else if last.Holding != 0 {
		t.tablets[bucket].heldElsewhere.Store(last.Holding)
	}
	return last.err()
}

// Serve runs an errand that another node has sent. It fails only if reply does.
func (w *Engine) Serve(ctx context.Context, request []byte, reply func([]byte) error) error {
	var at site
	var message bytes.Buffer
	to := gob.NewEncoder(&message)
	put := func(r receipt, answer any) error {
		if message.Reset(); at.Table != nil {
			r.Version, r.Holding = at.Definition().Version, at.holding
		}
		err := to.Encode(r)
		if err == nil && !r.Last {
			err = to.Encode(answer)
		}
		if err != nil {
			return err
		}
		return reply(bytes.Clone(message.Bytes()))
	}
	last := receipt{Last: true}
	last.fail(w.serve(ctx, gob.NewDecoder(bytes.NewReader(request)), &at, func(answer any) error { return put(receipt{}, answer) }))
	return put(last, nil)
}

// serve fills in reached as it finds the errand's table and tablet.
func (w *Engine) serve(ctx context.Context, from *gob.Decoder, reached *site, emit func(any) error) (err error) {
	defer errs.CatchPanic(&err)
	var e envelope
	if err := from.Decode(&e); err != nil || errands[e.Errand] == nil {
		return fmt.Errorf("this node does not know the call %.80q. Run the same release on every node", e.Errand)
	}
	errand, run, err := errands[e.Errand](from)
	if err != nil {
		return fmt.Errorf("the call %s does not parse: %w", e.Errand, err)
	}
	// The sender has asked the registry, so this node need not unless the two disagree.
	t, err := w.table(ctx, e.Table)
	if err != nil || t.Definition().UUID != e.UUID || e.Bucket < atCoordinator || e.Bucket >= len(t.tablets) || !t.isMine(e.Bucket) {
		if t, err = w.TableByUUID(ctx, e.Table, e.UUID); err != nil {
			return err
		} else if e.Bucket < atCoordinator || e.Bucket >= len(t.tablets) || !t.isMine(e.Bucket) {
			return unreachedf("node %s no longer has that part of table %s", w.config.Cluster.Member.ID(), e.Table)
		}
	}
	reached.Table = t
	t.stamps.hear(e.Stamp)
	ctx, leave, err := t.enterLong(ctx)
	if err != nil {
		return err
	}
	defer leave()
	if err := t.reachVersion(ctx, e.Version); err != nil {
		return err
	}
	return t.runHere(context.WithValue(ctx, epochKey{}, e.Epoch), e.Bucket, errand, func(ctx context.Context, at site) error {
		reached.holding, at.sent = at.holding, e.Stamp
		return run(ctx, at, emit)
	})
}
