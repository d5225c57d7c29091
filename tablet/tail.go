package tablet

import (
	"context"
	"slices"

	"github.com/tarn-db/tarn/dv"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// LiveRows visits the unmasked +I and +U rows, in the schemas that they were
// written under, of each batch that starts in [from, to). The slices are reused.
func (t *Tablet) LiveRows(ctx context.Context, from, to ids.Offset, masked dv.LogDV, visit func(rows [][]byte, rowIDs []ids.RowID) error) error {
	var rowIDs []ids.RowID
	err := t.log.Scan(ctx, from, to, changelog.WithRows, func(b *changelog.Batch) error {
		made, live := b.Rows, b.Rows[:0]
		rowIDs = slices.Grow(rowIDs[:0], len(made))
		for i, op := range b.Ops {
			if op.Retracts() {
				continue
			}
			if id := ids.RowID(b.Base) + ids.RowID(i); !masked.Contains(id) {
				live, rowIDs = append(live, made[0]), append(rowIDs, id)
			}
			made = made[1:]
		}
		if len(live) == 0 {
			return nil
		}
		return visit(live, rowIDs)
	})
	return retryIfExpired(err)
}

// Record is one change. RowID is the row version that it makes or retracts.
type Record struct {
	Op     changelog.Op
	Offset ids.Offset
	RowID  ids.RowID
	Row    []byte
}

// Changes visits the records in [from, to). to must have been visible. A row is
// valid only during its visit.
func (t *Tablet) Changes(ctx context.Context, from, to ids.Offset, visit func(Record) error) error {
	if from >= to {
		return nil
	}
	start, err := t.log.BatchStart(from)
	if err != nil {
		return err
	}
	return t.log.Scan(ctx, start, to, changelog.WithImages, func(b *changelog.Batch) error {
		made, retracted := 0, 0
		for i, op := range b.Ops {
			r := Record{Op: op, Offset: b.Base + ids.Offset(i)}
			if op.Retracts() {
				r.RowID, r.Row = b.Retracted[retracted], b.Images[retracted]
				retracted++
			} else {
				r.RowID, r.Row = ids.RowID(r.Offset), b.Rows[made]
				made++
			}
			if r.Offset >= from && r.Offset < to {
				if err := visit(r); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// BatchHeaders visits the batches that start in [from, to), for their writers and tombstones. It reads no rows.
func (t *Tablet) BatchHeaders(ctx context.Context, from, to ids.Offset, visit func(*changelog.Batch) error) error {
	return t.log.Scan(ctx, from, to, changelog.IndexOnly, visit)
}
