package control

import (
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc"

	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/base/errs"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
	"github.com/tarn-db/tarn/snapshot/retention"
)

func (s *Service) Compact(ctx context.Context, r *tarnv1.CompactRequest) (*tarnv1.CompactResponse, error) {
	table, err := s.Warehouse.Table(ctx, r.GetTable())
	if err != nil {
		return nil, err
	}
	c, err := table.Compact(ctx, r.GetFull())
	return &tarnv1.CompactResponse{
		SnapshotId: int64(c.Snapshot), InputFiles: int64(c.InputFiles), InputBytes: c.InputBytes, OutputFiles: int64(c.OutputFiles), OutputBytes: c.OutputBytes,
	}, err
}

func (s *Service) Checkpoint(ctx context.Context, r *tarnv1.CheckpointRequest) (*tarnv1.CheckpointResponse, error) {
	table, err := s.Warehouse.Table(ctx, r.GetTable())
	if err != nil {
		return nil, err
	}
	c, err := table.Checkpoint(ctx)
	return &tarnv1.CheckpointResponse{Files: int64(c.Files), Bytes: c.Bytes, NewFiles: int64(c.UploadedFiles), NewBytes: c.UploadedBytes}, err
}

func (s *Service) CollectGarbage(r *tarnv1.CollectGarbageRequest, stream grpc.ServerStreamingServer[tarnv1.CollectGarbageResponse]) error {
	options := engine.GCOptions{DryRun: r.GetDryRun()}
	if age := r.GetOlderThan(); age != nil {
		if !age.IsValid() {
			return errs.Invalidf("older_than is not a valid duration")
		}
		options.OlderThan = new(age.AsDuration())
	}
	table, err := s.Warehouse.Table(stream.Context(), r.GetTable())
	if err != nil {
		return err
	}
	verdicts, err := table.GC(stream.Context(), options)
	if err != nil {
		return err
	}
	return sendVerdicts(verdicts, stream.Send)
}

// itemsPerMessage keeps a message far below the 4 MB that a stock client takes.
const itemsPerMessage = 500

func sendVerdicts(verdicts []retention.Decision, send func(*tarnv1.CollectGarbageResponse) error) error {
	byRule := map[retention.Rule][]*tarnv1.StoredItem{}
	for _, v := range verdicts {
		byRule[v.Keep] = append(byRule[v.Keep], &tarnv1.StoredItem{Kind: v.Kind, Name: v.Name, Bytes: v.Bytes})
	}
	for _, rule := range slices.SortedFunc(maps.Keys(byRule), retention.Compare) {
		for items := range slices.Chunk(byRule[rule], itemsPerMessage) {
			if err := send(&tarnv1.CollectGarbageResponse{Rule: string(rule), Meaning: reasons[rule].meaning, Items: items}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Service) GetStorage(ctx context.Context, r *tarnv1.GetStorageRequest) (*tarnv1.GetStorageResponse, error) {
	table, err := s.Warehouse.Table(ctx, r.GetTable())
	if err != nil {
		return nil, err
	}
	usage, err := table.Storage(ctx)
	response := &tarnv1.GetStorageResponse{}
	for _, u := range usage {
		words := reasons[retention.Rule(u.Reason)]
		response.Usage = append(response.Usage, &tarnv1.Usage{Reason: u.Reason, Bytes: u.Bytes, Meaning: words.meaning, FreedBy: words.freedBy})
	}
	return response, err
}

func (s *Service) FindOffset(ctx context.Context, r *tarnv1.FindOffsetRequest) (*tarnv1.FindOffsetResponse, error) {
	var moment time.Time
	if given := r.GetTime(); given != nil {
		if !given.IsValid() {
			return nil, errs.Invalidf("the time is not one of the years 1 to 9999")
		}
		moment = given.AsTime()
	}
	table, err := s.Warehouse.Table(ctx, r.GetTable())
	if err != nil {
		return nil, err
	}
	offset, err := table.OffsetAt(ctx, int(r.GetBucket()), moment)
	return &tarnv1.FindOffsetResponse{Offset: uint64(offset)}, err
}
