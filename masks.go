package tarn

import (
	"context"
	"maps"
	"slices"

	"github.com/tarn-db/tarn/unionread"
)

// Masks is what the changelog range [StartOffset, EndOffset) of one bucket has
// retracted: the reply of the RPC GetLakeDvSnapshot, decoded.
type Masks struct {
	LakeDV []FileMask `json:"lake_dv"`
	// LogDV lists the retracted RowIds that the range itself made.
	LogDV       []uint64 `json:"log_dv"`
	StartOffset uint64   `json:"start_offset"`
	EndOffset   uint64   `json:"end_offset"`
}

// FileMask lists the positions of a data file's retracted rows.
type FileMask struct {
	File      string   `json:"file"`
	Positions []uint32 `json:"positions"`
}

// Masks returns what a union read of these files of the readable snapshot would
// leave out. It has no LakeDV for any other file.
func (t *Table) Masks(ctx context.Context, bucket int, files []string) (Masks, error) {
	readable, release, err := t.table.Lease(ctx, unionread.Past{})
	if err != nil {
		return Masks{}, err
	}
	defer release()
	decoded, err := t.table.GetLakeDvSnapshot(ctx, readable, bucket, files)
	if err != nil {
		return Masks{}, err
	}
	masks := Masks{
		LakeDV: []FileMask{}, LogDV: append([]uint64{}, decoded.Log.RowIDs()...),
		StartOffset: uint64(decoded.Start), EndOffset: uint64(decoded.End),
	}
	for _, file := range slices.Sorted(maps.Keys(decoded.Lake)) {
		masks.LakeDV = append(masks.LakeDV, FileMask{file, decoded.Lake[file].ToArray()})
	}
	return masks, nil
}
