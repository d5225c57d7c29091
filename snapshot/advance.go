package snapshot

import (
	"context"
	"math"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
)

// Epoch returns the newest coordinator epoch that the table has seen. Each
// open takes the one after the last that published, and so does not go back.
func (c *Coordinator) Epoch() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.epoch
}

// Advance takes one tablet through Prepare or Switch at another coordinator's request.
func (c *Coordinator) Advance(ctx context.Context, step Step, bucket int, id ids.SnapshotID, epoch uint64) error {
	if epoch > math.MaxInt64 {
		return errs.Invalidf("epoch %d leaves no room for later ones", epoch)
	}
	if seen := c.Epoch(); epoch < seen {
		return errs.Newf(errs.ErrStopped, "coordinator epoch %d is over: the table has seen epoch %d", epoch, seen)
	}
	target, err := c.committed(ctx, id)
	if err != nil {
		return err
	}
	c.mu.Lock()
	c.epoch = max(c.epoch, epoch)
	c.mu.Unlock()
	switch published := c.Readable().manifest.Round; {
	case target.manifest.Round < published:
		return nil
	case step == Switch && target.manifest.Round > published:
		return errs.Newf(errs.ErrRetry, "snapshot %d has not been published, so no tablet may switch to it yet", id)
	}
	return c.Tablet(bucket).Advance(ctx, step, target)
}
