package tarn_test

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/base/stream"
	"github.com/tarn-db/tarn/internal/testing/servertest"
	"github.com/tarn-db/tarn/server"
)

// bank has two tables that sum, in a folder or on a server.
type bank struct {
	*servertest.Rig
	db   *tarn.DB
	a, b *tarn.Table
	// reopen starts the server again, or closes the folder and opens it.
	reopen func()
}

func inFolderAndServed(t *testing.T, test func(*bank)) {
	t.Parallel()
	for _, served := range []bool{false, true} {
		t.Run(fmt.Sprint("served=", served), func(t *testing.T) {
			t.Parallel()
			k := &bank{Rig: servertest.Start(t, server.Config{})}
			k.db, k.reopen = k.Connect(), k.Restart
			k.a, k.b = k.create("a"), k.create("b")
			if !served {
				k.Halt()
				k.reopen = func() {
					k.OK(k.db.Close())
					k.openFolder()
				}
				k.openFolder()
				t.Cleanup(func() { k.OK(k.db.Close()) })
			}
			test(k)
		})
	}
}

func (k *bank) openFolder() {
	var errs [3]error
	k.db, errs[0] = tarn.Open(k.Config.Dir)
	k.a, errs[1] = k.db.Table(k.Ctx, "a")
	k.b, errs[2] = k.db.Table(k.Ctx, "b")
	k.OK(errors.Join(errs[:]...))
}

func (k *bank) create(name string) *tarn.Table {
	spec := servertest.Summing(3)
	spec.Schema, spec.Key = servertest.PairSchema, []string{"id"}
	table, err := k.db.CreateTable(k.Ctx, name, spec)
	k.OK(err)
	return table
}

// transfer moves an amount from each of a's first rows to b's.
func (k *bank) transfer(id string, rows, amount int64) *tarn.Transaction {
	tx := k.db.Begin(tarn.TransactionOptions{ID: id})
	tx.Upsert(k.a, servertest.PairBatch(0, rows, -amount))
	tx.Upsert(k.b, servertest.PairBatch(0, rows, amount))
	return tx
}

func (k *bank) wantMoved(rows, amount int64) {
	k.Helper()
	k.WantRows(k.a, servertest.PairMap(0, rows, -amount))
	k.WantRows(k.b, servertest.PairMap(0, rows, amount))
}

// lines returns each row's values in some columns, apart by spaces.
func (k *bank) lines(rows array.RecordReader, columns ...string) (lines []string) {
	k.OK(stream.Each(rows, func(batch arrow.RecordBatch) error {
		for i := range int(batch.NumRows()) {
			var values []string
			for _, name := range columns {
				values = append(values, batch.Column(batch.Schema().FieldIndices(name)[0]).ValueStr(i))
			}
			lines = append(lines, strings.Join(values, " "))
		}
		return nil
	}))
	return lines
}

func TestR17ATransactionWritesAllItsTablesOrNone(t *testing.T) {
	inFolderAndServed(t, func(k *bank) {
		result, err := k.transfer("", 10, 5).Commit(k.Ctx)
		if k.OK(err); !result.Committed || result.Inserted != 20 || len(result.Tables) != 2 || result.Tables[1].Table != "b" {
			k.Fatalf("got %+v", result)
		}
		elsewhere := k.create("other.a")
		for name, spoil := range map[string]func(*tarn.Transaction){
			"an overflow":       func(tx *tarn.Transaction) { tx.Upsert(k.b, servertest.PairBatch(9, 10, math.MaxInt64)) },
			"a null key":        func(tx *tarn.Transaction) { tx.Upsert(k.b, batch("id long, v long", `[{"v": 1}]`)) },
			"a bad filter":      func(tx *tarn.Transaction) { tx.DeleteWhere(k.b, "") },
			"another namespace": func(tx *tarn.Transaction) { tx.Upsert(elsewhere, servertest.PairBatch(0, 1, 1)) },
			"a stale position": func(tx *tarn.Transaction) {
				tx.SetPosition(tarn.Position{Source: "s", Value: []byte("2"), Expected: new([]byte("1"))})
			},
		} {
			tx := k.transfer("", 10, 1)
			tx.Truncate(k.a)
			spoil(tx)
			if _, err := tx.Commit(k.Ctx); !errors.Is(err, tarn.ErrInvalid) || strings.Count(err.Error(), "Nothing was written") != 1 {
				k.Errorf("%s gave %v", name, err)
			}
			k.wantMoved(10, 5)
		}
		k.reopen()
		k.wantMoved(10, 5)
	})
}

func TestR17ATransactionsWritesApplyInOrder(t *testing.T) {
	inFolderAndServed(t, func(k *bank) {
		k.Done(k.transfer("", 4, 5).Commit(k.Ctx))
		tx := k.transfer("", 1, 1)
		tx.Truncate(k.a)
		tx.Upsert(k.a, servertest.PairBatch(1, 4, 7))
		tx.Delete(k.a, batch("id long", `[{"id": 2}]`))
		tx.DeleteWhere(k.b, "id = 1")
		tx.UpdateWhere(k.b, "id = 2", batch("v long", `[{"v": 100}]`))
		k.Done(tx.Commit(k.Ctx))
		k.reopen()
		k.WantRows(k.a, map[int64]int64{1: 7, 3: 7})
		k.WantRows(k.b, map[int64]int64{0: 6, 2: 100, 3: 5})
	})
}

func TestR17AFilterReachesRowsThatItsOwnTransactionHasWritten(t *testing.T) {
	inFolderAndServed(t, func(k *bank) {
		k.Done(k.transfer("", 4, 5).Commit(k.Ctx))
		tx := k.transfer("", 4, 1)
		tx.DeleteWhere(k.a, "id < 3")
		tx.UpdateWhere(k.b, "id >= 1", batch("v long", `[{"v": 100}]`))
		tx.UpdateWhere(k.b, "id >= 2", batch("v long", `[{"v": 200}]`))
		tx.DeleteWhere(k.b, "id = 3")
		k.Done(tx.Commit(k.Ctx))
		k.reopen()
		k.WantRows(k.a, map[int64]int64{3: -6})
		k.WantRows(k.b, map[int64]int64{0: 6, 1: 100, 2: 200})
	})
}

func TestR19AnIDOutlastsARestart(t *testing.T) {
	inFolderAndServed(t, func(k *bank) {
		if outcome, err := k.db.Settle(k.Ctx, "", "x"); err != nil || outcome.Committed {
			k.Fatalf("before it was sent: %+v, %v", outcome, err)
		}
		first, err := k.transfer("x", 10, 5).Commit(k.Ctx)
		k.OK(err)
		k.reopen()
		again, err := k.transfer("x", 10, 5).Commit(k.Ctx)
		if k.OK(err); first.AlreadyCommitted || !again.AlreadyCommitted || !again.Time.Equal(first.Time) || !slices.Equal(again.Tables, first.Tables) {
			k.Errorf("got %+v, and then %+v", first, again)
		}
		_, err = k.transfer("x", 10, 6).Commit(k.Ctx)
		k.WantClass(err, tarn.ErrInvalid)
		if outcome, err := k.db.Settle(k.Ctx, "", "x"); err != nil || !outcome.Committed || outcome.WriteResult != first.WriteResult {
			k.Errorf("after it was sent: %+v, %v", outcome, err)
		}
		k.wantMoved(10, 5)
		for _, id := range []string{"y", "", ""} {
			k.Done(k.transfer(id, 10, 5).Commit(k.Ctx))
		}
		k.wantMoved(10, 20)
	})
}

func TestR17APositionCommitsWithItsRows(t *testing.T) {
	inFolderAndServed(t, func(k *bank) {
		move := func(from, to string, amount int64) error {
			tx := k.transfer("", 3, amount)
			tx.SetPosition(tarn.Position{Source: "s", Value: []byte(to), Expected: new([]byte(from))})
			_, err := tx.Commit(k.Ctx)
			return err
		}
		wantPosition := func(want string) {
			k.Helper()
			k.reopen()
			if got, err := k.db.Position(k.Ctx, "", "s"); err != nil || string(got) != want {
				k.Fatalf("the position is %q, want %q: %v", got, want, err)
			}
		}
		k.OK(move("", "\x00\xff", 1))
		k.WantClass(move("", "b", 1), tarn.ErrInvalid)
		k.WantClass(move("\x00\xff", "b", math.MaxInt64), tarn.ErrInvalid)
		wantPosition("\x00\xff")
		k.OK(move("\x00\xff", "", 1))
		wantPosition("")
		k.wantMoved(3, 2)
	})
}

func TestChangesAndTheSystemTableAgreeOnEachCommit(t *testing.T) {
	inFolderAndServed(t, func(k *bank) {
		const long = 60_000 // Past the size that is staged in one step.
		k.Done(k.transfer("small", 10, 1).Commit(k.Ctx))
		k.Done(k.transfer("long", long, 1).Commit(k.Ctx))
		_, err := k.transfer("failed", 10, math.MaxInt64).Commit(k.Ctx)
		k.WantClass(err, tarn.ErrInvalid)

		listing, err := k.db.Scan(k.Ctx, "b$transactions", tarn.Query{})
		k.OK(err)
		want := []string{"small committed 10 0 2", "long committed 59990 10 2", "failed aborted (null) (null) 2"}
		if got := k.lines(listing, "id", "state", "inserted", "updated", "tables"); !slices.Equal(got, want) {
			k.Errorf("the transactions are %q, want %q", got, want)
		}
		listing, err = k.db.Scan(k.Ctx, "b$transactions", tarn.Query{Where: "state = 'committed'"})
		k.OK(err)
		commits := k.lines(listing, "id", "time")

		k.Put(k.a, 0, 1, 1)
		k.reopen()
		records := map[string]int{}
		for _, table := range []*tarn.Table{k.a, k.b} {
			for bucket := range 3 {
				changes, end, err := table.WithCommits().Changes(k.Ctx, bucket, 0)
				k.OK(err)
				all := k.lines(changes, "_transaction", "_commit_time")
				for _, line := range all {
					records[line]++
				}
				// A reader that starts inside a batch is told the same.
				changes, _, err = table.WithCommits().Changes(k.Ctx, bucket, end-1)
				if k.OK(err); !slices.Equal(k.lines(changes, "_transaction", "_commit_time"), all[end-1:]) {
					k.Errorf("the last record of bucket %d has another commit when it is read alone", bucket)
				}
			}
		}
		if records[commits[0]] != 20 || records[commits[1]] != 2*(long+10) || len(records) != 3 {
			k.Errorf("the records' commits are %v, want %q and one more", records, commits)
		}
		if alone := slices.Min(slices.Collect(maps.Keys(records))); !strings.HasPrefix(alone, "auto-") || records[alone] != 2 {
			k.Errorf("the write to one bucket is %q, with %d records", alone, records[alone])
		}
	})
}
