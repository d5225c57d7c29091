package write

import (
	"context"
	"errors"
	"io"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/util"
	"github.com/zeebo/xxh3"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/row"
)

// validate spools the input, and adds it to the transaction's digest.
func (l *load) validate(ctx context.Context, input array.RecordReader) (err error) {
	digest := newFingerprint(l.encoder, l.tx.needsLastingDigest())
	var repeats *repeatCounter
	// A stream is expected to repeat its keys, so they are not counted.
	if l.alone && l.encoder.mode != mixed {
		repeats = newRepeatCounter(l.table.Shared.TempDir)
		defer func() { err = errors.Join(err, repeats.Close()) }()
	}
	err = pipe(ctx, func() (row.Batch, error) { return l.read(input) }, func(batch row.Batch) error {
		digest.add(batch)
		if l.tx.earlier != nil {
			batch.Release()
			return nil
		}
		return l.keep(ctx, batch, repeats)
	})
	// The rows that a filter matches are not what was asked for.
	if l.Where == "" {
		_, _ = l.tx.digest.WriteString(digest.String())
	}
	if err == nil && repeats != nil {
		l.repeatedKeys, err = repeats.Repeated()
	}
	return err
}

// keep takes over a batch, and spools the rows that are to be applied.
func (l *load) keep(ctx context.Context, batch row.Batch, repeats *repeatCounter) (err error) {
	if l.encoder.mode == mixed {
		batch, err = l.filter(ctx, batch)
	} else {
		l.due += int64(len(batch.Rows))
	}
	if err != nil || len(batch.Rows) == 0 {
		return err
	}
	if repeats != nil {
		var key []byte
		hashes := make([]uint64, len(batch.Rows))
		for i, r := range batch.Rows {
			key = l.encoder.Codec.AppendKey(key[:0], r)
			hashes[i] = xxh3.Hash(key)
		}
		err = repeats.Add(hashes)
	}
	return errors.Join(err, l.spool.Add(batch))
}

// read returns the input's next rows.
func (l *load) read(input array.RecordReader) (row.Batch, error) {
	for l.unread > 0 || input.Next() {
		// A large batch is taken in slices, so that its copies stay small.
		whole := input.RecordBatch()
		if l.unread == 0 {
			l.unread = whole.NumRows()
			l.slice = whole.NumRows()/(util.TotalRecordSize(whole)/int64(l.table.Shared.Limits.LoadBatchBytes)+1) + 1
		}
		first, n := whole.NumRows()-l.unread, min(l.unread, l.slice)
		part := whole.NewSlice(first, first+n)
		batch, err := l.encoder.encode(l.rows, part)
		part.Release()
		if bad, isRow := errors.AsType[*conform.RowError](err); isRow && l.Refused != nil {
			l.Refused(int64(bad.Row), errs.Invalidf("column %q: %w", bad.Column, bad.Err))
		}
		l.rows += n
		l.unread -= n
		if err != nil || n > 0 {
			return batch, err
		}
	}
	if err := input.Err(); err == io.EOF { // As in pipe.
		return row.Batch{}, io.ErrUnexpectedEOF
	} else if err != nil {
		return row.Batch{}, err
	}
	return row.Batch{}, io.EOF
}
