package server

import (
	"context"
	"errors"
	"math"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"google.golang.org/grpc"

	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/base/stream"
	"github.com/tarn-db/tarn/internal/rpc/arrowwire"
	"github.com/tarn-db/tarn/internal/rpc/wire"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
	"github.com/tarn-db/tarn/server/admission"
)

// read runs body once there is memory for it.
func (s *Server) read(ctx context.Context, bytes int64, body func(*admission.Ticket) error) error {
	return s.reads.Run(func(ticket *admission.Ticket) error {
		if err := ticket.Take(ctx, bytes); err != nil {
			return err
		}
		return body(ticket)
	})
}

// sendRows sends what open gives, once there is memory for it.
func (s *Server) sendRows(ctx context.Context, bytes int64, open func() (array.RecordReader, error), send func(message []byte) error) error {
	return s.read(ctx, bytes, func(ticket *admission.Ticket) error {
		rows, err := open()
		if err != nil {
			return err
		}
		defer rows.Release()
		return arrowwire.EncodeAll(rows, func(message []byte, _ int64) error {
			return ticket.Await(func() error { return send(message) })
		})
	})
}

func (s service) Scan(r *tarnv1.ScanRequest, call grpc.ServerStreamingServer[tarnv1.ScanResponse]) error {
	ctx := call.Context()
	return s.sendRows(ctx, s.scanBytes(), func() (array.RecordReader, error) {
		if r.GetSplit() == nil {
			query, err := wire.QueryOf(r.GetQuery())
			if err != nil {
				return nil, err
			}
			return s.scan(ctx, r.GetTable(), query)
		}
		table, err := s.table(ctx, r.GetTable())
		if err != nil {
			return nil, err
		}
		return table.ReadSplit(stream.WithWorkers(ctx, s.scanWorkers()), r.GetSplit())
	}, func(message []byte) error { return call.Send(&tarnv1.ScanResponse{ArrowIpc: message}) })
}

func (s *Server) scan(ctx context.Context, name string, query api.Query) (array.RecordReader, error) {
	table, err := s.engine.ReaderByUUID(ctx, name, tableUUID(ctx))
	if err != nil {
		return nil, err
	}
	return table.Scan(stream.WithWorkers(ctx, s.scanWorkers()), query)
}

func (s service) Count(ctx context.Context, r *tarnv1.CountRequest) (*tarnv1.CountResponse, error) {
	table, err := s.engine.ReaderByUUID(ctx, r.GetTable(), tableUUID(ctx))
	if err != nil {
		return nil, err
	}
	query, err := wire.QueryOf(r.GetQuery())
	if err != nil {
		return nil, err
	}
	var bytes int64
	if query.Where != "" {
		bytes = s.scanBytes()
	}
	response := &tarnv1.CountResponse{}
	return response, s.read(ctx, bytes, func(*admission.Ticket) (err error) {
		response.Rows, err = table.Count(stream.WithWorkers(ctx, s.scanWorkers()), query)
		return err
	})
}

func (s service) Lookup(r *tarnv1.LookupRequest, call grpc.ServerStreamingServer[tarnv1.LookupResponse]) error {
	ctx := call.Context()
	table, err := s.table(ctx, r.GetTable())
	if err != nil {
		return err
	}
	key := keyOf(r.GetKey())
	send := func(message []byte) error { return call.Send(&tarnv1.LookupResponse{ArrowIpc: message}) }
	switch {
	case r.GetArrowIpc() != nil:
		return s.sendRows(ctx, pieceBytes, func() (array.RecordReader, error) {
			columns, keys, err := s.messageLimit().Decode(r.GetArrowIpc())
			if err != nil {
				return nil, err
			}
			return lookUp(ctx, table, columns, keys)
		}, send)
	case r.GetPrefix():
		return s.sendRows(ctx, pieceBytes, func() (array.RecordReader, error) { return table.GetPrefix(stream.WithWorkers(ctx, 1), key) }, send)
	}
	row, err := table.Get(ctx, key)
	if err != nil {
		return err
	}
	defer row.Release()
	return arrowwire.Encode(row, func(message []byte, _ int64) error { return send(message) })
}

func (s service) LookupMany(call grpc.BidiStreamingServer[tarnv1.LookupManyRequest, tarnv1.LookupManyResponse]) error {
	ctx := call.Context()
	return s.read(ctx, 0, func(ticket *admission.Ticket) error {
		r, asked, err := receiveRows(s.messageLimit(), ticket, call.Recv)
		if err != nil {
			return err
		}
		table, err := s.table(ctx, r.GetTable())
		if err != nil {
			return err
		}
		// The keys are held as they came, as one batch and as probes, and then come their rows.
		const copies = 4
		keys, err := gather(ctx, ticket, asked, int64(s.messageLimit()), copies, "Ask for fewer keys at a time")
		if err != nil {
			return err
		}
		rows, err := lookUp(ctx, table, asked.Schema(), keys)
		if err != nil {
			return err
		}
		defer rows.Release()
		return arrowwire.EncodeAll(rows, func(message []byte, _ int64) error {
			return ticket.Await(func() error { return call.Send(&tarnv1.LookupManyResponse{ArrowIpc: message}) })
		})
	})
}

func lookUp(ctx context.Context, table *engine.Table, columns *arrow.Schema, asked []arrow.RecordBatch) (array.RecordReader, error) {
	keys, err := arrowwire.Concatenate(columns, asked)
	if err != nil {
		return nil, err
	}
	rows, err := table.Lookup(ctx, keys)
	if err != nil {
		return nil, err
	}
	defer rows.Release()
	return array.NewRecordReader(rows.Schema(), []arrow.RecordBatch{rows})
}

var errDraining = errs.Newf(errs.ErrRetry, "the server is shutting down")

// ReadChanges holds no memory while it waits for more, and no lock at any time.
func (s service) ReadChanges(r *tarnv1.ReadChangesRequest, call grpc.ServerStreamingServer[tarnv1.ReadChangesResponse]) error {
	ctx, cancel := context.WithCancel(call.Context())
	defer cancel()
	if r.GetFollow() {
		defer context.AfterFunc(s.draining, cancel)()
	}
	table, err := s.table(ctx, r.GetTable())
	bucket, next := int(r.GetBucket()), ids.Offset(r.GetFromOffset())
	for err == nil {
		if err = s.sendChanges(ctx, table, r, &next, call); !r.GetFollow() {
			break
		} else if err == nil {
			err = table.AwaitChanges(ctx, bucket, next)
		}
	}
	if errors.Is(err, context.Canceled) && s.draining.Err() != nil {
		return errDraining
	}
	return err
}

func (s service) sendChanges(ctx context.Context, table *engine.Table, r *tarnv1.ReadChangesRequest, next *ids.Offset, call grpc.ServerStreamingServer[tarnv1.ReadChangesResponse]) error {
	return s.read(ctx, 0, func(ticket *admission.Ticket) error {
		to := ids.Offset(math.MaxUint64)
		if r.ToOffset != nil && !r.GetFollow() {
			to = ids.Offset(r.GetToOffset())
		}
		var options []api.ChangeOption
		if r.GetCommits() {
			options = append(options, api.WithCommits)
		}
		changes, end, err := table.ChangesUpTo(ctx, int(r.GetBucket()), *next, to, options...)
		if err != nil {
			return err
		}
		defer changes.Release()
		// A subscriber that keeps up reads a few records at a time, and is charged for no more.
		const recordBytes = 4 << 10
		if err := ticket.Take(ctx, int64(min(end-min(*next, end), pieceBytes/recordBytes))*recordBytes); err != nil {
			return err
		}
		return arrowwire.EncodeAll(changes, func(message []byte, records int64) error {
			*next += ids.Offset(records)
			response := &tarnv1.ReadChangesResponse{ArrowIpc: message, NextOffset: uint64(*next), EndOffset: uint64(end)}
			return ticket.Await(func() error { return call.Send(response) })
		})
	})
}
