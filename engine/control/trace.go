package control

import (
	"context"

	"google.golang.org/protobuf/types/known/timestamppb"

	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
	"github.com/tarn-db/tarn/rowpos"
)

func (s *Service) TraceKey(ctx context.Context, r *tarnv1.TraceKeyRequest) (*tarnv1.TraceKeyResponse, error) {
	table, err := s.Warehouse.Table(ctx, r.GetTable())
	if err != nil {
		return nil, err
	}
	var key []any
	for _, value := range r.GetKey() {
		key = append(key, value)
	}
	trace, err := table.TraceKey(ctx, key)
	response := &tarnv1.TraceKeyResponse{Bucket: uint32(trace.Bucket), SnapshotId: int64(trace.Snapshot), Tiered: uint64(trace.Tiered)}
	if trace.Live() {
		response.Row = &tarnv1.StoredRow{
			Rowid: uint64(trace.RowID), File: trace.File, InRowStore: trace.InRowStore, FirstByte: int64(trace.Ref.At), Bytes: int64(trace.Ref.Bytes),
		}
	} else if trace.Tombstone != nil {
		response.Tombstone = timestamppb.New(trace.Tombstone.Time)
	}
	for _, found := range trace.Lake {
		row := &tarnv1.LakeRow{File: found.File, Position: int64(found.Position), DeletionVector: found.Vector, InLakeDv: found.InLakeDV}
		if found.RowID != rowpos.NoRowID {
			row.Rowid = new(uint64(found.RowID))
		}
		response.LakeRows = append(response.LakeRows, row)
	}
	return response, err
}
