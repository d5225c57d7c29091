package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// rowCounts has a number of a load's rows for each bucket. That is the bucket's
// sequence number, so resuming does not depend on where batches were cut.
type rowCounts []uint64

func (c rowCounts) total() (rows int64) {
	for _, n := range c {
		rows += int64(n)
	}
	return rows
}

// begin gives the load its writer id, and finds what earlier tries applied.
//
// If others have written since, skipping those rows could leave the table
// without them. So a load that is safe to repeat then starts from its first row,
// unless it is a client's own retry.
func (l *load) begin(ctx context.Context, fingerprint string) (err error) {
	loads, id := &l.table.loads, cmp.Or(l.ID, l.table.engine.config.Env.Uint64())
	for {
		clear(l.earlier)
		var taken bool
		if l.writer, taken, err = loads.begin(ctx, fingerprint, id); err != nil {
			return err
		}
		if l.ID == 0 && !taken {
			return nil // It has just been made.
		}
		overtaken, err := l.findEarlier(ctx)
		if err != nil {
			loads.leave(l.writer, 0)
			return err
		}
		if !overtaken || l.encoder.accumulates() || !taken {
			break
		}
		if err := loads.forget(l.writer); err != nil {
			return err
		}
	}
	if l.ID != 0 {
		l.result.Receipt = fmt.Sprintf(receiptFormat, id, l.writer)
	}
	return nil
}

func (l *load) findEarlier(ctx context.Context) (overtaken bool, err error) {
	for bucket := range l.earlier {
		last, err := l.table.bucket(bucket).lastWrite(ctx, l.writer)
		if err != nil {
			return false, err
		}
		l.earlier[bucket], overtaken = last.Sequence, overtaken || last.Sequence > 0 && last.Visible > last.End
	}
	return overtaken, nil
}

// conclude forgets a load unless there is something to resume, or someone still to be told.
func (l *load) conclude(err error) error {
	switch loads := &l.table.loads; {
	case err == nil && l.ID != 0:
		loads.leave(l.writer, receiptWait)
	case err == nil && l.table.engine.config.FinishLoadsAtClose:
		loads.finishLater(l.writer)
	case err == nil || errors.Is(err, errs.ErrInvalid):
		return loads.forget(l.writer)
	default:
		loads.leave(l.writer, 0)
	}
	return nil
}
