package client

import (
	"context"
	"time"

	grpc "google.golang.org/grpc"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/rpc"
	"github.com/tarn-db/tarn/internal/rpc/wire"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

// This file has the calls of the table service. Package tarn documents each, under much the same name.

// valueOf converts the reply of a call that has succeeded.
func valueOf[V any](reply any, err error) (none V, _ error) {
	if err != nil {
		return none, err
	}
	return wire.From[V](reply)
}

// streamMethod is a method of a generated client that streams its reply.
type streamMethod[Request, Reply any] func(context.Context, Request, ...grpc.CallOption) (grpc.ServerStreamingClient[Reply], error)

// receive makes a call, and visits each message of its reply.
func receive[Request, Reply any](ctx context.Context, method streamMethod[Request, Reply], request Request, visit func(*Reply) error, options ...grpc.CallOption) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := method(ctx, request, options...)
	if err != nil {
		return err
	}
	return rpc.Each(stream.Recv, visit)
}

func (c *Client) Tables(ctx context.Context) ([]string, error) {
	reply, err := c.service.ListTables(ctx, &tarnv1.ListTablesRequest{})
	return reply.GetTables(), err
}

func (c *Client) Describe(ctx context.Context, name string) (api.Description, error) {
	reply, err := c.service.DescribeTable(ctx, &tarnv1.DescribeTableRequest{Table: name})
	description, err := valueOf[api.Description](reply.GetSpec(), err)
	description.Name = reply.GetTable()
	return description, err
}

func (c *Client) Drop(ctx context.Context, name string) error {
	_, err := c.service.DropTable(ctx, &tarnv1.DropTableRequest{Table: name})
	return err
}

func (c *Client) Verify(ctx context.Context, name string, options api.VerifyOptions) (findings []api.Finding, err error) {
	err = receive(ctx, c.service.Verify, &tarnv1.VerifyRequest{Table: name}, func(r *tarnv1.VerifyResponse) error {
		if r.GetFinding() != nil {
			finding, err := wire.From[api.Finding](r.GetFinding())
			findings = append(findings, finding)
			return err
		} else if options.Progress != nil && r.GetProgress() != "" {
			options.Progress(r.GetProgress())
		}
		return nil
	})
	return findings, err
}

func (c *Client) Recover(ctx context.Context, name string, options api.RecoverOptions) (result api.RecoverResult, err error) {
	request := &tarnv1.RecoverRequest{Table: name}
	if err := wire.Copy(request, options); err != nil {
		return result, err
	}
	err = receive(ctx, c.service.Recover, request, func(r *tarnv1.RecoverResponse) error {
		if options.Progress != nil && r.GetProgress() != "" {
			options.Progress(r.GetProgress())
		}
		wire.AddToRecoverResult(&result, r)
		return nil
	})
	return result, err
}

// TableControl makes the calls of the table service for whichever table has a name now.
type TableControl struct {
	service tarnv1.TableServiceClient
	table   string
}

// NewTableControl makes no call, and so does not say whether the table exists. It needs a connection whose errors have classes.
func NewTableControl(conn grpc.ClientConnInterface, table string) TableControl {
	return TableControl{tarnv1.NewTableServiceClient(conn), table}
}

func (c TableControl) Tier(ctx context.Context) (api.TierResult, error) {
	return valueOf[api.TierResult](c.service.Tier(ctx, &tarnv1.TierRequest{Table: c.table}))
}

func (c TableControl) Pause(ctx context.Context, paused bool) error {
	_, err := c.service.PauseTiering(ctx, &tarnv1.PauseTieringRequest{Table: c.table, Paused: paused})
	return err
}

func (c TableControl) Status(ctx context.Context) (api.Status, error) {
	return valueOf[api.Status](c.service.GetStatus(ctx, &tarnv1.GetStatusRequest{Table: c.table}))
}

func (c TableControl) Files(ctx context.Context) ([]api.File, error) {
	reply, err := c.service.ListFiles(ctx, &tarnv1.ListFilesRequest{Table: c.table})
	return valueOf[[]api.File](reply.GetFiles(), err)
}

func (c TableControl) Snapshots(ctx context.Context) ([]api.Snapshot, error) {
	reply, err := c.service.ListSnapshots(ctx, &tarnv1.ListSnapshotsRequest{Table: c.table})
	return valueOf[[]api.Snapshot](reply.GetSnapshots(), err)
}

func (c TableControl) Storage(ctx context.Context) ([]api.Usage, error) {
	reply, err := c.service.GetStorage(ctx, &tarnv1.GetStorageRequest{Table: c.table})
	return valueOf[[]api.Usage](reply.GetUsage(), err)
}

func (c TableControl) Compact(ctx context.Context, options api.CompactOptions) (api.CompactResult, error) {
	request := &tarnv1.CompactRequest{Table: c.table}
	if err := wire.Copy(request, options); err != nil {
		return api.CompactResult{}, err
	}
	return valueOf[api.CompactResult](c.service.Compact(ctx, request))
}

func (c TableControl) Checkpoint(ctx context.Context) (api.CheckpointResult, error) {
	return valueOf[api.CheckpointResult](c.service.Checkpoint(ctx, &tarnv1.CheckpointRequest{Table: c.table}))
}

func (c TableControl) GC(ctx context.Context, options api.GCOptions) (result api.GCResult, err error) {
	request := &tarnv1.CollectGarbageRequest{Table: c.table}
	if err := wire.Copy(request, options); err != nil {
		return result, err
	}
	err = receive(ctx, c.service.CollectGarbage, request, func(r *tarnv1.CollectGarbageResponse) error { return wire.AddToGCResult(&result, r) })
	return result, err
}

func (c TableControl) OffsetAt(ctx context.Context, bucket int, moment time.Time) (ids.Offset, error) {
	request := &tarnv1.FindOffsetRequest{Table: c.table, Bucket: uint32(bucket)}
	if err := wire.Copy(&request.Time, moment); err != nil {
		return 0, err
	}
	reply, err := c.service.FindOffset(ctx, request)
	return ids.Offset(reply.GetOffset()), err
}
