package tarn

import (
	"context"
	"time"

	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/data/text"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

// KeyTrace says where one key's rows lie, at about one moment.
type KeyTrace struct {
	Bucket int `json:"bucket"`
	// SnapshotID is the readable snapshot, or 0, and Tiered the bucket's offset in it. A RowId below that has been tiered.
	SnapshotID int64  `json:"snapshot_id,string"`
	Tiered     uint64 `json:"tiered"`
	// Row is nil if the key has no row.
	Row *StoredRow `json:"row"`
	// Tombstone is when the key was deleted, if a tombstone remembers that.
	Tombstone time.Time `json:"tombstone,omitzero"`
	// LakeRows lists every row of the snapshot's files that has the key, masked or not.
	LakeRows []LakeRow `json:"lake_rows"`
}

// StoredRow is where lookups read a row.
type StoredRow struct {
	RowID uint64 `json:"rowid"`
	// File is one of the changelog, or of the row store, which holds the rows that are older than that.
	File       string `json:"file"`
	InRowStore bool   `json:"in_row_store"`
	FirstByte  int64  `json:"first_byte"`
	Bytes      int64  `json:"bytes"`
}

// LakeRow is one row of a data file, and what masks it.
type LakeRow struct {
	File     string `json:"file"`
	Position int64  `json:"position"`
	// RowID is nil for a row that was already deleted when Tarn adopted the file.
	RowID *uint64 `json:"rowid"`
	// DeletionVector is the file whose committed vector masks the row, if one does.
	DeletionVector string `json:"deletion_vector,omitempty"`
	// InLakeDV says that the untiered changelog masks it.
	InLakeDV bool `json:"in_lake_dv"`
}

// TraceKey finds a key, given as to [Table.Get]. It reads the key columns of the data files that may have it.
func (t *Table) TraceKey(ctx context.Context, key ...any) (KeyTrace, error) {
	// The service refuses the wrong number of values.
	request, fields := &tarnv1.TraceKeyRequest{Table: t.name, Key: make([]string, len(key))}, t.table.Definition().KeyFields()
	for i, given := range key[:min(len(key), len(fields))] {
		value, err := engine.KeyValue(fields[i], given)
		if err != nil {
			return KeyTrace{}, err
		}
		request.Key[i] = string(text.Append(nil, fields[i].Type, value))
	}
	r, err := t.control.TraceKey(ctx, request)
	trace := KeyTrace{Bucket: int(r.GetBucket()), SnapshotID: r.GetSnapshotId(), Tiered: r.GetTiered(), LakeRows: []LakeRow{}}
	if row := r.GetRow(); row != nil {
		trace.Row = &StoredRow{RowID: row.GetRowid(), File: row.GetFile(), InRowStore: row.GetInRowStore(), FirstByte: row.GetFirstByte(), Bytes: row.GetBytes()}
	}
	if r.GetTombstone() != nil {
		trace.Tombstone = r.GetTombstone().AsTime()
	}
	for _, row := range r.GetLakeRows() {
		trace.LakeRows = append(trace.LakeRows, LakeRow{
			File: row.GetFile(), Position: row.GetPosition(), RowID: row.Rowid, DeletionVector: row.GetDeletionVector(), InLakeDV: row.GetInLakeDv(),
		})
	}
	return trace, err
}
