package table

import (
	"context"
	"errors"
	"time"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/merge"
	"github.com/tarn-db/tarn/tablet"
)

// Write is one tablet's share of a write. Fields that tablet.Write also has are described there.
type Write struct {
	// Rows may be in any of the table's schemas.
	Rows     [][]byte
	Deletes  []bool
	Expected []ids.RowID
	api.Identity
	Position                                      []byte
	Follows                                       *uint64
	Partial, Overwrite, Divisible, IgnoresBacklog bool
	ID                                            string
	Truncates                                     bool
	// Forced, unless it is Keep, is done to every row, past the merge engine.
	Forced merge.Action
}

// Step is one tablet's step in a transaction. Fields that tablet.Step also has are described there.
type Step struct {
	Attempt, Log uint64
	Number       int
	Writes       []Write
	Commits      time.Time
	MostUnsynced int64
	// Proposes says that the rows are in the columns that the attempt has proposed.
	Proposes       bool
	IgnoresBacklog bool
}

// Under returns the write in a version's newest schema.
func (q Write) Under(v *catalog.Version) tablet.Write {
	options := v.Options
	w := tablet.Write{
		Codec: v.Codec, Rows: q.Rows, Deletes: q.Deletes, Expected: q.Expected, Writer: q.Writer, Sequence: q.Sequence,
		Position: q.Position, Follows: q.Follows, Divisible: q.Divisible, ID: q.ID, Truncates: q.Truncates, TombstoneRetention: options.TombstoneRetention,
	}
	switch q.Forced {
	case merge.Replace:
		w.Engine = func(_ merge.Stored, change merge.Change) (merge.Decision, error) {
			return merge.Decision{Action: merge.Replace, Row: change.Row}, nil
		}
	case merge.Delete:
		w.Engine = func(merge.Stored, merge.Change) (merge.Decision, error) {
			return merge.Decision{Action: merge.Delete}, nil
		}
	default:
		w.Engine = v.Merge.New(v.Codec.Layout, merge.Options{
			Partial: q.Partial, Overwrite: q.Overwrite, IgnoreDeletes: options.Deletes == catalog.IgnoreDeletes, ListDelimiter: options.ListDelimiter,
		})
	}
	if q.Partial {
		v.Codec.UpgradePartial(w.Rows)
	} else {
		v.Codec.UpgradeAll(w.Rows)
	}
	return w
}

// CheckLake comes before a write.
func (t *Table) CheckLake(ctx context.Context) error {
	// A copy of the folder must not take writes that can never reach its lake.
	if !t.lakeChecked.Load() {
		if _, err := t.Lake.Head(ctx); errors.Is(err, errs.ErrCorrupt) {
			return err
		}
		t.lakeChecked.Store(true)
	}
	return t.SettleDefinition(ctx)
}

// SettleDefinition makes sure that the next open finds the definition in use, before anything is stored under it.
func (t *Table) SettleDefinition(ctx context.Context) error {
	t.SchemaLock.RLock()
	defer t.SchemaLock.RUnlock()
	return t.Leadership.Settle(ctx)
}

// CheckNotTruncating holds back a call that needs no leader, until the leader has finished a truncate that an earlier release began.
// A read would see only some buckets emptied, and a write would be truncated too.
func (t *Table) CheckNotTruncating() error {
	if t.Definition().Truncating {
		return errs.Newf(ErrUnreached, "the table is being truncated")
	}
	return nil
}

// ErrBacklog marks a write that was refused whole, and that a round would make room for.
var ErrBacklog = errs.Newf(errs.ErrRetry, "too much is untiered")

// CheckBacklog refuses a write to a bucket that has so many bytes outside the lake.
func (t *Table) CheckBacklog(ctx context.Context, bucket int, untiered int64) error {
	v := t.Version()
	if untiered < v.Options.MaxUntieredBytes {
		return nil
	}
	reason := t.Snapshot.Adopter.Blocked(ctx, t.Anyone())
	if reason == nil && v.Paused {
		reason = errors.New("tiering is paused. Resume it, then write again")
	} else if reason == nil {
		reason = errors.New("no round has taken them yet. Tier the table, then write again")
	}
	return errs.Newf(ErrBacklog, "bucket %d has %d bytes of changes outside the lake, past changelog.max-untiered: %s",
		bucket, untiered, reason.Error())
}
