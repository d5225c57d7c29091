package server

import (
	"cmp"
	"context"
	"encoding/json"

	"github.com/apache/arrow-go/v18/arrow"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tarn-db/tarn/dv"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/rpc/arrowwire"
	"github.com/tarn-db/tarn/internal/rpc/wire"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
	"github.com/tarn-db/tarn/server/admission"
	"github.com/tarn-db/tarn/snapshot"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/unionread"
)

func (s service) GetLakeDvSnapshot(r *tarnv1.GetLakeDvSnapshotRequest, stream grpc.ServerStreamingServer[tarnv1.GetLakeDvSnapshotResponse]) error {
	ctx := stream.Context()
	table, err := s.table(ctx, r.GetTable())
	if err != nil {
		return err
	}
	end := tablet.Now
	if r.EndOffset != nil {
		end = ids.Offset(r.GetEndOffset())
	}
	masks, err := table.GetLakeDvSnapshot(ctx, ids.SnapshotID(r.GetSnapshotId()), int(r.GetBucket()), r.GetFiles(), end)
	if err != nil {
		return err
	}
	return masks.Send(stream.Send)
}

func (s service) AcquireLease(ctx context.Context, r *tarnv1.AcquireLeaseRequest) (*tarnv1.AcquireLeaseResponse, error) {
	table, err := s.table(ctx, r.GetTable())
	if err != nil {
		return nil, err
	}
	wanted, err := wire.From[unionread.Wanted](r)
	if err != nil {
		return nil, err
	}
	id, point, err := s.leases.acquire(ctx, table, wanted)
	if err != nil {
		return nil, err
	}
	response := &tarnv1.AcquireLeaseResponse{LeaseId: id, Term: durationpb.New(s.config.LeaseTerm)}
	response.Definition, err = json.Marshal(table.Definition())
	return response, cmp.Or(err, wire.Copy(response, point))
}

func (s service) RenewLease(ctx context.Context, r *tarnv1.RenewLeaseRequest) (*tarnv1.RenewLeaseResponse, error) {
	table, err := s.table(ctx, r.GetTable())
	if err != nil {
		return nil, err
	}
	return &tarnv1.RenewLeaseResponse{}, s.leases.renew(ctx, table, r.GetLeaseId())
}

func (s service) ReleaseLease(_ context.Context, r *tarnv1.ReleaseLeaseRequest) (*tarnv1.ReleaseLeaseResponse, error) {
	s.leases.release(r.GetLeaseId())
	return &tarnv1.ReleaseLeaseResponse{}, nil
}

func (s service) ReadTail(r *tarnv1.ReadTailRequest, stream grpc.ServerStreamingServer[tarnv1.ReadTailResponse]) error {
	ctx := stream.Context()
	table, err := s.table(ctx, r.GetTable())
	if err != nil {
		return err
	}
	tail := unionread.Tail{Bucket: int(r.GetBucket()), From: ids.Offset(r.GetFromOffset()), To: ids.Offset(r.GetToOffset())}
	if tail.Masked, err = dv.ParseLogDV(r.GetLogDv()); err != nil {
		return errs.Invalidf("log_dv: %s", err.Error())
	}
	return s.read(ctx, pieceBytes, func(ticket *admission.Ticket) error {
		return table.ReadTail(ctx, tail, int(r.GetSchemaId()), r.GetFieldIds(), func(batch arrow.RecordBatch, rowIDs []ids.RowID) error {
			withIDs := unionread.AppendRowIDs(batch, rowIDs)
			defer withIDs.Release()
			return arrowwire.Encode(withIDs, func(message []byte, _ int64) error {
				return ticket.Await(func() error { return stream.Send(&tarnv1.ReadTailResponse{ArrowIpc: message}) })
			})
		})
	})
}

type stepRequest interface {
	GetTable() string
	GetBucket() uint32
	GetSnapshotId() int64
	GetEpoch() uint64
}

func (s service) advance(ctx context.Context, step snapshot.Step, r stepRequest) error {
	table, err := s.table(ctx, r.GetTable())
	if err != nil {
		return err
	}
	return table.Advance(ctx, step, int(r.GetBucket()), ids.SnapshotID(r.GetSnapshotId()), r.GetEpoch())
}

func (s service) Prepare(ctx context.Context, r *tarnv1.PrepareRequest) (*tarnv1.PrepareResponse, error) {
	return &tarnv1.PrepareResponse{}, s.advance(ctx, snapshot.Prepare, r)
}

func (s service) Switch(ctx context.Context, r *tarnv1.SwitchRequest) (*tarnv1.SwitchResponse, error) {
	return &tarnv1.SwitchResponse{}, s.advance(ctx, snapshot.Switch, r)
}
