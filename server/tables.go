package server

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	grpc "google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/tarn-db/tarn/cluster"
	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/rpc"
	"github.com/tarn-db/tarn/internal/rpc/wire"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

// tableUUID returns the UUID of the table that a call means, or nothing if any table of that name will do.
func tableUUID(ctx context.Context) string {
	return rpc.First(metadata.ValueFromIncomingContext(ctx, rpc.UUIDHeader))
}

// table opens the table that a call names.
func (s *Server) table(ctx context.Context, name string) (*engine.Table, error) {
	return s.engine.TableByUUID(ctx, name, tableUUID(ctx))
}

// fill calls a method of the named table, and copies its result into a response or a field of one.
func fill[V any](ctx context.Context, s service, name string, into any, method func(*engine.Table, context.Context) (V, error)) error {
	table, err := s.table(ctx, name)
	if err != nil {
		return err
	}
	result, err := method(table, ctx)
	if err != nil {
		return err
	}
	return wire.Copy(into, result)
}

func (s service) CreateTable(ctx context.Context, r *tarnv1.CreateTableRequest) (*tarnv1.CreateTableResponse, error) {
	spec, err := wire.From[api.Description](r.GetSpec())
	if err == nil {
		_, err = s.engine.Create(ctx, r.GetTable(), spec)
	}
	return &tarnv1.CreateTableResponse{}, err
}

func (s service) ListTables(ctx context.Context, _ *tarnv1.ListTablesRequest) (*tarnv1.ListTablesResponse, error) {
	names, err := s.engine.Tables(ctx)
	return &tarnv1.ListTablesResponse{Tables: names}, err
}

// DescribeTable also says, in a cluster, where a client can go straight to a table's parts.
func (s service) DescribeTable(ctx context.Context, r *tarnv1.DescribeTableRequest) (*tarnv1.DescribeTableResponse, error) {
	d, err := s.engine.Definition(ctx, r.GetTable())
	if err != nil {
		return nil, err
	}
	response := &tarnv1.DescribeTableResponse{Table: d.Name().String(), LakeRoot: s.engine.LakeRoot()}
	if s.config.Cluster.shared() {
		table, err := s.table(ctx, r.GetTable())
		if err != nil {
			return nil, err
		}
		response.Placement, response.Nodes = placementOf(response.GetTable(), cluster.Placement(table)), nodesOf(s.node.Known())
	}
	response.Definition, err = json.Marshal(d)
	return response, cmp.Or(err, wire.Copy(&response.Spec, d.Describe()))
}

func (s service) AlterTable(ctx context.Context, r *tarnv1.AlterTableRequest) (*tarnv1.AlterTableResponse, error) {
	change, err := wire.AlterationOf(r)
	if err != nil {
		return nil, err
	}
	table, err := s.table(ctx, r.GetTable())
	if err != nil {
		return nil, err
	}
	return &tarnv1.AlterTableResponse{}, table.Alter(ctx, change)
}

func (s service) DropTable(ctx context.Context, r *tarnv1.DropTableRequest) (*tarnv1.DropTableResponse, error) {
	err := s.engine.Drop(ctx, r.GetTable())
	if name, invalid := catalog.ParseName(r.GetTable()); err == nil && invalid == nil {
		s.metrics.forget(name.String())
	}
	return &tarnv1.DropTableResponse{}, err
}

func (s service) Tier(ctx context.Context, r *tarnv1.TierRequest) (*tarnv1.TierResponse, error) {
	response := &tarnv1.TierResponse{}
	return response, fill(ctx, s, r.GetTable(), response, (*engine.Table).Tier)
}

func (s service) PauseTiering(ctx context.Context, r *tarnv1.PauseTieringRequest) (*tarnv1.PauseTieringResponse, error) {
	table, err := s.table(ctx, r.GetTable())
	if err != nil {
		return nil, err
	}
	return &tarnv1.PauseTieringResponse{}, table.Pause(ctx, r.GetPaused())
}

func (s service) GetStatus(ctx context.Context, r *tarnv1.GetStatusRequest) (*tarnv1.GetStatusResponse, error) {
	response := &tarnv1.GetStatusResponse{}
	return response, fill(ctx, s, r.GetTable(), response, (*engine.Table).Status)
}

func (s service) ListFiles(ctx context.Context, r *tarnv1.ListFilesRequest) (*tarnv1.ListFilesResponse, error) {
	response := &tarnv1.ListFilesResponse{}
	return response, fill(ctx, s, r.GetTable(), &response.Files, (*engine.Table).Files)
}

func (s service) ListSnapshots(ctx context.Context, r *tarnv1.ListSnapshotsRequest) (*tarnv1.ListSnapshotsResponse, error) {
	response := &tarnv1.ListSnapshotsResponse{}
	return response, fill(ctx, s, r.GetTable(), &response.Snapshots, (*engine.Table).Snapshots)
}

func (s service) GetStorage(ctx context.Context, r *tarnv1.GetStorageRequest) (*tarnv1.GetStorageResponse, error) {
	response := &tarnv1.GetStorageResponse{}
	return response, fill(ctx, s, r.GetTable(), &response.Usage, (*engine.Table).Storage)
}

func (s service) Checkpoint(ctx context.Context, r *tarnv1.CheckpointRequest) (*tarnv1.CheckpointResponse, error) {
	response := &tarnv1.CheckpointResponse{}
	return response, fill(ctx, s, r.GetTable(), response, (*engine.Table).Checkpoint)
}

func (s service) Compact(ctx context.Context, r *tarnv1.CompactRequest) (*tarnv1.CompactResponse, error) {
	options, err := wire.From[api.CompactOptions](r)
	if err != nil {
		return nil, err
	}
	response := &tarnv1.CompactResponse{}
	return response, fill(ctx, s, r.GetTable(), response, func(t *engine.Table, ctx context.Context) (api.CompactResult, error) { return t.Compact(ctx, options) })
}

func (s service) FindOffset(ctx context.Context, r *tarnv1.FindOffsetRequest) (*tarnv1.FindOffsetResponse, error) {
	moment, err := wire.From[time.Time](r.GetTime())
	if err != nil {
		return nil, err
	}
	response := &tarnv1.FindOffsetResponse{}
	return response, fill(ctx, s, r.GetTable(), &response.Offset, func(t *engine.Table, ctx context.Context) (ids.Offset, error) {
		return t.OffsetAt(ctx, int(r.GetBucket()), moment)
	})
}

func (s service) TraceKey(ctx context.Context, r *tarnv1.TraceKeyRequest) (*tarnv1.TraceKeyResponse, error) {
	response := &tarnv1.TraceKeyResponse{}
	return response, fill(ctx, s, r.GetTable(), response, func(t *engine.Table, ctx context.Context) (api.KeyTrace, error) {
		return t.TraceKey(ctx, keyOf(r.GetKey()))
	})
}

func keyOf(spelled []string) []any {
	key := make([]any, len(spelled))
	for i, value := range spelled {
		key[i] = value
	}
	return key
}

func (s service) CollectGarbage(r *tarnv1.CollectGarbageRequest, stream grpc.ServerStreamingServer[tarnv1.CollectGarbageResponse]) error {
	options, err := wire.From[api.GCOptions](r)
	if err != nil {
		return errs.Invalidf("older_than is not a valid duration")
	}
	table, err := s.table(stream.Context(), r.GetTable())
	if err != nil {
		return err
	}
	result, err := table.GC(stream.Context(), options)
	if err != nil {
		return err
	}
	return wire.SendGCResult(result, stream.Send)
}

func (s service) Verify(r *tarnv1.VerifyRequest, stream grpc.ServerStreamingServer[tarnv1.VerifyResponse]) error {
	findings, err := s.engine.Verify(stream.Context(), r.GetTable(), api.VerifyOptions{Progress: func(line string) {
		_ = stream.Send(&tarnv1.VerifyResponse{News: &tarnv1.VerifyResponse_Progress{Progress: line}}) // A client that has gone ends the context.
	}})
	messages, unsendable := wire.From[[]*tarnv1.Finding](findings)
	for _, finding := range messages {
		err = cmp.Or(err, stream.Send(&tarnv1.VerifyResponse{News: &tarnv1.VerifyResponse_Finding{Finding: finding}}))
	}
	return cmp.Or(err, unsendable)
}

func (s service) Recover(r *tarnv1.RecoverRequest, stream grpc.ServerStreamingServer[tarnv1.RecoverResponse]) error {
	options, err := wire.From[api.RecoverOptions](r)
	if err != nil {
		return err
	}
	// A failed send ends the stream and its context, so only the last needs checking.
	send := func(message *tarnv1.RecoverResponse) { _ = stream.Send(message) }
	options.Progress = func(line string) {
		send(&tarnv1.RecoverResponse{News: &tarnv1.RecoverResponse_Progress{Progress: line}})
	}
	result, err := s.engine.Recover(stream.Context(), r.GetTable(), options)
	wire.SendRecoverResult(result, send)
	if err != nil {
		return err
	}
	return stream.Send(&tarnv1.RecoverResponse{News: &tarnv1.RecoverResponse_Done{Done: result.Done}})
}
