package write

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/zeebo/xxh3"

	"github.com/tarn-db/tarn/engine/commitlog"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/engine/txn"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
)

// transaction gathers loads, and commits them together. Each input is spooled before any tablet is taken, so a slow sender holds up nobody.
type transaction struct {
	txn.Transaction
	coordinator *txn.Coordinator
	// ctx also ends with the term of any of the tables.
	ctx    context.Context
	leaves []func(*error)
	shares map[*Writer]*share
	loads  []*load
	// digest is of all that the transaction asks for. earlier is set if its id has committed already, and then nothing is spooled.
	digest  *xxh3.Hasher
	earlier *commitlog.Entry
	// spooled is the size of the loads so far.
	spooled int64
}

type share struct {
	txn.Share
	term *table.Term
}

func newTransaction(ctx context.Context, c *txn.Coordinator) *transaction {
	return &transaction{coordinator: c, ctx: ctx, shares: map[*Writer]*share{}, digest: xxh3.New()}
}

// Transact commits the writes that next returns before io.EOF, all or none.
func Transact(ctx context.Context, c *txn.Coordinator, request api.TransactionRequest, next func(context.Context) (*Writer, api.TableWrite, error)) (api.TransactionResult, error) {
	tx := newTransaction(ctx, c)
	return tx.run(request, func() error {
		for {
			w, asked, err := next(tx.ctx)
			switch {
			case err == io.EOF:
				return nil
			case err != nil:
				return err
			case len(tx.loads) == api.MaxWrites:
				return errs.Invalidf("a transaction has at most %d writes. Give each more rows", api.MaxWrites)
			case asked.Source != "" || asked.DryRun || asked.ID != "":
				return errs.Invalidf("a write in a transaction takes no source, dry run or id of its own")
			case asked.Evolve && tx.shares[w] != nil:
				return errs.Invalidf("only a transaction's first write to table %s can add columns", w.table.Definition().Name())
			}
			asked.NoTier = true
			if _, err := tx.add(w, asked.Rows, asked.LoadRequest, false); err != nil {
				return inWrite(len(tx.loads), w, err)
			}
		}
	})
}

func inWrite(number int, w *Writer, err error) error {
	return fmt.Errorf("write %d, to table %s: %w", number, w.table.Definition().Name(), err)
}

// run commits the loads that gather adds.
func (tx *transaction) run(request api.TransactionRequest, gather func() error) (api.TransactionResult, error) {
	err := tx.name(request)
	if err == nil {
		err = gather()
	}
	if err == nil {
		err = tx.commit()
	}
	if errors.Is(err, commitlog.ErrInDoubt) {
		err = tx.settle(err)
	}
	inDoubt := errors.Is(err, commitlog.ErrInDoubt)
	switch err = tx.close(err); {
	case inDoubt:
		return api.TransactionResult{ID: tx.Entry.ID}, errs.InDoubt(err, tx.Entry.ID)
	case err != nil:
		tx.noteAbort()
		return api.TransactionResult{ID: tx.Entry.ID}, errs.Unwritten(err)
	case tx.earlier != nil:
		result := tx.earlier.Result()
		result.AlreadyCommitted = true
		return result, nil
	}
	return tx.Entry.Result(), nil
}

// name gives the transaction its id, and finds what the log has on that.
func (tx *transaction) name(request api.TransactionRequest) error {
	tx.Entry, tx.Positions = commitlog.Entry{ID: request.ID, Named: true}, request.Positions
	for _, p := range request.Positions {
		if err := p.Check(); err != nil {
			return err
		}
		_, _ = fmt.Fprintf(tx.digest, "%q%q", p.Source, p.Value)
	}
	if request.ID == "" {
		tx.Entry.ID, tx.Entry.Fresh = api.NewID(tx.coordinator.Env.Uint64), true
		return nil
	} else if err := api.CheckID(request.ID); err != nil {
		return err
	}
	err := tx.findEarlier()
	// The commit would refuse the attempt, after all its work.
	if err == nil && tx.earlier == nil && request.Settled != nil && *request.Settled < tx.Entry.Settled {
		return errs.Newf(errs.ErrRetry, "transaction %s has been settled as aborted since this attempt began", request.ID)
	} else if request.Settled != nil {
		tx.Entry.Settled = *request.Settled
	}
	return err
}

// needsLastingDigest is true of an id that a person chose, whose input may come again in other types. That of one that was made up takes less time.
func (tx *transaction) needsLastingDigest() bool {
	return tx.Entry.ID != "" && !strings.HasPrefix(tx.Entry.ID, api.GeneratedIDPrefix)
}

func (tx *transaction) findEarlier() error {
	found, err := tx.coordinator.Log.Find(tx.ctx, tx.Entry.ID)
	tx.Entry.Settled = found.Settled
	if found.Committed {
		tx.earlier = &found
	}
	return err
}

// shareOf leads a table until the transaction is closed.
func (tx *transaction) shareOf(w *Writer) (*share, error) {
	if s := tx.shares[w]; s != nil {
		return s, nil
	}
	ctx, term, leave, err := w.table.Lead(tx.ctx)
	if err != nil {
		return nil, err
	}
	// The input may have columns that have committed, and that a failure has kept from being concluded.
	if err := w.table.Conclude(ctx); err != nil {
		leave(&err)
		return nil, err
	}
	s := &share{txn.Share{Table: w.table, Base: w.table.Version(), IgnoresBacklog: true}, term}
	tx.ctx, tx.leaves, tx.shares[w], tx.Shares = ctx, append(tx.leaves, leave), s, append(tx.Shares, &s.Share)
	return s, nil
}

// add spools a load. One that is alone in its transaction also counts the keys that it repeats.
func (tx *transaction) add(w *Writer, input array.RecordReader, request api.LoadRequest, alone bool) (*load, error) {
	const leastSpoolBytes = 16 << 10
	l := w.newLoad(request, max(w.table.Shared.Limits.SpoolBytes-int(tx.spooled), leastSpoolBytes))
	l.tx, l.alone, tx.loads = tx, alone, append(tx.loads, l)
	var err error
	if l.share, err = tx.shareOf(w); err != nil {
		return nil, err
	}
	err = l.gather(tx.ctx, input)
	l.share.Skipped.Add(l.skipped)
	l.share.IgnoresBacklog = l.share.IgnoresBacklog && l.Truncate
	tx.Entry.RepeatedKeys += l.repeatedKeys
	tx.spooled += l.spool.Bytes()
	return l, err
}

func (tx *transaction) commit() error {
	tx.Entry.Digest = fmt.Sprintf("%x", tx.digest.Sum128().Bytes())
	if tx.earlier == nil {
		err := tx.try()
		if !errors.Is(err, commitlog.ErrCommitted) {
			return err
		} else if failed := tx.findEarlier(); tx.earlier == nil {
			return cmp.Or(failed, err)
		}
	}
	return tx.checkEarlier()
}

func (tx *transaction) checkEarlier() error {
	if tx.earlier.Digest == tx.Entry.Digest {
		return nil
	}
	return tx.otherInput()
}

func (tx *transaction) otherInput() error {
	return errs.Invalidf("transaction %s was committed at %s, %s", tx.Entry.ID, tx.earlier.Time.Format(time.RFC3339), api.OtherInput)
}

func (tx *transaction) try() error {
	if err := tx.plan(); err != nil {
		return err
	}
	err := tx.coordinator.Run(tx.ctx, &tx.Transaction)
	if errors.Is(err, table.ErrBacklog) && len(tx.loads) == 1 && !tx.loads[0].NoTier {
		if l := tx.loads[0]; l.makeRoom(tx.ctx) == nil {
			err = tx.coordinator.Run(tx.ctx, &tx.Transaction)
		}
	}
	if errors.Is(err, errs.ErrInvalid) {
		for i, l := range tx.loads {
			if named := l.findRefused(tx.ctx); named != nil && l.alone {
				return named
			} else if named != nil {
				return inWrite(i+1, l.Writer, named)
			}
		}
	}
	return err
}

// plan hands a small transaction's writes to its shares, and has any other stage its own.
func (tx *transaction) plan() error {
	if slices.ContainsFunc(tx.loads, func(l *load) bool { return !l.isSmall(tx.spooled) || l.needsSteps() }) {
		tx.Apply = func(ctx context.Context, a *txn.Attempt) (err error) {
			for i := 0; i < len(tx.loads) && err == nil; i++ {
				err = tx.loads[i].apply(ctx, a)
			}
			return err
		}
		return nil
	}
	for _, l := range tx.loads {
		writes, err := l.writes()
		if err != nil {
			return err
		}
		l.share.Writes = append(l.share.Writes, writes...)
	}
	return nil
}

// settle asks the log about a commit whose own answer left it in doubt.
func (tx *transaction) settle(doubt error) error {
	found, err := tx.coordinator.Log.Settle(context.WithoutCancel(tx.ctx), tx.Entry.ID)
	switch {
	case err != nil:
		return doubt
	case !found.Committed:
		return errs.Newf(errs.ErrRetry, "%s", doubt.Error())
	case found.Digest != tx.Entry.Digest:
		tx.earlier = &found
		return tx.checkEarlier()
	}
	tx.Entry = found
	return nil
}

// close returns err, as the tables' terms class it.
func (tx *transaction) close(err error) error {
	for _, l := range tx.loads {
		l.close()
	}
	for _, leave := range slices.Backward(tx.leaves) {
		leave(&err)
	}
	return err
}

func (tx *transaction) noteAbort() {
	entry := tx.Entry
	for _, s := range tx.Shares {
		entry.Tables = append(entry.Tables, s.Result(api.WriteResult{}))
	}
	if len(entry.Tables) > 0 && tx.earlier == nil {
		tx.coordinator.Log.NoteAbort(entry)
	}
}
