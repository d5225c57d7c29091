package engine

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/tarn-db/tarn/engine/commitlog"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/engine/txn"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/testing/expect"
)

// A fault begins at some operation that changes the disk.
type fault struct {
	name string
	// hits says what the operation returns, which is so many past that one.
	hits func(op errorfs.Op, past int64, cancel func()) error
	// fatal says that the process does not go on.
	fatal bool
}

var faults = []fault{
	{name: "one failure", hits: func(_ errorfs.Op, past int64, _ func()) error {
		if past == 0 {
			return errInjected
		}
		return nil
	}},
	{name: "a full disk", hits: func(op errorfs.Op, _ int64, _ func()) error {
		if op.Kind == errorfs.OpCreate || op.Kind == errorfs.OpFileWrite || op.Kind == errorfs.OpFileWriteAt {
			return syscall.ENOSPC
		}
		return nil
	}},
	{name: "a cancel", hits: func(_ errorfs.Op, _ int64, cancel func()) error {
		cancel()
		return nil
	}},
	{name: "a power loss", hits: func(errorfs.Op, int64, func()) error { return errInjected }, fatal: true},
}

// writeUnder reports whether the write got as far as the fault.
func (l ledger) writeUnder(w way, fault fault, at int64) (hit bool, _ error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var seen atomic.Int64
	l.watch(func(op errorfs.Op) error {
		// The index is Pebble's, and no write needs it.
		if op.Kind.ReadOrWrite() != errorfs.OpIsWrite || op.Kind == errorfs.OpFileClose || strings.Contains(op.Path, "rowpos") {
			return nil
		} else if past := seen.Add(1) - at; past >= 0 {
			return fault.hits(op, past, cancel)
		}
		return nil
	})
	defer l.watch(nil)
	_, err := w.write(ctx, l, "id")
	return seen.Load() >= at, err
}

func TestR17EveryFaultLeavesAllOrNothing(t *testing.T) {
	t.Parallel()
	eachWay(t, func(t *testing.T, w way) {
		l := newLedger(t)
		l.reopen()
		start, step, aborts := l.afterPowerLoss(), int64(1), 0
		if l.isPaimon() || testing.Short() {
			step = 5
		}
		for _, fault := range faults {
			for at, hit := int64(1), true; hit; at += step {
				check(l.restartOn(start.CrashClone(vfs.CrashCloneCfg{})))
				l.rows() // It opens every tablet.
				var err error
				if hit, err = l.writeUnder(w, fault, at); fault.fatal {
					l.crash()
				}
				what, found := fmt.Sprintf("after %s at %d, and the error %v", fault.name, at, err), l.rows()
				committed := err == nil
				if err != nil && !strings.Contains(err.Error(), errs.NothingWritten) {
					expect.Equal(t, "the outcome is said to be unknown "+what, errors.Is(err, errs.ErrInDoubt) || strings.Contains(err.Error(), "may or may not"), true)
					committed = !slices.Equal(found, slices.Sorted(slices.Values(ledgerRows)))
				}
				want := w.after
				if !committed {
					want = ledgerRows
					aborts++
				}
				l.same(what, found, want...)
				if at%2 == 0 && !fault.fatal {
					l.crash()
					l.same("a crash "+what, l.rows(), want...)
				}
				expect.Equal(t, "the id is known "+what, must(w.write(ctx, l, "id")), committed)
				l.same("a second try "+what, l.rows(), w.after...)
			}
		}
		expect.Equal(t, "some tries aborted", aborts > 0, true)
		l.tier()
		l.expectLake(l.rowsOf("t")...)
	})
}

func TestR17ABadRowInALaterWriteAbortsTheEarlierOnes(t *testing.T) {
	t.Parallel()
	l := newLedger(t)
	evolves := api.TableWrite{Table: "u", Rows: readerOf(l.typed(textBatch([]string{"id", "n", "w"}, "1 1 x")))}
	evolves.Evolve = true
	_, err := l.transact(ctx, api.TransactionRequest{Positions: []api.Position{{Source: "s", Value: []byte("1")}}}, evolves,
		api.TableWrite{Table: "t", Rows: l.pairs("1 1", "2 2147483647")})
	wantError(t, err, errs.ErrInvalid, "write 2, to table", "row 2", "overflows", errs.NothingWritten)
	l.same("the rows", l.rows(), ledgerRows...)
	expect.Equal(t, "u's columns", len(must(l.engine.Describe(ctx, "u")).Columns), 2)
	expect.Equal(t, "the position", len(must(l.engine.Position(ctx, "", "s"))), 0)
}

func TestR17AFilterPassesOverOnlyTheRowsThatOthersHaveWritten(t *testing.T) {
	t.Parallel()
	l := newLedger(t)
	steps := []func() (api.TableWrite, error){
		func() (api.TableWrite, error) {
			return api.TableWrite{Table: "t", Rows: l.pairs(numbered(1, 12, "%d 1")...)}, nil
		},
		func() (api.TableWrite, error) {
			return api.TableWrite{Table: "t", LoadRequest: api.LoadRequest{LoadOptions: api.LoadOptions{Delete: true}, Where: "n = 1"}}, nil
		},
		func() (api.TableWrite, error) {
			l.upsert("5 10")
			return api.TableWrite{}, io.EOF
		},
	}
	must(l.engine.Transact(ctx, api.TransactionRequest{}, func() (api.TableWrite, error) {
		step := steps[0]
		steps = steps[1:]
		return step()
	}))
	l.expect("5 12")
}

func TestR17ALoadPastTheSizeOfACommitRecordIsWhole(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "id long, v string", api.TableSpec{Buckets: 3}, Limits{LoadBatchBytes: 600 << 10})
	rows := numbered(1, 40, "%d "+strings.Repeat("x", txn.SmallBytes/16))
	var midway *vfs.MemFS
	request := api.LoadRequest{LoadOptions: api.LoadOptions{NoTier: true, Progress: func(applied, total int64) {
		if applied == total {
			midway = f.afterKill()
		}
	}}}
	must(f.Load(ctx, inBatches(f.columns(), 5, rows), request))
	f.crash()
	f.expect(rows...)
	check(f.restartOn(midway))
	f.expect()
}

func TestR18NothingWaitsForALongLoadOrSeesIt(t *testing.T) {
	t.Parallel()
	l := newLedger(t)
	var heard atomic.Int64
	listening, stop := context.WithCancel(ctx)
	var subscriber sync.WaitGroup
	defer subscriber.Wait()
	defer stop()
	for bucket := range 3 {
		subscriber.Go(func() {
			_ = l.Subscribe(listening, bucket, 0, func(batch arrow.RecordBatch) error {
				heard.Add(batch.NumRows())
				return nil
			})
		})
	}
	finish := l.paused(api.LoadRequest{LoadOptions: api.LoadOptions{Evolve: true}}, "id n w", numbered(1, 200, "%d 1 x"))
	l.expect(ledgerRows...)
	expect.Equal(t, "columns", len(must(l.engine.Describe(ctx, "t")).Columns), 2)
	var visible uint64
	for _, tablet := range must(l.Status(ctx)).Tablets {
		visible += tablet.Visible
	}
	expect.Equal(t, "visible records", visible, 12)
	if !l.isPaimon() {
		l.expectLive(ledgerRows...)
	}
	expect.Equal(t, "a round commits", l.tier().Committed, true)
	l.expectLake(ledgerRows...)
	expect.Equal(t, "files are compacted", must(l.Compact(ctx, api.CompactOptions{})).InputFiles > 0, true)
	l.expectLake(ledgerRows...)
	must(l.transact(ctx, api.TransactionRequest{}, api.TableWrite{Table: "u", Rows: l.pairs("1 1", "2 1", "3 1")}))
	await(t, "the committed records", func() bool { return heard.Load() >= 12 })
	expect.Equal(t, "records heard", heard.Load(), 12)

	check(finish())
	await(t, "the load's records", func() bool { return heard.Load() == 12+200+12 })
	stop()
	subscriber.Wait()
	l.expectAlways(append(numbered(1, 12, "%d 2 x"), numbered(13, 200, "%d 1 x")...)...)
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

func TestR17OtherCallsDuringATransactionNeitherDeadlockNorCorrupt(t *testing.T) {
	t.Parallel()
	calls := map[string]func(ledger) error{
		"alter":      func(l ledger) error { return l.Redefine(ctx, addColumn("z int")) },
		"pause":      func(l ledger) error { return l.Pause(ctx, true) },
		"checkpoint": func(l ledger) error { return errorOf(l.Checkpoint(ctx)) },
		"verify":     func(l ledger) error { return errorOf(l.engine.Verify(ctx, "t", api.VerifyOptions{})) },
		"gc":         func(l ledger) error { return errorOf(l.GC(ctx, api.GCOptions{OlderThan: new(time.Duration)})) },
		"compact":    func(l ledger) error { return errorOf(l.Compact(ctx, api.CompactOptions{Full: true})) },
		"drop":       func(l ledger) error { return l.engine.Drop(ctx, "t") },
		"close":      func(l ledger) error { return l.engine.Close() },
	}
	for name, call := range calls {
		for _, evolves := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " evolves ", evolves), func(t *testing.T) {
				t.Parallel()
				l := newLedger(t)
				columns, format := "id n", "%d 1"
				if evolves {
					columns, format = "id n w", "%d 1 x"
				}
				finish := l.paused(api.LoadRequest{LoadOptions: api.LoadOptions{Evolve: evolves}}, columns, numbered(1, 200, format))
				called := make(chan error, 1)
				go func() { called <- call(l) }()
				// The call may end at once, or wait for the load. Either order must work.
				select {
				case err := <-called:
					called <- err
				case <-time.After(100 * time.Millisecond):
				}
				err := finish()
				check(<-called)
				if name == "drop" {
					l.same("the table's files", slices.DeleteFunc(l.paths("/data", ""), func(path string) bool { return !strings.Contains(path, "/t/") && !strings.Contains(path, "/t.") }))
					must(l.transact(ctx, api.TransactionRequest{}, api.TableWrite{Table: "u", Rows: l.pairs("1 1", "2 1")}))
					return
				}
				want := append(numbered(1, 12, "%d 2"), numbered(13, 200, "%d 1")...)
				if name == "close" && err != nil || name == "alter" && errors.Is(err, table.ErrAltered) {
					wantError(t, err, nil, errs.NothingWritten)
					want, evolves = ledgerRows, false
				} else {
					check(err)
				}
				l.crash()
				l.same("the rows", l.scan(api.Query{Columns: []string{"id", "n"}}), want...)
				expect.Equal(t, "the load's column", slices.Contains(l.columns(), "w"), evolves)
				expect.Equal(t, "the alter's column", slices.Contains(l.columns(), "z"), name == "alter")
				expect.Equal(t, "findings", fmt.Sprint(must(l.engine.Verify(ctx, "t", api.VerifyOptions{}))), "[]")
			})
		}
	}
}

func errorOf[T any](_ T, err error) error { return err }

func TestR19AnIDIsAppliedOnce(t *testing.T) {
	t.Parallel()
	eachWay(t, func(t *testing.T, w way) {
		l := newLedger(t)
		expect.Equal(t, "the first is a repeat", must(w.write(ctx, l, "id")), false)
		l.same("the rows", l.rows(), w.after...)
		// A second truncate, delete or update would change this row.
		must(l.try(api.Partial, "id n", "100 1"))
		for _, meanwhile := range []func(){func() {}, l.crash, func() { l.tier(); l.collectAll(); l.loseState() }, func() { l.elapsed.Add(int64(47 * time.Hour)) }} {
			meanwhile()
			before := l.rows()
			expect.Equal(t, "it is a repeat", must(w.write(ctx, l, "id")), true)
			l.same("the rows", l.rows(), before...)
		}
	})
}

func (f *fixture) increment(id string, rows ...string) (api.LoadResult, error) {
	return f.Table.Load(ctx, f.pairs(rows...), api.LoadRequest{LoadOptions: api.LoadOptions{ID: id, NoTier: true}})
}

func TestR19EqualIncrementsCountTwiceUnlessTheyShareAnID(t *testing.T) {
	t.Parallel()
	f, rows := newCounter(t, 2), numbered(1, 4, "%d 1")
	made := must(f.increment("", rows...))
	must(f.increment("", rows...))
	must(f.increment("a", rows...))
	first := must(f.increment("b", rows...))
	first.AlreadyCommitted, made.AlreadyCommitted = true, true
	expect.Equal(t, "a repeat", must(f.increment("b", rows...)), first)
	expect.Equal(t, "a repeat under an id that was made up", must(f.increment(made.ID, rows...)), made)
	f.expect(numbered(1, 4, "%d 4")...)
	f.elapsed.Add(int64(commitlog.IDRetention + time.Minute))
	must(f.increment("b", rows...))
	f.expect(numbered(1, 4, "%d 5")...)
}

func TestR19AnIDIsKnownAfterAnAlter(t *testing.T) {
	t.Parallel()
	for _, id := range []string{"chosen", api.GeneratedIDPrefix + "1"} {
		testAnIDAfterAlters(t, id)
	}
}

func testAnIDAfterAlters(t *testing.T, id string) {
	f := newFixture(t, "id long, n int, v string", api.TableSpec{Buckets: 2, Merge: "aggregate", Aggregates: map[string]string{"n": "sum"}})
	load := func(v string) (api.LoadResult, error) {
		input := f.typed(textBatch([]string{"id", "n", "v", "w"}, numbered(1, 4, "%d 1 x "+v)...))
		return f.Table.Load(ctx, readerOf(input), api.LoadRequest{LoadOptions: api.LoadOptions{ID: id, Evolve: true}})
	}
	must(load("y"))
	for _, change := range []catalog.Alteration{
		catalog.WidenColumn("n", schema.Type{Kind: schema.Long}), addColumn("z int default 7"), catalog.RenameColumn("w", "x"), catalog.DropColumn("v"),
	} {
		f.alter(change)
		expect.Equal(t, "it is a repeat", must(load("y")).AlreadyCommitted, true)
		_, err := load("other")
		wantError(t, err, errs.ErrInvalid, "with other input")
	}
	f.same("the rows", f.scan(api.Query{}), numbered(1, 4, "%d 1 y 7")...)
}

func TestR19OtherInputUnderAnIDIsRefused(t *testing.T) {
	t.Parallel()
	l := newLedger(t)
	for i, w := range ways[1:] {
		if i == 0 {
			must(w.write(ctx, l, "id"))
			continue
		}
		_, err := w.write(ctx, l, "id")
		wantError(t, err, errs.ErrInvalid, "transaction id was committed at", "with other input")
	}
	l.same("the rows", l.rows(), ways[1].after...)
}

func TestR19SettlingRefusesAnAttemptThatHasBegun(t *testing.T) {
	t.Parallel()
	l := newLedger(t)
	finish := l.paused(api.LoadRequest{LoadOptions: api.LoadOptions{ID: "a"}}, "id n", numbered(1, 200, "%d 1"))
	expect.Equal(t, "committed", must(l.engine.Settle(ctx, "", "a")).Committed, false)
	wantError(t, finish(), errs.ErrRetry, "settled as aborted")
	l.expect(ledgerRows...)
	must(l.increment("a", "1 1"))
	expect.Equal(t, "committed by a new attempt", must(l.engine.Settle(ctx, "", "a")).Committed, true)
}

func TestReadersOfUnknownNamespacesLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	l := newLedger(t)
	must(l.transact(ctx, api.TransactionRequest{Namespace: "tableless", Positions: []api.Position{{Source: "s", Value: []byte("1")}}}))
	l.reopen()
	before := len(l.engine.commitLogs())
	expect.Equal(t, "the position", len(must(l.engine.Position(ctx, "nowhere", "s"))), 0)
	pin := api.PinID{Namespace: "elsewhere", ExpiresMillis: l.Shared.Env.Now().Add(time.Hour).UnixMilli()}.String()
	wantError(t, l.engine.Unpin(ctx, pin), errs.ErrInvalid, "there is no pin")
	_, _, err := l.engine.PinnedTables(ctx, pin)
	wantError(t, err, errs.ErrInvalid, "there is no pin")
	expect.Equal(t, "commit logs", len(l.engine.commitLogs()), before)
	expect.Equal(t, "a stored position", string(must(l.engine.Position(ctx, "tableless", "s"))), "1")
}

// tracesOf is filesWith, and also finds the text in the base64 of a commit record.
func (f *fixture) tracesOf(text string) []string {
	found := f.filesWith(text)
	for skip := range 3 {
		whole := text[skip:]
		found = append(found, f.filesWith(base64.StdEncoding.EncodeToString([]byte(whole[:len(whole)/3*3])))...)
	}
	return found
}

func TestErasureReachesTheCommitLogAndAbortedRows(t *testing.T) {
	t.Parallel()
	const committed, aborted = "zqxjcommitted", "zqxjaborted"
	for _, how := range []string{"gc", "drop", "gc after a crash", "drop after a crash"} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, "id string, v string", api.TableSpec{Buckets: 2}, Limits{LoadBatchBytes: 400 << 10})
			f.createTwin("u")
			must(f.transact(ctx, api.TransactionRequest{ID: "a"},
				api.TableWrite{Table: "t", Rows: readerOf(textBatch(f.columns(), committed+" a", "k a"))}, api.TableWrite{Table: "u", Rows: readerOf(textBatch(f.columns(), "k a"))}))
			expect.Equal(t, "the commit log has the key", strings.Contains(fmt.Sprint(f.tracesOf(committed)), "/transactions/"), true)
			// The load is large enough to be synced, and is cancelled when all of it has been staged.
			cancelled, cancel := context.WithCancel(ctx)
			defer cancel()
			var staged *vfs.MemFS
			_, err := f.Load(cancelled, inBatches(f.columns(), 4, numbered(1, 24, aborted+"%d "+strings.Repeat("x", txn.SmallBytes/16))),
				api.LoadRequest{LoadOptions: api.LoadOptions{Progress: func(applied, total int64) {
					if applied == total {
						staged = f.afterKill()
						cancel()
					}
				}}})
			wantError(t, err, context.Canceled, errs.NothingWritten)
			if strings.HasSuffix(how, "crash") {
				check(f.restartOn(staged))
				expect.Equal(t, "the changelog has the aborted keys", len(f.tracesOf(aborted)) > 0, true)
			}
			if strings.HasPrefix(how, "drop") {
				check(f.engine.Drop(ctx, "t"))
			} else {
				f.remove(committed)
				must(f.Compact(ctx, api.CompactOptions{Full: true}))
				f.collectAll()
				f.expectRows("k a")
			}
			f.same("files that hold a key", append(f.tracesOf(committed), f.tracesOf(aborted)...))
			f.same("the other table", f.rowsOf("u"), "k a")
		})
	}
}
