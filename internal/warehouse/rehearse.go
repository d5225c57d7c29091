package warehouse

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/tarn-db/tarn/internal/merge"
	"github.com/tarn-db/tarn/internal/row"
	"github.com/tarn-db/tarn/internal/spool"
	"github.com/tarn-db/tarn/tablet"
)

// rehearsal runs upserts through the merge engine and stores nothing. It finds
// the bad input that only shows against stored rows, such as a sum that
// overflows, before any bucket has taken its share.
type rehearsal struct {
	table   *Table
	encoder *encoder
	// state has what each key met so far would hold.
	state map[string]merge.Stored
}

func (t *Table) newRehearsal(e *encoder) *rehearsal {
	return &rehearsal{table: t, encoder: e, state: map[string]merge.Stored{}}
}

func (r *rehearsal) run(ctx context.Context, rows [][]byte) error {
	r.table.steady.RLock()
	defer r.table.steady.RUnlock()
	if r.table.version.Load() != r.encoder.stored {
		return nil // The table was altered meanwhile. The write itself still refuses a bad row.
	}
	for bucket, share := range r.encoder.split(rows) {
		if len(share) == 0 {
			continue
		}
		target, err := r.table.tablet(ctx, bucket)
		if err == nil {
			err = r.runOn(target, r.encoder.write(r.encoder.version, share))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *rehearsal) runOn(target *tablet.Tablet, w tablet.Write) error {
	found, err := target.Lookup(w.Codec, w.Rows, w.TombstoneRetention)
	if errors.Is(err, tablet.ErrTooLarge) && len(w.Rows) > 1 {
		first, second := w, w
		first.Rows, second.Rows = w.Rows[:len(w.Rows)/2], w.Rows[len(w.Rows)/2:]
		if err := r.runOn(target, first); err != nil {
			return err
		}
		return r.runOn(target, second)
	} else if err != nil {
		return err
	}
	defer found.Release()
	var key []byte
	for i, incoming := range w.Rows {
		key = w.Codec.AppendKey(key[:0], incoming)
		stored, seen := r.state[string(key)]
		if !seen {
			stored = found.Stored(i)
		}
		decision, err := w.Engine(stored, merge.Change{Row: incoming})
		if err != nil {
			return err
		}
		if decision.Action == merge.Replace {
			r.state[string(key)] = merge.Stored{Row: bytes.Clone(decision.Row)}
		}
	}
	return nil
}

// rehearse deals a large input out by key, so that only one share's keys are in memory at a time.
func (l *load) rehearse(ctx context.Context) (err error) {
	limits := l.table.warehouse.config.Limits
	const mostShares = 512
	shares, unapplied := []*spool.Spool{l.spool}, l.unapplied()
	if n := min(l.spool.Bytes()/int64(limits.SpoolBytes)+1, mostShares); n > 1 {
		shares = make([]*spool.Spool, n)
		for i := range shares {
			shares[i] = spool.New(l.table.warehouse.config.TempDir, 0)
			defer func() { err = errors.Join(err, shares[i].Close()) }()
		}
		if err := l.spool.Each(limits.LoadBatchBytes, func(rows [][]byte) error { return l.deal(unapplied(rows), shares) }); err != nil {
			return err
		}
		unapplied = func(rows [][]byte) [][]byte { return rows }
	}
	for _, share := range shares {
		r := l.table.newRehearsal(l.encoder)
		if err := share.Each(limits.LoadBatchBytes, func(rows [][]byte) error { return errors.Join(ctx.Err(), r.run(ctx, unapplied(rows))) }); err != nil {
			return err
		}
	}
	return nil
}

// unapplied returns a filter, for one pass over the input, that drops the rows that earlier tries applied.
func (l *load) unapplied() func(rows [][]byte) [][]byte {
	left := slices.Clone(l.earlier)
	return func(rows [][]byte) [][]byte {
		return slices.DeleteFunc(rows, func(r []byte) bool {
			skip := &left[l.encoder.bucketOf(r)]
			applied := *skip > 0
			if applied {
				*skip--
			}
			return applied
		})
	}
}

func (l *load) deal(rows [][]byte, shares []*spool.Spool) (err error) {
	dealt := make([][][]byte, len(shares))
	var key []byte
	for _, r := range rows {
		key = l.encoder.codec.AppendKey(key[:0], r)
		share := xxh3.Hash(key) % uint64(len(shares))
		dealt[share] = append(dealt[share], r)
	}
	for i, share := range shares {
		if len(dealt[i]) > 0 {
			err = errors.Join(err, share.Add(row.Pack(dealt[i])))
		}
	}
	return err
}
