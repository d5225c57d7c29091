package write

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/util"
	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/tarn-db/tarn/engine/txn"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/storage/spool"
)

// load is one input on its way through validation, the spool and the tablets.
type load struct {
	api.LoadRequest
	*Writer
	tx    *transaction
	share *share
	// alone says that the transaction has no other load.
	alone   bool
	encoder *encoder
	spool   *spool.Spool
	// spoolBytes is how much of that stays in memory. small has its rows, once a small transaction has taken them.
	spoolBytes int
	small      row.Batch
	// rows counts the input's rows so far, due those that are to be applied, and applied those that attempt has staged.
	rows, due, applied int64
	attempt            *txn.Attempt
	// unread is how many rows of the input's current batch are left, and slice how many are taken at a time.
	unread, slice int64
	// skipped counts the rows that never reach a tablet.
	skipped      api.WriteResult
	repeatedKeys int64
	// refused has the numbers of the rows that are left out.
	refused roaring64.Bitmap
	// removal deletes the keys that the input lacks.
	removal *load
	changes
}

func (w *Writer) newLoad(request api.LoadRequest, spoolBytes int) *load {
	return &load{LoadRequest: request, Writer: w, spoolBytes: spoolBytes, spool: spool.New(w.table.Shared.TempDir, spoolBytes)}
}

// emptySpool drops the rows so far.
func (l *load) emptySpool() {
	_ = l.spool.Close() // Its file has no name.
	l.spool, l.due = spool.New(l.table.Shared.TempDir, l.spoolBytes), 0
}

func (l *load) close() {
	l.small.Release()
	l.emptySpool()
	if l.releaseSource != nil {
		l.releaseSource()
	}
	if l.removal != nil {
		l.removal.close()
	}
}

// Load applies an input of any size as one transaction. input is nil for a truncate, and for a delete that has a filter.
func (w *Writer) Load(ctx context.Context, input array.RecordReader, request api.LoadRequest) (api.LoadResult, error) {
	if request.DryRun {
		return w.dryLoad(ctx, input, request)
	}
	tx := newTransaction(ctx, w.coordinator)
	committed, err := tx.run(api.TransactionRequest{ID: request.ID, Settled: request.Settled}, func() error {
		_, err := tx.add(w, input, request, true)
		return err
	})
	result := committed.LoadResult()
	if err != nil {
		return result, err
	}
	if request.Progress != nil && tx.Apply == nil {
		request.Progress(result.Rows(), result.Rows())
	}
	if request.Committed != nil {
		request.Committed(result)
	}
	if !request.NoTier {
		err = w.maintainer.TierAfterWrite(ctx)
	}
	if errors.Is(err, errs.ErrStopped) {
		result.TieringStopped, err = err, nil
	}
	return result, errs.AfterCommit(err, result.ID)
}

// gather reads the whole input, and works out all that needs no tablet to be taken.
func (l *load) gather(ctx context.Context, input array.RecordReader) error {
	repeated := l.tx.earlier != nil
	_, _ = fmt.Fprintf(l.tx.digest, "%q%d%t%t%q%q", l.table.Definition().UUID, l.Mode(), l.Truncate, l.DeleteMissing, l.Source, l.Where)
	if !l.NoTier && !l.DryRun {
		l.maintainer.AdoptBeforeWrite(ctx, l.share.term)
	}
	switch {
	case l.Truncate:
		l.truncation, l.encoder = &change.Mark{Op: change.Truncate}, &encoder{Version: l.table.Version(), mode: api.Delete}
		return nil
	case l.Update || !l.HasRows() || input == nil:
		matches, err := l.openMatches(ctx, input)
		if matches == nil {
			return err
		}
		defer matches.Release()
		input = matches
	}
	if err := l.holdSource(ctx); err != nil {
		return err
	} else if err := l.prepare(input.Schema()); err != nil {
		return err
	} else if err := l.validate(ctx, input); err != nil || repeated {
		return err
	} else if l.DeleteMissing {
		return l.findMissing(ctx)
	}
	return l.planSourceWrites(ctx)
}

// prepare makes the encoder, and works out the columns that the table gets.
func (l *load) prepare(input *arrow.Schema) (err error) {
	s := l.share
	if l.Evolve {
		s.Base = l.table.Version()
		if s.Evolved, err = l.evolution(s.Base, input); err != nil || s.Evolved == s.Base {
			s.Evolved = nil
		}
	}
	if err != nil {
		return err
	}
	e, err := newEncoder(cmp.Or(s.Evolved, l.table.Version()), input, l.Mode())
	if err != nil {
		return err
	}
	if l.DeleteMissing && (e.mode > api.Partial || l.SkipRefused || l.Source != "") {
		return errs.Invalidf("only an upsert of a whole export, with no row skipped, can delete the keys that it lacks")
	}
	e.divisible, e.overwrites = true, e.overwrites || l.DeleteMissing
	e.tagged = e.tagged || e.canRefuse()
	if l.SkipRefused {
		e.skip = l.Refused
	}
	l.encoder = e
	return nil
}

// pipe runs produce beside consume, one batch ahead of it.
func pipe(ctx context.Context, produce func() (row.Batch, error), consume func(row.Batch) error) error {
	stages, ctx := errgroup.WithContext(ctx)
	batches := make(chan row.Batch)
	stages.Go(func() (err error) {
		defer close(batches)
		defer errs.CatchPanic(&err)
		for ctx.Err() == nil {
			batch, err := produce()
			if err == io.EOF { // An input's own error may wrap io.EOF, and is not its end.
				return nil
			} else if err != nil {
				return err
			}
			select {
			case batches <- batch:
			case <-ctx.Done():
			}
		}
		return context.Cause(ctx)
	})
	stages.Go(func() error {
		for batch := range batches {
			if err := consume(batch); err != nil {
				return err
			}
		}
		return nil
	})
	return stages.Wait()
}

// validate spools the input, and adds it to the transaction's digest.
func (l *load) validate(ctx context.Context, input array.RecordReader) (err error) {
	// An id that a person chose may come again after the columns have changed. One that was made up comes again at once.
	digest := newFingerprint(l.encoder, l.tx.Entry.ID != "" && !strings.HasPrefix(l.tx.Entry.ID, api.GeneratedIDPrefix))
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
	if l.encoder.expected < 0 {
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
