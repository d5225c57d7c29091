package engine

import (
	"context"
	"errors"
	"sync"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/merge"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/kv"
)

// writeRows is one tablet's share of a write. Fields that tablet.Write also has are described there.
type writeRows struct {
	// Rows may be in any of the table's schemas.
	Rows     [][]byte
	Deletes  []bool
	Expected []ids.RowID
	api.Identity
	Position []byte
	// Follows counts only if Strict is set.
	Follows                                               uint64
	Strict, Partial, Overwrite, Divisible, IgnoresBacklog bool
	// Forced, unless it is Keep, is done to every row, past the merge engine.
	Forced merge.Action
}

func (q writeRows) onceOnly() bool { return q.Writer == "" }

// under returns the write in a version's newest schema.
func (q writeRows) under(v *catalog.Version) tablet.Write {
	options := v.Options
	w := tablet.Write{
		Codec: v.Codec, Rows: q.Rows, Deletes: q.Deletes, Expected: q.Expected, Writer: q.Writer, Sequence: q.Sequence,
		Position: q.Position, Divisible: q.Divisible, TombstoneRetention: options.TombstoneRetention,
	}
	if q.Strict {
		w.Follows = new(q.Follows)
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

func (q writeRows) answer(ctx context.Context, at site) (counts api.WriteResult, err error) {
	if err := at.checkLake(ctx); err != nil {
		return counts, err
	}
	if !q.IgnoresBacklog {
		untiered, err := at.target.BytesFrom(at.rounds.Leases.Readable().Bases[at.bucket].Tiered)
		if err == nil {
			err = at.checkBacklog(ctx, at.bucket, untiered)
		}
		if err != nil {
			return counts, err
		}
	}
	err = at.steadily(func(v *catalog.Version) (err error) {
		w := q.under(v)
		w.Check = func() error { return at.checkAwaited(epochOf(ctx)) }
		if q.Forced == merge.Keep {
			w.Renew = sync.OnceValue(func() bool { return at.mayHaveUnadopted(ctx) })
		}
		counts, err = at.target.Write(ctx, w)
		return err
	})
	return counts, err
}

// errBacklog marks a write that was refused whole, and that a round would make room for.
var errBacklog = errs.Newf(errs.ErrRetry, "too much is untiered")

func (t *Table) checkBacklog(ctx context.Context, bucket int, untiered int64) error {
	v := t.version.Load()
	if untiered < v.Options.MaxUntieredBytes {
		return nil
	}
	reason := t.rounds.Adopter.Blocked(ctx, t.term())
	if reason == nil && v.Paused {
		reason = errors.New("tiering is paused. Resume it, then write again")
	} else if reason == nil {
		reason = errors.New("no round has taken them yet. Tier the table, then write again")
	}
	return errs.Newf(errBacklog, "bucket %d has %d bytes of changes outside the lake, past changelog.max-untiered: %s",
		bucket, untiered, reason.Error())
}

// lastWrite finds a writer's last batch, which is zeros if it has none.
type lastWrite struct{ Writer string }

type writerProgress struct {
	kv.LastWrite
	// Visible is the tablet's end.
	Visible ids.Offset
}

func (q lastWrite) answer(ctx context.Context, at site) (found writerProgress, err error) {
	if err = at.confirm(ctx); err == nil {
		found.LastWrite, err = at.target.LastWrite(q.Writer)
	}
	found.Visible = at.target.Visible()
	return found, err
}

func (b bucket) lastWrite(ctx context.Context, writer string) (writerProgress, error) {
	return ask(ctx, b.table, b.number, lastWrite{writer})
}
