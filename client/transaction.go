package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"google.golang.org/protobuf/proto"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/rpc"
	"github.com/tarn-db/tarn/internal/rpc/arrowwire"
	"github.com/tarn-db/tarn/internal/rpc/wire"
	"github.com/tarn-db/tarn/internal/storage/spool"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

// Settle returns the outcome of the transaction with an id. If that has not committed, no attempt that has begun will.
func (c *Client) Settle(ctx context.Context, namespace, id string) (api.TransactionResult, error) {
	reply, err := c.rows.SettleTransaction(ctx, &tarnv1.SettleTransactionRequest{Namespace: namespace, Id: id})
	return valueOf[api.TransactionResult](reply.GetResult(), err)
}

// Position returns what the last transaction to name a source stored for it, or nil.
func (c *Client) Position(ctx context.Context, namespace, source string) ([]byte, error) {
	reply, err := c.rows.GetPosition(ctx, &tarnv1.GetPositionRequest{Namespace: namespace, Source: source})
	return reply.GetValue(), err
}

// sender sends one transaction until its outcome is known (R19).
type sender struct {
	retrier
	namespace, id string
	// given says that the caller chose the id, which may have committed other input.
	given bool
	// settled is how often the id is known to have been settled as aborted.
	settled uint32
	// open says that an attempt has been sent, and that the server has not said how it ended.
	open bool
	// result is set once the transaction is known to have committed.
	result *api.TransactionResult
}

func (c *Client) newSender(namespace, id string) *sender {
	return &sender{retrier: retrier{client: c}, namespace: namespace, id: cmp.Or(id, api.NewID(rand.Uint64)), given: id != ""}
}

// settleTimeout is how long a call that has given up, or was cancelled, still waits to learn its outcome.
const settleTimeout = 5 * time.Second

// send makes attempts. Each sets open once it may have reached the server, and clears it or sets result when it hears.
func (s *sender) send(ctx context.Context, attempt func() error) error {
	first := true
	err := s.run(ctx, func() error {
		if !first {
			if err := s.settle(ctx); err != nil {
				return err
			} else if s.result != nil && !s.given {
				return nil
			}
		}
		first = false
		err := s.client.classed(attempt())
		if s.result != nil {
			return stopRetries(err)
		} else if errors.Is(err, errs.ErrInDoubt) {
			return errs.Newf(errs.ErrRetry, "the server could not tell whether the commit was stored")
		}
		return err
	})
	if err == nil || s.result != nil {
		return errs.AfterCommit(err, s.id)
	} else if s.open && errs.Ignore(err, errs.ErrInvalid, errs.ErrNotFound, errs.ErrDenied) != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), settleTimeout)
		defer cancel()
		if s.settle(ctx) != nil {
			return errs.InDoubt(err, s.id)
		} else if s.result != nil {
			return nil
		}
	}
	return errs.Unwritten(err)
}

func stopRetries(err error) error {
	if err == nil {
		return nil
	}
	return exhausted{err}
}

func (s *sender) settle(ctx context.Context) error {
	outcome, err := s.client.Settle(ctx, s.namespace, s.id)
	if err != nil {
		return err
	}
	s.settled, s.open = outcome.Settled, false
	if outcome.Committed {
		outcome.AlreadyCommitted, s.result = s.given, &outcome
	}
	return nil
}

// spoolRows keeps an input as the messages that it is sent in, so that it can be sent again. input may be nil.
func spoolRows(ctx context.Context, input array.RecordReader, add func(message []byte) error) error {
	if input == nil {
		input, _ = array.NewRecordReader(arrow.NewSchema(nil, nil), nil) // With no batch there is none to mismatch.
	}
	return arrowwire.EncodeAll(input, func(message []byte, _ int64) error {
		return errors.Join(ctx.Err(), checkSize(message), add(message))
	})
}

// Transact commits the writes that next returns before io.EOF, all or none. It reads them all before it sends any.
func (c *Client) Transact(ctx context.Context, request api.TransactionRequest, next func() (api.TableWrite, error)) (_ api.TransactionResult, err error) {
	messages := spool.New("", loadMemoryBytes)
	defer func() { _ = messages.Close() }() // Its file has no name.
	table, err := spoolWrites(ctx, messages, next)
	if err != nil {
		return api.TransactionResult{}, errs.Unwritten(err)
	}
	s := c.newSender(request.Namespace, request.ID)
	err = s.send(ctx, func() error {
		request.ID, request.Settled = s.id, &s.settled
		return s.transact(ctx, tarnv1.NewRowServiceClient(conn{client: c, table: table}), request, messages)
	})
	return *cmp.Or(s.result, &api.TransactionResult{ID: s.id}), err
}

// spoolWrites returns one of the tables, whose route is that of all.
func spoolWrites(ctx context.Context, messages *spool.Spool, next func() (api.TableWrite, error)) (table string, _ error) {
	for {
		w, err := next()
		if err == io.EOF {
			return table, nil
		} else if err != nil {
			return "", err
		}
		message := &tarnv1.TransactRequest{TableUuid: w.UUID}
		if message.Write, err = wire.LoadRequest(w.LoadRequest); err != nil {
			return "", err
		}
		table, message.Write.Table = w.Table, w.Table
		err = spoolRows(ctx, w.Rows, func(rows []byte) error {
			message.ArrowIpc = rows
			encoded, err := proto.Marshal(message)
			message = &tarnv1.TransactRequest{}
			return errors.Join(err, messages.AddOne(encoded))
		})
		if err != nil {
			return "", err
		}
	}
}

func (s *sender) transact(ctx context.Context, rows tarnv1.RowServiceClient, request api.TransactionRequest, messages *spool.Spool) error {
	first, err := wire.To[tarnv1.TransactRequest](request)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := rows.Transact(ctx)
	if err != nil {
		return err
	}
	if err = stream.Send(first); err == nil {
		err = messages.Each(0, func(one [][]byte) error {
			message := new(tarnv1.TransactRequest)
			if err := proto.Unmarshal(one[0], message); err != nil {
				return err
			}
			return stream.Send(message)
		})
	}
	if err == nil {
		s.open, s.result = true, nil
		err = cmp.Or(stream.Send(&tarnv1.TransactRequest{Commit: true}), stream.CloseSend())
	}
	// io.EOF means that the server has answered already.
	if err != nil && err != io.EOF {
		return err
	}
	return rpc.Each(stream.Recv, func(response *tarnv1.TransactResponse) error {
		s.open = s.open && !response.GetAborted()
		if response.GetResult() == nil {
			return nil
		}
		result, err := wire.From[api.TransactionResult](response.GetResult())
		s.result = &result
		return err
	})
}
