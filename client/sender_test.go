package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/testing/servertest"
	"github.com/tarn-db/tarn/server"
)

func pairs(r *servertest.Rig, from, to, v int64) array.RecordReader {
	input, err := array.NewRecordReader(servertest.PairSchema, []arrow.RecordBatch{servertest.PairBatch(from, to, v)})
	r.OK(err)
	return input
}

func TestR19ATransactionIsAppliedOnceWhereverItsConnectionBreaks(t *testing.T) {
	t.Parallel()
	r := servertest.Start(t, server.Config{})
	db, first, spec := r.Connect(), r.Create(servertest.Summing(2)), servertest.Summing(3)
	spec.Schema, spec.Key = servertest.PairSchema, []string{"id"}
	second, err := db.CreateTable(r.Ctx, "u", spec)
	r.OK(err)
	for n := int64(1); n <= 40; n++ {
		var options tarn.TransactionOptions
		if n%2 == 0 {
			options.ID = fmt.Sprint("tx-", n)
		}
		tx := db.Begin(options)
		tx.Upsert(first, servertest.PairBatch(0, 5, 1))
		tx.Upsert(second, servertest.PairBatch(0, 5, -1))
		tx.SetPosition(tarn.Position{Source: "s", Value: []byte{byte(n)}})
		if n <= 10 {
			r.Relay.ToServer.Store(120 * n)
		} else {
			r.Relay.ToClient.Store(6 * (n - 10))
		}
		result, err := tx.Commit(r.Ctx)
		if r.OK(err); !result.Committed || result.Rows() != 10 || len(result.Tables) != 2 {
			t.Fatalf("transaction %d gave %+v", n, result)
		}
		r.Relay.ToServer.Store(0)
		r.Relay.ToClient.Store(0)
		r.WantRows(first, servertest.PairMap(0, 5, n))
		r.WantRows(second, servertest.PairMap(0, 5, -n))
	}
}

// With no retries, the client's only question is the one that it asks as it gives up.
func TestR19AnIDThatCommittedOtherInputIsNeverTakenForSuccess(t *testing.T) {
	t.Parallel()
	r := servertest.Start(t, server.Config{})
	table := r.Create(servertest.Summing(2))
	r.Done(table.Load(r.Ctx, pairs(r, 0, 5, 1), tarn.LoadOptions{ID: "x"}))
	for _, sender := range []*tarn.Table{table, r.Open(tarn.WithRetryFor(0))} {
		for bytes := int64(1); bytes < 100; bytes += 14 {
			r.Await("a connection", func() bool {
				_, err := sender.Get(r.Ctx, 0)
				return err == nil
			})
			r.Relay.ToClient.Store(bytes)
			_, err := sender.Load(r.Ctx, pairs(r, 0, 5, 2), tarn.LoadOptions{ID: "x"})
			r.Relay.ToClient.Store(0)
			if err == nil {
				t.Fatalf("other input succeeded, with its answer cut after %d bytes", bytes)
			}
		}
	}
	r.WantRows(table, servertest.PairMap(0, 5, 1))
}

func TestR19ASettledIDCanBeUsedWithoutRetries(t *testing.T) {
	t.Parallel()
	r := servertest.Start(t, server.Config{})
	r.Create(servertest.Summing(2))
	r.Done(r.Connect().Settle(r.Ctx, "", "x"))
	table := r.Open(tarn.WithRetryFor(0))
	r.Done(table.Load(r.Ctx, pairs(r, 0, 5, 1), tarn.LoadOptions{ID: "x"}))
	r.WantRows(table, servertest.PairMap(0, 5, 1))
}

// stagedRows are enough for a load to report its progress before it commits.
const stagedRows = 100_000

func stagingRig(t *testing.T) (*servertest.Rig, *tarn.Table) {
	r := servertest.Start(t, server.Config{Adjust: func(c *engine.Config) { c.Limits.LoadBatchBytes = 8 << 10 }})
	return r, r.Create(servertest.Summing(2))
}

func wantSum(r *servertest.Rig, table *tarn.Table, rows int64) {
	r.Helper()
	if count, err := table.Count(r.Ctx, tarn.Query{Where: "v = 1"}); err != nil || count != rows {
		r.Fatalf("%d rows have been added to once, want %d: %v", count, rows, err)
	}
}

func TestR19ACancelledLoadSaysTrulyWhetherItCommitted(t *testing.T) {
	t.Parallel()
	r, table := stagingRig(t)
	ctx, cancel := context.WithCancel(r.Ctx)
	defer cancel()
	_, err := table.Load(ctx, pairs(r, 0, stagedRows, 1), tarn.LoadOptions{Progress: func(int64, int64) { cancel() }})
	r.Restart()
	switch {
	case err == nil:
		wantSum(r, table, stagedRows)
	case strings.HasSuffix(err.Error(), "Nothing was written"):
		r.WantClass(err, context.Canceled)
		wantSum(r, table, 0)
	default:
		r.WantClass(err, tarn.ErrInDoubt) // The question timed out, on a loaded machine.
	}
}

func TestR19ALoadInDoubtGivesTheIDToRunAgainWith(t *testing.T) {
	t.Parallel()
	r, table := stagingRig(t)
	halt := tarn.LoadOptions{Progress: func(int64, int64) { r.Halt() }}
	result, err := r.Open(tarn.WithRetryFor(0)).Load(r.Ctx, pairs(r, 0, stagedRows, 1), halt)
	if err != nil && (!errors.Is(err, tarn.ErrInDoubt) || errors.Is(err, tarn.ErrRetry) || !strings.Contains(err.Error(), "--id "+result.ID)) {
		t.Fatalf("got %v, for transaction %s", err, result.ID)
	}
	r.Start()
	r.Done(table.Load(r.Ctx, pairs(r, 0, stagedRows, 1), tarn.LoadOptions{ID: result.ID}))
	wantSum(r, table, stagedRows)
}

// failingInput fails after its rows.
type failingInput struct {
	array.RecordReader
	err error
}

func (f failingInput) Err() error { return f.err }

func TestR17AnInputThatFailsWritesNothing(t *testing.T) {
	t.Parallel()
	r := servertest.Start(t, server.Config{})
	db, table := r.Connect(), r.Create(tarn.TableSpec{Buckets: 2})
	for _, cause := range []error{io.EOF, io.ErrClosedPipe} {
		_, loading := table.Load(r.Ctx, failingInput{pairs(r, 0, 5, 1), cause}, tarn.LoadOptions{})
		tx := db.Begin(tarn.TransactionOptions{})
		tx.Upsert(table, servertest.PairBatch(5, 10, 1))
		tx.Load(table, failingInput{pairs(r, 0, 5, 1), cause}, tarn.LoadOptions{})
		if _, committing := tx.Commit(r.Ctx); loading == nil || committing == nil {
			t.Errorf("an input that fails with %v gave %v and %v", cause, loading, committing)
		}
	}
	r.WantRows(table, nil)
}

func TestALookupMayHaveMoreKeysThanAMessageHolds(t *testing.T) {
	t.Parallel()
	r := servertest.Start(t, server.Config{})
	columns, err := tarn.ParseSchema("id string")
	r.OK(err)
	table, err := r.Connect().CreateTable(r.Ctx, "t", tarn.TableSpec{Schema: columns, Key: []string{"id"}, Buckets: 2})
	r.OK(err)
	const count, keyBytes = 2500, 15_000
	b := array.NewRecordBuilder(memory.DefaultAllocator, columns)
	for id := range count {
		b.Field(0).(*array.StringBuilder).Append(fmt.Sprintf("%0*d", keyBytes, id))
	}
	keys := b.NewRecordBatch()
	r.Done(table.Upsert(r.Ctx, keys.NewSlice(0, 1)))
	r.Done(table.Upsert(r.Ctx, keys.NewSlice(count-1, count)))
	rows, err := table.Lookup(r.Ctx, keys)
	if r.OK(err); rows.NumRows() != 2 || rows.Column(0).ValueStr(1) != keys.Column(0).ValueStr(count-1) {
		t.Fatalf("found %d rows, want the first and the last", rows.NumRows())
	}
}
