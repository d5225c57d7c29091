package server

import (
	"context"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/rpc"
	"github.com/tarn-db/tarn/internal/rpc/wire"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
	"github.com/tarn-db/tarn/server/admission"
)

func (s service) Transact(stream grpc.BidiStreamingServer[tarnv1.TransactRequest, tarnv1.TransactResponse]) error {
	ctx := stream.Context()
	var result api.TransactionResult
	err := s.writes.Run(func(ticket *admission.Ticket) (err error) {
		defer func() { sayAborted(ticket, err, stream, &tarnv1.TransactResponse{Aborted: true}) }()
		writes := &transactionWrites{Server: s.Server, ctx: ctx, ticket: ticket, receive: stream.Recv}
		if err := writes.peek(); err != nil {
			return err
		}
		request, err := wire.From[api.TransactionRequest](writes.peeked)
		if err != nil {
			return err
		}
		result, err = s.engine.Transact(ctx, request, writes.next)
		return err
	})
	if err != nil {
		return err
	}
	for _, table := range result.Tables {
		if !result.AlreadyCommitted {
			s.metrics.observeWrite(table.Table, table.WriteResult)
		}
	}
	response := &tarnv1.TransactResponse{}
	if err := wire.Copy(&response.Result, result); err != nil {
		return err
	}
	return stream.Send(response)
}

// sayAborted spares a client the question whether a call that has failed with err has committed. Only the call's
// own goroutine can tell: one that is evicted may still be running when its handler returns.
func sayAborted[M any](ticket *admission.Ticket, err error, stream interface{ Send(*M) error }, aborted *M) {
	switch status.Code(rpc.ToStatus(err)) {
	case codes.OK, codes.Aborted: // The second is ErrInDoubt's.
	case codes.InvalidArgument, codes.NotFound, codes.PermissionDenied: // These say so themselves.
	default:
		_ = ticket.Await(func() error { return stream.Send(aborted) }) // A client that does not hear asks.
	}
}

// transactionWrites cuts a call's messages into writes.
type transactionWrites struct {
	*Server
	ctx     context.Context
	ticket  *admission.Ticket
	receive func() (*tarnv1.TransactRequest, error)
	// peeked is the next message, as far as it has not been used.
	peeked *tarnv1.TransactRequest
	// seen is the size of the rows so far.
	seen int64
	// begun says that a write has.
	begun bool
}

func (t *transactionWrites) peek() (err error) {
	if t.peeked != nil {
		return nil
	}
	if t.peeked, err = admission.Receive(t.ticket, t.receive); err == io.EOF {
		return errs.Invalidf("the call ended before a message with commit")
	}
	return err
}

// rows returns the next rows of the write that has begun, or io.EOF.
func (t *transactionWrites) rows() ([]byte, error) {
	for {
		if err := t.peek(); err != nil {
			return nil, err
		}
		message := t.peeked
		switch rows := message.GetArrowIpc(); {
		case message.GetWrite() != nil, len(rows) == 0 && message.GetCommit():
			return nil, io.EOF
		case len(rows) > 0:
			message.ArrowIpc = nil
			return rows, nil
		}
		t.peeked = nil
	}
}

func (t *transactionWrites) next() (w api.TableWrite, err error) {
	// A truncate, or a delete that has a filter, reads none of its rows.
	for err == nil {
		if _, err = t.rows(); err == nil && !t.begun {
			err = errs.Invalidf("a transaction's rows come after a write, which names their table")
		}
	}
	t.begun = true
	if err != io.EOF || t.peeked.GetWrite() == nil {
		return w, err
	}
	asked := t.peeked.GetWrite()
	w.Table, w.UUID, t.peeked.Write = asked.GetTable(), t.peeked.GetTableUuid(), nil
	if len(asked.GetArrowIpc()) > 0 {
		return w, errs.Invalidf("a transaction's rows go in its messages' own arrow_ipc, not in that of a write")
	} else if w.LoadRequest, err = wire.LoadRequestOf(asked); err != nil {
		return w, err
	} else if err := t.admitLoad(t.ctx, t.ticket, &w.LoadRequest); err != nil || !w.HasRows() {
		return w, err
	}
	rows, err := t.messageLimit().NewReader(t.rows, func() {})
	w.Rows = &chargedRows{RecordReader: expectRows(rows, asked.Rows), ctx: t.ctx, ticket: t.ticket, seen: &t.seen, most: t.loadBytes()}
	return w, err
}

func (s service) SettleTransaction(ctx context.Context, r *tarnv1.SettleTransactionRequest) (*tarnv1.SettleTransactionResponse, error) {
	result, err := s.engine.Settle(ctx, r.GetNamespace(), r.GetId())
	if err != nil {
		return nil, err
	}
	response := &tarnv1.SettleTransactionResponse{}
	return response, wire.Copy(&response.Result, result)
}

func (s service) GetPosition(ctx context.Context, r *tarnv1.GetPositionRequest) (*tarnv1.GetPositionResponse, error) {
	value, err := s.engine.Position(ctx, r.GetNamespace(), r.GetSource())
	return &tarnv1.GetPositionResponse{Value: value}, err
}

func (s service) GetSourcePosition(ctx context.Context, r *tarnv1.GetSourcePositionRequest) (*tarnv1.GetSourcePositionResponse, error) {
	table, err := s.table(ctx, r.GetTable())
	if err != nil {
		return nil, err
	}
	value, err := table.SourcePosition(ctx, r.GetSource(), r.GetPartition())
	return &tarnv1.GetSourcePositionResponse{Value: value}, err
}
