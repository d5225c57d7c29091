package write

import (
	"bytes"
	"context"
	"slices"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// A row that changes its key takes the values that it lacks from its old key, which may be in another bucket.

// checkArrivals refuses, before anything is written, a change of key that needs a value which the table lacks.
// If the input itself writes one of the two keys first, the dry run has checked that row instead.
func (l *load) checkArrivals(ctx context.Context) error {
	if !l.rekeys || l.truncates {
		return nil
	}
	var key, origin []byte
	each := func(visit func(r []byte, t tag) error) error {
		return l.spool.Each(l.table.Shared.Limits.LoadBatchBytes, func(rows [][]byte) error {
			for _, tagged := range rows {
				r, t := untag(tagged)
				key = l.encoder.Codec.AppendKey(key[:0], r)
				if err := visit(r, t); err != nil {
					return err
				}
			}
			return ctx.Err()
		})
	}
	// written has only the keys that take part in a change of key.
	written := map[string]bool{}
	err := each(func(_ []byte, t tag) error {
		if t.Op == change.Origin || t.Op == change.Arrive {
			written[string(key)] = false
		}
		return nil
	})
	if err != nil {
		return err
	}
	defer func() { l.origin = nil }()
	return each(func(r []byte, t tag) error {
		if t.Op == change.Origin {
			origin = slices.Clone(r)
			return nil
		} else if t.Op == change.Arrive && t.Verifies() && !written[string(key)] && !written[string(l.encoder.Codec.AppendKey(nil, origin))] {
			err := l.findOrigin(ctx, origin)
			if err == nil && l.origin == nil {
				err = l.findOrigin(ctx, r)
			}
			if err != nil {
				return err
			} else if err := l.encoder.verify(t.Mark, r, l.origin); err != nil {
				return l.refuse(t, err)
			}
		}
		if _, takesPart := written[string(key)]; takesPart && t.Op != change.Delete && !l.refused.Contains(uint64(t.number)) {
			written[string(key)] = true
		}
		return nil
	})
}

// writeInOrder stages rows. A row that changes its key is written alone, after all that comes before it and before its old key is deleted.
func (l *load) writeInOrder(ctx context.Context, rows [][]byte) error {
	for l.changesKeys {
		at := slices.IndexFunc(rows, func(r []byte) bool { return l.encoder.tagOf(r).Op >= change.Origin })
		if at < 0 {
			break
		}
		err := l.writeAll(ctx, rows[:at])
		if r, t := untag(rows[at]); err == nil && t.Op == change.Origin {
			err = l.findOrigin(ctx, r)
		} else if err == nil {
			err = l.arrive(ctx, r, t)
		}
		if err != nil {
			return err
		}
		rows = rows[at+1:]
	}
	return l.writeAll(ctx, rows)
}

func (l *load) findOrigin(ctx context.Context, key []byte) error {
	bucket := l.encoder.BucketOf(key)
	found, err := l.find(ctx, bucket, [][]byte{key}, false)
	if err != nil {
		return err
	}
	defer found.Release()
	l.origin = slices.Clone(found.Rows[0])
	if l.origin == nil && !l.truncates {
		return l.findJustDeleted(ctx, l.table.Anyone().At(bucket), key)
	}
	return nil
}

// findJustDeleted is for a change of key whose delete came in an earlier input. That is
// then the last that its source wrote to the bucket, and the changelog has the whole row.
func (l *load) findJustDeleted(ctx context.Context, target table.Tablet, key []byte) error {
	last, err := target.LastWrite(ctx, l.markWriter(0))
	end, codec := last.Visible, l.encoder.Codec
	if l.positioned {
		end = last.End
	}
	if err != nil || end == 0 {
		return err
	}
	err = target.Changes(ctx, end-1, end, func(record tablet.Record) error {
		if image := codec.Upgrade(record.Row); record.Op == changelog.Delete && bytes.Equal(codec.AppendKey(nil, image), codec.AppendKey(nil, key)) {
			l.origin = slices.Clone(image)
		}
		return nil
	})
	return errs.Ignore(err, errs.ErrInvalid) // The record may have expired.
}

// arrive writes a row under its new key, with the values that it lacks taken from its old one.
func (l *load) arrive(ctx context.Context, r []byte, t tag) error {
	defer func() { l.origin = nil }()
	if l.refused.Contains(uint64(t.number)) {
		return nil
	}
	codec := l.encoder.Codec
	fields := codec.Split(nil, r)
	for column, plain := range fields {
		if row.IsAbsent(plain) && l.origin != nil {
			fields[column] = codec.Field(l.origin, column)
		}
	}
	filled := codec.Join(fields)
	if l.origin == nil {
		// The key may have changed in an earlier run already.
		if err := l.findOrigin(ctx, r); err != nil {
			return err
		}
	}
	if err := l.encoder.verify(t.Mark, r, l.origin); err != nil {
		return l.stopAt(&t, err)
	}
	return l.writeAll(ctx, [][]byte{t.appendTo(filled)})
}
