package server

import (
	"cmp"
	"context"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/util"
	"google.golang.org/grpc"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/rpc"
	"github.com/tarn-db/tarn/internal/rpc/arrowwire"
	"github.com/tarn-db/tarn/internal/rpc/wire"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
	"github.com/tarn-db/tarn/server/admission"
	"github.com/tarn-db/tarn/tablet"
)

// receiveRows returns a call's first message, and the rows of all of them.
func receiveRows[M interface{ GetArrowIpc() []byte }](limit arrowwire.Limit, ticket *admission.Ticket, receive func() (M, error)) (first M, rows array.RecordReader, err error) {
	started := false
	rows, err = limit.NewReader(func() ([]byte, error) {
		message, err := admission.Receive(ticket, receive)
		if !started {
			first, started = message, true
		}
		return message.GetArrowIpc(), err
	}, func() {})
	return first, rows, err
}

func (s service) Write(stream grpc.ClientStreamingServer[tarnv1.WriteRequest, tarnv1.WriteResponse]) error {
	ctx := stream.Context()
	var counts api.WriteResult
	err := s.writes.Run(func(ticket *admission.Ticket) error {
		r, rows, err := receiveRows(s.messageLimit(), ticket, stream.Recv)
		if err != nil {
			return err
		}
		mode, err := wire.ModeOf(r.GetMode())
		if err != nil {
			return err
		}
		table, err := s.table(ctx, r.GetTable())
		if err != nil {
			return err
		}
		parts, err := s.gather(ctx, ticket, rows)
		if err != nil {
			return err
		}
		counts, err = table.WriteParts(ctx, rows.Schema(), parts, mode, api.Identity{Writer: r.GetWriterId(), Sequence: r.GetSequence()})
		s.metrics.observeWrite(table.Definition().Name().String(), counts)
		return err
	})
	if err != nil {
		return err
	}
	response := &tarnv1.WriteResponse{}
	if err := wire.Copy(&response.Counts, counts); err != nil {
		return err
	}
	return stream.SendAndClose(response)
}

// gather returns all of a call's rows, taking memory as they arrive.
func (s service) gather(ctx context.Context, ticket *admission.Ticket, rows array.RecordReader) ([]arrow.RecordBatch, error) {
	limit := int64(min(tablet.MaxBatchBytes, s.config.MemoryBytes/16))
	var batches []arrow.RecordBatch
	var total int64
	for rows.Next() {
		const bytesPerRow, bytesPerBatch = 16, 1 << 10
		size := util.TotalRecordSize(rows.RecordBatch()) + bytesPerRow*rows.RecordBatch().NumRows() + bytesPerBatch
		total += size
		if total > limit {
			return nil, errs.Invalidf("the batch is past this server's limit of %d MB. Use smaller batches, or a load", limit>>20)
		}
		if err := ticket.Grow(ctx, writeCopies*total); err != nil {
			return nil, err
		}
		batches = append(batches, rows.RecordBatch())
	}
	return batches, rows.Err()
}

// load applies an input that a client is streaming. It takes a load's memory
// only as the rows come, so that many small loads can run at once.
func (s *Server) load(ctx context.Context, ticket *admission.Ticket, name string, rows array.RecordReader, options api.LoadRequest) (api.LoadReply, error) {
	table, err := s.table(ctx, name)
	if err != nil {
		return api.LoadReply{}, err
	}
	// These read the table's keys, however few rows they are sent.
	if options.Update || options.DeleteMissing {
		if err := ticket.Grow(ctx, s.loadBytes()); err != nil {
			return api.LoadReply{}, err
		}
	}
	options.CheckTruncate = func() error { return require(ctx, rpc.AdminRole) }
	result, err := table.Load(ctx, &chargedRows{RecordReader: rows, ctx: ctx, ticket: ticket, most: s.loadBytes()}, options)
	if !options.DryRun {
		s.metrics.observeWrite(table.Definition().Name().String(), result.WriteResult)
	}
	return result, err
}

type chargedRows struct {
	array.RecordReader
	ctx    context.Context
	ticket *admission.Ticket
	// seen is the size of the rows so far, and most what any load holds beyond its current batch.
	seen, most int64
	largest    int64
	err        error
}

func (r *chargedRows) Next() bool {
	if !r.RecordReader.Next() {
		return false
	}
	size := util.TotalRecordSize(r.RecordBatch())
	r.largest = max(r.largest, size)
	charge := r.most + 2*r.largest
	// Past a small size a load takes its whole share, rather than stop for more half-way.
	const smallBytes = 1 << 20
	r.seen += size
	if r.seen <= smallBytes {
		charge = writeCopies * r.seen
	}
	r.err = r.ticket.Grow(r.ctx, charge)
	return r.err == nil
}

func (r *chargedRows) Err() error { return cmp.Or(r.err, r.RecordReader.Err()) }

func (s service) Load(stream grpc.BidiStreamingServer[tarnv1.LoadRequest, tarnv1.LoadResponse]) error {
	ctx := stream.Context()
	return s.writes.Run(func(ticket *admission.Ticket) error {
		r, rows, err := receiveRows(s.messageLimit(), ticket, stream.Recv)
		if err != nil {
			return err
		}
		send := func(response *tarnv1.LoadResponse) error {
			return ticket.Await(func() error { return stream.Send(response) })
		}
		options, err := wire.LoadRequestOf(r)
		if err == nil && options.Evolve {
			err = require(ctx, rpc.AdminRole)
		}
		if err != nil {
			return err
		}
		options.Fresh = options.ID == 0
		options.Refused = func(row int64, reason error) {
			_ = send(&tarnv1.LoadResponse{Refusal: &tarnv1.Refusal{Row: row, Reason: reason.Error()}}) // As for progress.
		}
		options.Progress = func(applied, total int64) {
			_ = send(&tarnv1.LoadResponse{AppliedRows: applied, TotalRows: total}) // A client that has gone cancels the load.
		}
		result, err := s.load(ctx, ticket, r.GetTable(), rows, options)
		if err != nil {
			return err
		}
		message, err := wire.LoadReply(result)
		if err != nil {
			return err
		}
		return send(&tarnv1.LoadResponse{AppliedRows: result.Rows(), TotalRows: result.Rows(), Result: message})
	})
}

func (s service) FinishLoad(ctx context.Context, r *tarnv1.FinishLoadRequest) (*tarnv1.FinishLoadResponse, error) {
	table, err := s.table(ctx, r.GetTable())
	if err != nil {
		return nil, err
	}
	superseded, err := table.Loads.FinishLoad(r.GetReceipt())
	return &tarnv1.FinishLoadResponse{Superseded: superseded}, err
}

func (s service) DeleteWhere(ctx context.Context, r *tarnv1.DeleteWhereRequest) (*tarnv1.DeleteWhereResponse, error) {
	table, err := s.table(ctx, r.GetTable())
	if err != nil {
		return nil, err
	}
	var result api.LoadResult
	err = s.writes.Run(func(ticket *admission.Ticket) (err error) {
		if err = ticket.Take(ctx, s.loadBytes()); err == nil {
			result, err = table.DeleteWhere(ctx, r.GetWhere(), api.LoadOptions{NoTier: !r.GetTier(), DryRun: r.GetDryRun()})
		}
		return err
	})
	if !r.GetDryRun() {
		s.metrics.observeWrite(table.Definition().Name().String(), result.WriteResult)
	}
	message, unsendable := wire.LoadReply(api.LoadReply{LoadResult: result})
	return &tarnv1.DeleteWhereResponse{Result: message}, cmp.Or(err, unsendable)
}
