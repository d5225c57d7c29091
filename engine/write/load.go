package write

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/engine/txn"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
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
	case l.Where != "" && (l.Truncate || !l.Update && !l.Delete):
		return errs.Invalidf("only an update or a delete takes a filter")
	case l.Truncate:
		l.truncates, l.encoder = true, &encoder{Version: l.table.Version(), mode: api.Delete}
		return nil
	case input == nil && !l.Update && !l.Delete:
		return errs.Invalidf("the write has no input")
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

// prepare makes the encoder.
func (l *load) prepare(input *arrow.Schema) (err error) {
	var e *encoder
	if l.tx.earlier != nil {
		e, err = l.repeatEncoder(input)
	} else {
		e, err = l.evolvingEncoder(input)
	}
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

// evolvingEncoder also works out the columns that the table gets.
func (l *load) evolvingEncoder(input *arrow.Schema) (_ *encoder, err error) {
	s := l.share
	if l.Evolve {
		s.Base = l.table.Version()
		if s.Evolved, err = l.evolution(s.Base, input); err != nil {
			return nil, err
		} else if s.Evolved == s.Base {
			s.Evolved = nil
		}
	}
	return newEncoder(cmp.Or(s.Evolved, l.table.Version()), input, l.Mode())
}

// repeatEncoder is for an id that has committed. It goes by the newest columns that the input fits, so that no alter
// keeps that from being known again (R19). A digest that is not lasting holds only under the columns of its commit.
func (l *load) repeatEncoder(input *arrow.Schema) (*encoder, error) {
	d := *l.table.Definition()
	if d.Proposal != nil { // The commit may have added columns that a failure has kept from being concluded.
		d = *d.Concluded(true)
	}
	for _, earlier := range l.tx.earlier.Tables {
		if earlier.UUID == d.UUID && !l.tx.needsLastingDigest() {
			d.Schemas = d.Schemas[:min(earlier.Schema+1, len(d.Schemas))]
		}
	}
	for ; len(d.Schemas) > 0; d.Schemas = d.Schemas[:len(d.Schemas)-1] {
		v, err := l.table.NewVersion(&d)
		if err != nil {
			return nil, err
		}
		v.Options.Deletes = catalog.AllowDeletes // Whatever the table allows by now, nothing will be written.
		if e, err := newEncoder(v, input, l.Mode()); err == nil {
			return e, nil
		}
	}
	return nil, l.tx.otherInput()
}
