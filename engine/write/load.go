package write

import (
	"context"
	"errors"
	"io"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/util"
	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/storage/spool"
)

// load is one input on its way through validation, the spool and the tablets.
type load struct {
	api.LoadRequest
	*Writer
	term    *table.Term
	encoder *encoder
	spool   *spool.Spool
	// rows counts the input's rows so far, and due those that are to be applied.
	rows, due int64
	// unread is how many rows of the input's current batch are left, and slice how many are taken at a time.
	unread, slice int64
	result        api.LoadReply
	writer        string
	// sent counts each bucket's rows so far, and earlier those that earlier tries applied.
	sent, earlier rowCounts
	// refused has the numbers of the rows that are skipped.
	refused roaring64.Bitmap
	// whole keeps rounds out while the rows are applied.
	whole bool
	changes
}

// Load validates a whole input of any size, and only then applies it. If it
// fails part-way, loading the same rows again resumes.
func (w *Writer) Load(ctx context.Context, input array.RecordReader, options api.LoadRequest) (_ api.LoadReply, err error) {
	if options.Update {
		return w.update(ctx, input, options)
	}
	return w.load(ctx, options, func(context.Context) (array.RecordReader, error) {
		input.Retain()
		return input, nil
	})
}

func (w *Writer) newLoad(term *table.Term, options api.LoadRequest) *load {
	return &load{LoadRequest: options, Writer: w, term: term, sent: make(rowCounts, w.table.Buckets()), earlier: make(rowCounts, w.table.Buckets()), spool: w.newSpool()}
}

func (w *Writer) newSpool() *spool.Spool {
	return spool.New(w.table.Shared.TempDir, w.table.Shared.Limits.SpoolBytes)
}

// load opens its input only once other engines' commits have been adopted.
func (w *Writer) load(ctx context.Context, options api.LoadRequest, open func(context.Context) (array.RecordReader, error)) (_ api.LoadReply, err error) {
	ctx, term, leave, err := w.table.Lead(ctx)
	if err != nil {
		return api.LoadReply{}, err
	}
	defer leave(&err)
	l := w.newLoad(term, options)
	defer func() { err = errors.Join(err, l.spool.Close()) }()
	if !l.NoTier && !l.DryRun {
		w.maintainer.AdoptBeforeWrite(ctx, term)
	}
	if l.Source != "" {
		release, err := term.Loads.HoldSource(ctx, l.Source)
		if err != nil {
			return api.LoadReply{}, err
		}
		defer release()
	}
	input, err := open(ctx)
	if err != nil {
		return api.LoadReply{}, err
	}
	defer input.Release()
	versions, err := l.prepare(input.Schema())
	if err != nil {
		return api.LoadReply{}, err
	}
	fingerprint, err := l.validate(ctx, input)
	if err != nil {
		return api.LoadReply{}, err
	}
	if l.ID != 0 && !l.DryRun {
		release, err := term.Loads.HoldTry(ctx, l.ID, l.EarlierTries)
		if err != nil {
			return api.LoadReply{}, err
		}
		defer release()
	}
	// These work out for themselves what is left to do.
	l.Fresh = l.Fresh || l.DryRun || l.DeleteMissing || l.truncation != nil || l.encoder.positioned
	switch {
	case l.Source != "" && !l.encoder.positioned:
		l.writer = sourceWriter(l.Source, fingerprint)
		if _, err = l.findEarlier(ctx); err == nil && l.earlier.total() == 0 {
			err = l.checkWidened(ctx, fingerprint)
		}
	case l.due > 0 && !l.Fresh:
		if err = l.begin(ctx, fingerprint); err == nil {
			defer func() { err = errors.Join(err, l.conclude(err)) }()
		}
	}
	if err != nil {
		return api.LoadReply{}, err
	}
	return l.run(ctx, versions)
}

// prepare makes the encoder, and returns the versions that the table must go through first.
func (l *load) prepare(input *arrow.Schema) (versions []*catalog.Version, err error) {
	current := l.table.Version()
	target := current
	if l.Evolve {
		if versions, err = l.evolution(current, input); err != nil {
			return nil, err
		} else if len(versions) > 0 {
			target = versions[len(versions)-1]
		}
	}
	e, err := newEncoder(target, input, l.Mode())
	if err != nil {
		return nil, err
	}
	if l.DeleteMissing && (e.mode > api.Partial || l.SkipRefused || l.Source != "") {
		return nil, errs.Invalidf("only an upsert of a whole export, with no row skipped, can delete the keys that it lacks")
	}
	e.stored, e.divisible, e.overwrites = current, true, e.overwrites || l.DeleteMissing
	e.tagged = e.tagged || e.canRefuse()
	if l.SkipRefused {
		e.skip = l.Refused
	}
	l.encoder, l.whole = e, e.expected >= 0
	return versions, nil
}

// run makes the checks that need the stored rows, and then the changes.
func (l *load) run(ctx context.Context, versions []*catalog.Version) (_ api.LoadReply, err error) {
	e := l.encoder
	oneBatch := len(versions) == 0 && e.Buckets == 1 && e.mode != mixed && l.spool.Bytes() <= int64(l.table.Shared.Limits.LoadBatchBytes)
	if err := l.checkArrivals(ctx); err != nil {
		return api.LoadReply{}, err
	}
	var predicted api.WriteResult
	if l.DryRun || l.verifies || e.canRefuse() && (!oneBatch || l.Refused != nil || l.SkipRefused) {
		if predicted, err = l.dryRun(ctx); err != nil {
			return api.LoadReply{}, partlyApplied(err, api.WriteResult{Replayed: l.earlier.total()}, l.due, "")
		}
	}
	removal := l.newLoad(l.term, api.LoadRequest{LoadOptions: api.LoadOptions{NoTier: l.NoTier}})
	defer func() { err = errors.Join(err, removal.spool.Close()) }()
	if l.DeleteMissing {
		if err := l.findMissing(ctx, removal); err != nil {
			return api.LoadReply{}, err
		}
	}
	if l.DryRun {
		return l.dryRunResult(ctx, predicted, removal.due)
	}
	if err := l.installAll(ctx, versions); err != nil {
		return api.LoadReply{}, err
	}
	passedOver := l.result.WriteResult
	l.result.WriteResult = api.WriteResult{}
	if err = l.truncate(ctx); err == nil {
		err = l.apply(ctx)
	}
	if err == nil && removal.due > 0 {
		err = removal.apply(ctx)
		l.result.Add(removal.result.WriteResult)
	}
	if err == nil && !l.NoTier {
		if err = l.maintainer.TierAfterWrite(ctx, l.term); errors.Is(err, errs.ErrStopped) {
			l.result.TieringStopped, err = err, nil
		}
	}
	err = partlyApplied(err, l.result.WriteResult, l.due+removal.due, l.advice())
	l.result.Add(passedOver)
	return l.result, err
}

func (l *load) advice() string {
	switch {
	case !l.Fresh || l.Source != "":
		return ". Run the same write again to finish: it applies nothing twice"
	case l.encoder.accumulates() && l.truncation == nil:
		return ", and would be applied again if the write were repeated"
	}
	return ". Run the same write again to finish"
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

// validate spools the input, and returns a fingerprint of what it asks for.
func (l *load) validate(ctx context.Context, input array.RecordReader) (_ string, err error) {
	repeats := newRepeatCounter(l.table.Shared.TempDir)
	defer func() { err = errors.Join(err, repeats.Close()) }()
	digest := newFingerprint(l.encoder, l.Source != "")
	var key []byte
	var hashes []uint64
	err = pipe(ctx, func() (row.Batch, error) { return l.read(input) }, func(batch row.Batch) (err error) {
		if l.encoder.mode == mixed {
			// A stream is expected to repeat its keys, so they are not counted.
			if batch, err = l.filter(ctx, batch); err != nil {
				return err
			}
		} else {
			hashes = hashes[:0]
			for _, r := range batch.Rows {
				key = l.encoder.Codec.AppendKey(key[:0], r)
				hashes = append(hashes, xxh3.Hash(key))
			}
			l.due += int64(len(batch.Rows))
			err = repeats.Add(hashes)
		}
		if len(batch.Rows) == 0 {
			return nil
		}
		digest.add(batch)
		return errors.Join(err, l.spool.Add(batch))
	})
	if err == nil {
		l.result.RepeatedKeys, err = repeats.Repeated()
	}
	return digest.String(), err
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
