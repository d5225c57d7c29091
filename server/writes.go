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

// expectRows fails an input that has more or fewer rows than its sender has stated, if that is not nil.
// Some clients end a stream in the usual way although their program has failed.
func expectRows(rows array.RecordReader, stated *int64) array.RecordReader {
	if stated == nil {
		return rows
	}
	return &countedRows{RecordReader: rows, stated: *stated}
}

type countedRows struct {
	array.RecordReader
	stated, seen int64
	err          error
}

func (r *countedRows) Next() bool {
	more := r.err == nil && r.RecordReader.Next()
	if more {
		r.seen += r.RecordBatch().NumRows()
	}
	if r.seen > r.stated {
		r.err = errs.Invalidf("the stream has more than the %d rows that it stated", r.stated)
	} else if !more && r.seen < r.stated {
		r.err = errs.Invalidf("the stream ended after %d of the %d rows that it stated", r.seen, r.stated)
	}
	return more && r.err == nil
}

func (r *countedRows) Err() error { return cmp.Or(r.RecordReader.Err(), r.err) }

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
		limit := int64(min(tablet.MaxBatchBytes, s.config.MemoryBytes/16))
		parts, err := gather(ctx, ticket, expectRows(rows, r.Rows), limit, writeCopies, "Use smaller batches, or a load")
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

// gather returns all of a call's rows, taking memory for some copies of them as they arrive.
func gather(ctx context.Context, ticket *admission.Ticket, rows array.RecordReader, limit, copies int64, advice string) ([]arrow.RecordBatch, error) {
	var batches []arrow.RecordBatch
	var total int64
	for rows.Next() {
		const bytesPerRow, bytesPerBatch = 16, 1 << 10
		size := util.TotalRecordSize(rows.RecordBatch()) + bytesPerRow*rows.RecordBatch().NumRows() + bytesPerBatch
		total += size
		if total > limit {
			return nil, errs.Invalidf("the batch is past this server's limit of %d MB. %s", limit>>20, advice)
		}
		if err := ticket.Grow(ctx, copies*total); err != nil {
			return nil, err
		}
		batches = append(batches, rows.RecordBatch())
	}
	return batches, rows.Err()
}

// admitLoad checks a load against its caller's role, and takes the memory that it needs whatever its rows.
func (s *Server) admitLoad(ctx context.Context, ticket *admission.Ticket, request *api.LoadRequest) error {
	request.CheckTruncate = func() error { return require(ctx, rpc.AdminRole) }
	if request.Evolve || request.Truncate {
		if err := require(ctx, rpc.AdminRole); err != nil {
			return err
		}
	}
	// These read the table's keys, however few rows they are sent.
	if request.Update || request.DeleteMissing || !request.HasRows() {
		return ticket.Grow(ctx, s.loadBytes())
	}
	return nil
}

// load applies an input that a client is streaming. It takes a load's memory
// only as the rows come, so that many small loads can run at once.
func (s *Server) load(ctx context.Context, ticket *admission.Ticket, name string, rows array.RecordReader, request api.LoadRequest) (api.LoadResult, error) {
	table, err := s.table(ctx, name)
	if err != nil {
		return api.LoadResult{}, err
	} else if err := s.admitLoad(ctx, ticket, &request); err != nil {
		return api.LoadResult{}, err
	}
	if rows != nil {
		rows = &chargedRows{RecordReader: rows, ctx: ctx, ticket: ticket, seen: new(int64), most: s.loadBytes()}
	}
	result, err := table.Load(ctx, rows, request)
	if !request.DryRun && !result.AlreadyCommitted {
		s.metrics.observeWrite(table.Definition().Name().String(), result.WriteResult)
	}
	return result, err
}

// loadWithoutRows runs a truncate, or a delete that has a filter.
func (s *Server) loadWithoutRows(ctx context.Context, name string, request api.LoadRequest) (result api.LoadResult, err error) {
	err = s.writes.Run(func(ticket *admission.Ticket) (err error) {
		result, err = s.load(ctx, ticket, name, nil, request)
		return err
	})
	return result, err
}

type chargedRows struct {
	array.RecordReader
	ctx    context.Context
	ticket *admission.Ticket
	// seen is the size of the call's rows so far, and most what any load holds beyond its current batch.
	seen          *int64
	most, largest int64
	err           error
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
	*r.seen += size
	if *r.seen <= smallBytes {
		charge = writeCopies * *r.seen
	}
	r.err = r.ticket.Grow(r.ctx, charge)
	return r.err == nil
}

func (r *chargedRows) Err() error { return cmp.Or(r.err, r.RecordReader.Err()) }

func (s service) Load(stream grpc.BidiStreamingServer[tarnv1.LoadRequest, tarnv1.LoadResponse]) error {
	ctx, committed := stream.Context(), false
	return s.writes.Run(func(ticket *admission.Ticket) (err error) {
		defer func() {
			if !committed {
				sayAborted(ticket, err, stream, &tarnv1.LoadResponse{Aborted: true})
			}
		}()
		r, rows, err := receiveRows(s.messageLimit(), ticket, stream.Recv)
		if err != nil {
			return err
		}
		send := func(response *tarnv1.LoadResponse) error {
			return ticket.Await(func() error { return stream.Send(response) })
		}
		options, err := wire.LoadRequestOf(r)
		if err != nil {
			return err
		}
		// The load may hold its tablets meanwhile. A client that has gone, or does not read, cancels it, so no send but the last needs checking.
		report := func(response *tarnv1.LoadResponse) {
			_ = ticket.AwaitBriefly(func() error { return stream.Send(response) })
		}
		options.Refused = func(row int64, reason error) {
			report(&tarnv1.LoadResponse{Refusal: &tarnv1.Refusal{Row: row, Reason: reason.Error()}})
		}
		options.Progress = func(applied, total int64) { report(&tarnv1.LoadResponse{AppliedRows: applied, TotalRows: total}) }
		options.Committed = func(result api.LoadResult) {
			committed = true
			if message, err := wire.LoadResult(result); err == nil {
				_ = send(&tarnv1.LoadResponse{AppliedRows: result.Rows(), TotalRows: result.Rows(), Committed: message})
			}
		}
		result, err := s.load(ctx, ticket, r.GetTable(), expectRows(rows, r.Rows), options)
		if err != nil {
			return err
		}
		message, err := wire.LoadResult(result)
		if err != nil {
			return err
		}
		return send(&tarnv1.LoadResponse{AppliedRows: result.Rows(), TotalRows: result.Rows(), Result: message})
	})
}

func (s service) DeleteWhere(ctx context.Context, r *tarnv1.DeleteWhereRequest) (*tarnv1.DeleteWhereResponse, error) {
	options := api.LoadOptions{ID: r.GetId(), Delete: true, NoTier: !r.GetTier(), DryRun: r.GetDryRun()}
	result, err := s.loadWithoutRows(ctx, r.GetTable(), api.LoadRequest{LoadOptions: options, Where: r.GetWhere()})
	message, unsendable := wire.LoadResult(result)
	return &tarnv1.DeleteWhereResponse{Result: message}, cmp.Or(err, unsendable)
}

func (s service) TruncateTable(ctx context.Context, r *tarnv1.TruncateTableRequest) (*tarnv1.TruncateTableResponse, error) {
	result, err := s.loadWithoutRows(ctx, r.GetTable(), api.LoadRequest{LoadOptions: api.LoadOptions{ID: r.GetId(), NoTier: true}, Truncate: true})
	return &tarnv1.TruncateTableResponse{Deleted: result.Deleted, Id: result.ID, AlreadyCommitted: result.AlreadyCommitted}, err
}
