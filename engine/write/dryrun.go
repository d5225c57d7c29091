package write

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/internal/data/merge"
	"github.com/tarn-db/tarn/tablet"
)

// dryRun runs a load's changes through the merge engine and stores nothing. It counts what they
// would do, and finds the rows that are bad only for what their keys hold, such as a sum that overflows.
type dryRun struct {
	*load
	// state has what each key met so far would hold.
	state  map[string]merge.Stored
	counts api.WriteResult
	// arrived has the keys that take values from another key, which are not known yet.
	arrived map[string]bool
}

func (r *dryRun) run(ctx context.Context, rows [][]byte) error {
	for bucket, share := range r.encoder.Split(rows) {
		if len(share) == 0 {
			continue
		}
		if err := r.runOn(ctx, bucket, share); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (r *dryRun) runOn(ctx context.Context, bucket int, rows [][]byte) error {
	w := r.encoder.tabletWrite(rows, api.Identity{}).Under(r.encoder.Version)
	found, err := r.find(ctx, bucket, w.Rows, true)
	if errors.Is(err, tablet.ErrTooLarge) && len(rows) > 1 {
		if err := r.runOn(ctx, bucket, rows[:len(rows)/2]); err != nil {
			return err
		}
		return r.runOn(ctx, bucket, rows[len(rows)/2:])
	} else if err != nil {
		return err
	}
	defer found.Release()
	var key []byte
	for i, incoming := range w.Rows {
		key = w.Codec.AppendKey(key[:0], incoming)
		stored, seen := r.state[string(key)]
		if !seen && !r.truncates {
			stored = found.Stored(i)
		}
		decision, err := w.Engine(stored, merge.Change{Row: incoming, Delete: w.Deletes != nil && w.Deletes[i]})
		t := r.encoder.tagOf(rows[i])
		if t.Op == change.Arrive {
			r.arrived[string(key)] = true
		} else if t.Verifies() && (decision.Action == merge.Replace || t.Op == change.Delete || err != nil) {
			if r.arrived[string(key)] && stored.Row != nil {
				t.Unchanged = ""
			}
			err = cmp.Or(r.encoder.verify(t.Mark, rows[i], stored.Row), err)
		}
		if err != nil && t.Check == change.MayMatch {
			r.refused.Add(uint64(t.number)) // It turns out to do nothing.
			continue
		} else if err != nil {
			if t.Op != change.Arrive {
				if err := r.refuse(t, err); err != nil {
					return err
				}
				continue
			}
			decision = merge.Decision{Action: merge.Replace, Row: incoming} // What it lacks is not known yet.
		}
		r.note(key, stored, decision)
	}
	return nil
}

func (r *dryRun) note(key []byte, stored merge.Stored, decision merge.Decision) {
	count := &r.counts.Unchanged
	switch decision.Action {
	case merge.Replace:
		if bytes.Equal(stored.Row, decision.Row) {
			break
		}
		count = &r.counts.Updated
		if stored.Row == nil {
			count = &r.counts.Inserted
		}
		r.state[string(key)] = merge.Stored{Row: bytes.Clone(decision.Row)}
	case merge.Delete:
		if stored.Row != nil {
			count = &r.counts.Deleted
		}
		if stored.Row != nil || decision.Row != nil {
			r.state[string(key)] = merge.Stored{Tombstone: bytes.Clone(decision.Row)}
		}
	case merge.Ignore:
		count = &r.counts.Ignored
	}
	*count++
}

// dryRun returns what the spooled rows would do. It takes a large input one partition of its keys at a time.
func (l *load) dryRun(ctx context.Context) (_ api.WriteResult, err error) {
	limits, parts := l.table.Shared.Limits, hashPartitions{l.spool}
	if l.spool.Bytes() >= int64(limits.SpoolBytes) {
		parts = l.newHashPartitions(l.spool.Bytes())
		defer func() { err = errors.Join(err, parts.close()) }()
		if err := l.spool.Each(limits.LoadBatchBytes, func(rows [][]byte) error { return parts.partition(l.encoder, rows, wholeRow) }); err != nil {
			return api.WriteResult{}, err
		}
	}
	r := &dryRun{load: l}
	for _, part := range parts {
		r.state, r.arrived = map[string]merge.Stored{}, map[string]bool{}
		err := part.Each(limits.LoadBatchBytes, func(rows [][]byte) error {
			return r.run(ctx, slices.DeleteFunc(l.withoutRefused(rows), func(r []byte) bool { return l.encoder.tagOf(r).Op == change.Origin }))
		})
		if err != nil {
			return api.WriteResult{}, err
		}
	}
	return r.counts, nil
}

func (l *load) refuse(t tag, reason error) error {
	if l.Refused != nil {
		l.Refused(t.number, reason)
	}
	if l.SkipRefused {
		l.refused.Add(uint64(t.number))
		return nil
	} else if l.Where != "" {
		return reason // The caller never saw these rows, so their numbers would say nothing.
	}
	return fmt.Errorf("row %d, %w", t.number+1, reason)
}

// findRefused names the row that a tablet has refused, if this load has one. Tablets do not know the rows' numbers.
func (l *load) findRefused(ctx context.Context) error {
	if !l.encoder.canRefuse() || l.needsDryRun() {
		return nil
	}
	if _, err := l.dryRun(ctx); errors.Is(err, errs.ErrInvalid) {
		return err
	}
	return nil
}

// dryLoad counts what a load would change.
func (w *Writer) dryLoad(ctx context.Context, input array.RecordReader, request api.LoadRequest) (result api.LoadResult, err error) {
	tx := newTransaction(ctx, w.coordinator)
	defer func() { err = tx.close(err) }()
	l, err := tx.add(w, input, request, true)
	if err == nil {
		err = l.checkArrivals(tx.ctx)
	}
	if err == nil {
		result.WriteResult, err = l.dryRun(tx.ctx)
	}
	var missing int64
	if err == nil && l.truncates {
		missing, err = l.reader.Count(tx.ctx, api.Query{})
	}
	if err != nil {
		return api.LoadResult{}, err
	} else if l.removal != nil {
		missing = l.removal.due
	}
	result.Add(l.skipped)
	result.RepeatedKeys = l.repeatedKeys
	if l.encoder.Options.Deletes == catalog.IgnoreDeletes && !l.Truncate {
		result.Ignored += missing
	} else {
		result.Deleted += missing
	}
	return result, nil
}
