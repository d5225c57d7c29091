package client

import (
	"cmp"
	"context"
	"errors"
	"io"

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

// SourcePosition returns how far the table has come in one partition of a change stream, or nil.
func (t *Table) SourcePosition(ctx context.Context, source string, partition uint32) ([]byte, error) {
	reply, err := t.rows.GetSourcePosition(ctx, &tarnv1.GetSourcePositionRequest{Table: t.name, Source: source, Partition: partition})
	return reply.GetValue(), err
}

// spoolRows keeps an input as the messages that it is sent in, so that it can be sent again. input may be nil.
func spoolRows(ctx context.Context, input array.RecordReader, add func(message []byte) error) (rows int64, _ error) {
	if input == nil {
		input, _ = array.NewRecordReader(arrow.NewSchema(nil, nil), nil) // With no batch there is none to mismatch.
	}
	err := arrowwire.EncodeAll(input, func(message []byte, n int64) error {
		rows += n
		return cmp.Or(ctx.Err(), checkSize(message), add(message))
	})
	if err == io.EOF { // An input that fails has not ended.
		err = io.ErrUnexpectedEOF
	}
	return rows, err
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
	s.attempt = func(ctx context.Context) error {
		request.ID, request.Settled = s.id, &s.settled
		return s.transact(ctx, tarnv1.NewRowServiceClient(conn{client: c, table: table}), request, messages)
	}
	err = s.send(ctx)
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
		_, err = spoolRows(ctx, w.Rows, func(rows []byte) error {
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
		s.open = true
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
		s.committed(result)
		return err
	})
}
