package write

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/internal/data/merge"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/tablet"
)

// dryRun runs changes through the merge engine and stores nothing. It counts
// what they would do, and finds the bad input that only shows against stored
// rows, such as a sum that overflows, before any bucket has taken its share.
type dryRun struct {
	table   table.Caller
	encoder *encoder
	// state has what each key met so far would hold.
	state map[string]merge.Stored
	// emptied says that the table is truncated first.
	emptied bool
	// refuse returns nil to go on without a row.
	refuse func(tag, error) error
	// omit leaves out a row that turns out to do nothing.
	omit   func(tag)
	counts api.WriteResult
	// arrived has the keys that take values from another key, which are not known yet.
	arrived map[string]bool
	// cut says that the table was altered meanwhile. The write itself still refuses a bad row.
	cut bool
}

func newDryRun(caller table.Caller, e *encoder) *dryRun {
	return &dryRun{
		table: caller, encoder: e,
		state: map[string]merge.Stored{}, arrived: map[string]bool{},
		refuse: func(_ tag, reason error) error { return reason }, omit: func(tag) {},
	}
}

func (r *dryRun) run(ctx context.Context, rows [][]byte) error {
	r.table.SchemaLock.RLock()
	defer r.table.SchemaLock.RUnlock()
	r.cut = r.table.Version() != r.encoder.stored
	if r.cut {
		return nil
	}
	for bucket, share := range r.encoder.Split(rows) {
		if len(share) == 0 {
			continue
		}
		if err := r.runOn(ctx, r.table.At(bucket), share); err != nil {
			return err
		}
	}
	return nil
}

func (r *dryRun) runOn(ctx context.Context, target table.Tablet, rows [][]byte) error {
	w := r.encoder.tabletWrite(rows, api.Identity{}).Under(r.encoder.Version)
	found, err := table.Find(ctx, target, w.Codec, w.Rows, true)
	if errors.Is(err, tablet.ErrTooLarge) && len(rows) > 1 {
		if err := r.runOn(ctx, target, rows[:len(rows)/2]); err != nil {
			return err
		}
		return r.runOn(ctx, target, rows[len(rows)/2:])
	} else if err != nil {
		return err
	}
	defer found.Release()
	var key []byte
	for i, incoming := range w.Rows {
		key = w.Codec.AppendKey(key[:0], incoming)
		stored, seen := r.state[string(key)]
		if !seen && !r.emptied {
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
			r.omit(t)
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
	limits := l.table.Shared.Limits
	parts, unapplied := hashPartitions{l.spool}, l.unapplied()
	if l.spool.Bytes() >= int64(limits.SpoolBytes) {
		parts = l.newHashPartitions(l.spool.Bytes())
		defer func() { err = errors.Join(err, parts.close()) }()
		if err := l.spool.Each(limits.LoadBatchBytes, func(rows [][]byte) error { return parts.partition(l.encoder, unapplied(rows), wholeRow) }); err != nil {
			return api.WriteResult{}, err
		}
		unapplied = func(rows [][]byte) [][]byte { return rows }
	}
	r := newDryRun(l.term.Caller, l.encoder)
	r.emptied, r.refuse, r.counts.Replayed = l.truncation != nil, l.refuse, l.earlier.total()
	r.omit = func(t tag) { l.refused.Add(uint64(t.number)) }
	for _, part := range parts {
		clear(r.state)
		clear(r.arrived)
		if err := part.Each(limits.LoadBatchBytes, func(rows [][]byte) error { return errors.Join(ctx.Err(), r.run(ctx, unapplied(rows))) }); err != nil {
			return api.WriteResult{}, err
		}
	}
	if r.cut && (l.DryRun || l.verifies) {
		return api.WriteResult{}, table.ErrAltered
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
	} else if l.whole {
		return reason // The caller never saw these rows, so their numbers would say nothing.
	}
	return fmt.Errorf("row %d, %w", t.number+1, reason)
}

// unapplied returns a filter, for one pass over the input, that keeps the rows that are still to be written.
func (l *load) unapplied() func(rows [][]byte) [][]byte {
	left := slices.Clone(l.earlier)
	return func(rows [][]byte) [][]byte {
		return slices.DeleteFunc(rows, func(r []byte) bool {
			if l.encoder.tagOf(r).Op == change.Origin {
				return true
			}
			skip := &left[l.encoder.BucketOf(r)]
			applied := *skip > 0
			if applied {
				*skip--
			}
			return applied || l.refused.Contains(uint64(l.encoder.tagOf(r).number))
		})
	}
}

// dryRunResult returns the result of a dry run, from its counts and the number of keys that the input lacks.
func (l *load) dryRunResult(ctx context.Context, counts api.WriteResult, missing int64) (_ api.LoadReply, err error) {
	if l.truncation != nil {
		if missing, err = l.reader.Count(ctx, api.Query{}); err != nil {
			return api.LoadReply{}, err
		}
	}
	l.result.Add(counts)
	if l.encoder.Options.Deletes == catalog.IgnoreDeletes {
		l.result.Ignored += missing
	} else {
		l.result.Deleted += missing
	}
	return l.result, nil
}

// verify checks what a row of a change stream takes for granted about the stored one, which may be nil.
func (e *encoder) verify(mark change.Mark, r, stored []byte) error {
	if mark.Check >= change.MustMatch && !e.agrees(r, stored) {
		return errs.Invalidf("key (%s) may be filler that Debezium put in \"before\", and the table has no such row with the event's other values. "+
			"Set REPLICA IDENTITY FULL on the source table. To go on without this delete, pass --on-error skip", e.describeKey(r))
	}
	for column, f := range e.Schema().Fields {
		switch has := stored != nil && e.Codec.Field(stored, column) != nil; {
		case mark.Unchanged.Has(f.Name) && !has:
			way := "Load that row from the source with 'tarn upsert', and run this again"
			if mark.Op == change.Arrive {
				way = "The event changes a key: load the row under its old key with 'tarn upsert', and run this again"
			}
			return errs.Invalidf("key (%s), column %q: the event leaves the value out as unchanged, and the table does not have it. %s. "+
				"With REPLICA IDENTITY FULL, Postgres sends every value", e.describeKey(r), f.Name, way)
		case mark.Blank.Has(f.Name) && has:
			return errs.Invalidf("key (%s), column %q: Debezium sends null for a large unchanged %s too, so this null may not be the source's. "+
				"If it is, pass --trust-nulls. If not, pass --on-error skip and load the row with 'tarn upsert'. "+
				"With REPLICA IDENTITY FULL, Postgres sends every value", e.describeKey(r), f.Name, f.Type)
		}
	}
	return nil
}

// agrees reports whether there is a stored row, and it has each value that a delete carries.
func (e *encoder) agrees(r, stored []byte) bool {
	if stored == nil {
		return false
	}
	for column, f := range e.Schema().Fields {
		if given := e.Codec.Field(r, column); given != nil && f.ID != e.Merge.Version && !bytes.Equal(given, e.Codec.Field(stored, column)) {
			return false
		}
	}
	return true
}

// withoutValues leaves a delete its key and its version.
func (e *encoder) withoutValues(r []byte) []byte {
	fields := e.Codec.Split(nil, r)
	for column, f := range e.Schema().Fields {
		if !slices.Contains(e.Key, f.ID) && f.ID != e.Merge.Version {
			fields[column] = nil
		}
	}
	return e.Codec.Join(fields)
}

func (e *encoder) describeKey(r []byte) string {
	var values []string
	for _, column := range e.Codec.KeyColumns() {
		t := e.Schema().Fields[column].Type
		value := string(text.Append(nil, t, e.Codec.Value(r, column)))
		if t.Kind == schema.String {
			value = text.Quote(value)
		}
		values = append(values, value)
	}
	return strings.Join(values, ", ")
}
