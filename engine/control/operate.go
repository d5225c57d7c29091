package control

import (
	"context"

	"google.golang.org/protobuf/types/known/timestamppb"

	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
	"github.com/tarn-db/tarn/snapshot"
)

func (s *Service) Tier(ctx context.Context, r *tarnv1.TierRequest) (*tarnv1.TierResponse, error) {
	table, err := s.Warehouse.Table(ctx, r.GetTable())
	if err != nil {
		return nil, err
	}
	round, err := table.Tier(ctx)
	return &tarnv1.TierResponse{
		SnapshotId: int64(round.Snapshot), Committed: round.Committed,
		AddedFiles: int64(round.AddedFiles), RemovedFiles: int64(round.RemovedFiles), AddedRows: round.AddedRows, MaskedRows: round.MaskedRows,
		AdoptedFiles: int64(round.AdoptedFiles),
	}, err
}

func (s *Service) PauseTiering(ctx context.Context, r *tarnv1.PauseTieringRequest) (*tarnv1.PauseTieringResponse, error) {
	table, err := s.Warehouse.Table(ctx, r.GetTable())
	if err != nil {
		return nil, err
	}
	return &tarnv1.PauseTieringResponse{}, table.Pause(ctx, r.GetPaused())
}

func (s *Service) GetStatus(ctx context.Context, r *tarnv1.GetStatusRequest) (*tarnv1.GetStatusResponse, error) {
	table, err := s.Warehouse.Table(ctx, r.GetTable())
	if err != nil {
		return nil, err
	}
	status, err := table.Status(ctx)
	response := &tarnv1.GetStatusResponse{
		Rows: status.Rows, SnapshotId: int64(status.Snapshot), LakeLocation: status.LakeLocation, MetadataLocation: status.MetadataLocation,
		Tiering: status.Tiering, TieringReason: status.Reason, RowposEntries: status.RowPosEntries, RowposSsts: int64(status.RowPosSSTs),
		Epoch: status.Epoch, Compaction: status.Compaction, CompactionReason: status.CompactionReason, GcFailure: status.GCFailure,
	}
	for bucket, t := range status.Tablets {
		// A write is acknowledged only once it is visible.
		response.Tablets = append(response.Tablets, &tarnv1.TabletStatus{
			Bucket: uint32(bucket), Acknowledged: uint64(t.Visible), Visible: uint64(t.Visible), Tiered: uint64(t.Tiered), Indexed: uint64(t.Indexed),
			UntieredBytes: t.UntieredBytes, UntieredSeconds: t.UntieredFor.Seconds(), Oldest: uint64(t.Oldest),
		})
	}
	return response, err
}

func (s *Service) ListFiles(ctx context.Context, r *tarnv1.ListFilesRequest) (*tarnv1.ListFilesResponse, error) {
	table, err := s.Warehouse.Table(ctx, r.GetTable())
	if err != nil {
		return nil, err
	}
	files, err := table.Files(ctx)
	response := &tarnv1.ListFilesResponse{}
	for _, f := range files {
		response.Files = append(response.Files, &tarnv1.DataFile{Path: f.Path, Bucket: uint32(f.Bucket), Rows: f.Rows, Deleted: f.Deletes.Rows, Bytes: f.Bytes})
	}
	return response, err
}

func (s *Service) ListSnapshots(ctx context.Context, r *tarnv1.ListSnapshotsRequest) (*tarnv1.ListSnapshotsResponse, error) {
	table, err := s.Warehouse.Table(ctx, r.GetTable())
	if err != nil {
		return nil, err
	}
	snapshots, err := table.Snapshots(ctx)
	response := &tarnv1.ListSnapshotsResponse{}
	for _, one := range snapshots {
		response.Snapshots = append(response.Snapshots, &tarnv1.Snapshot{
			SnapshotId: int64(one.ID), ParentId: int64(one.Parent), Time: timestamppb.New(one.Time), Operation: one.Operation,
			ByTarn: one.Properties[snapshot.ManifestProperty] != "", Readable: one.ID == table.Readable(), Summary: one.Properties,
		})
	}
	return response, err
}
