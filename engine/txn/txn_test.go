package txn_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/engine/commitlog"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/engine/txn"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/internal/testing/simdisk"
	"github.com/tarn-db/tarn/tablet"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) }

var (
	ctx         = context.Background()
	errInjected = errors.New("injected fault")
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

const buckets = 2

// fixture has two tables of (id, n). Each bucket has one row, whose n is a sum.
type fixture struct {
	t *testing.T
	*txn.Coordinator
	disk   *simdisk.Disk
	engine *engine.Engine
	a, b   *table.Table
	// failedSyncs is how many of the next syncs fail.
	syncs, failedSyncs atomic.Int64
	// beforeStage, if set, may fail a step. deaf makes the tablets miss Finish.
	beforeStage func(table.Step) error
	deaf        bool
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{t: t}
	f.start(simdisk.New(time.Now))
	for _, name := range []string{"a", "b"} {
		spec := api.TableSpec{
			Schema: schema.ArrowSchema(must(schema.ParseColumns("id long, n long"))), Key: []string{"id"}, Buckets: buckets,
			Merge: "aggregate", Aggregates: map[string]string{"n": "sum"},
		}
		must(f.engine.Create(ctx, name, must(catalog.FromSpec(spec))))
	}
	f.openTables()
	check(f.Run(ctx, small("first", add(f.a, 0), add(f.b, 0))))
	f.syncs.Store(0)
	return f
}

func (f *fixture) start(disk *simdisk.Disk) {
	e := engine.Open(engine.Config{FS: disk, Dir: "/data", Env: env.System(), TempDir: f.t.TempDir()})
	f.t.Cleanup(func() { _ = e.Close() })
	f.disk, f.engine = disk, e
	disk.Watch(func(op simdisk.Op) simdisk.Fault {
		if op.Name == "sync" && strings.HasSuffix(op.Path, ".log") {
			if f.syncs.Add(1); f.failedSyncs.Add(-1) >= 0 {
				return simdisk.Fail
			}
		}
		return simdisk.None
	})
}

func (f *fixture) openTables() {
	f.a, f.b = must(f.engine.Table(ctx, "a")).Table, must(f.engine.Table(ctx, "b")).Table
	f.a.Tablets, f.b.Tablets = spiedTablets{f.a.Tablets, f}, spiedTablets{f.b.Tablets, f}
	f.Coordinator = &txn.Coordinator{Log: f.a.Commits, Env: env.System()}
}

type spiedTablets struct {
	table.Tablets
	f *fixture
}

func (s spiedTablets) Tablet(bucket int, epoch uint64) table.Tablet {
	return spiedTablet{s.Tablets.Tablet(bucket, epoch), s.f}
}

type spiedTablet struct {
	table.Tablet
	f *fixture
}

func (s spiedTablet) Stage(ctx context.Context, step table.Step) (tablet.Staged, error) {
	if s.f.beforeStage != nil {
		if err := s.f.beforeStage(step); err != nil {
			return tablet.Staged{}, err
		}
	}
	return s.Tablet.Stage(ctx, step)
}

func (s spiedTablet) Finish(ctx context.Context, attempt, branch uint64, outcome tablet.Outcome) error {
	if s.f.deaf {
		return errInjected
	}
	return s.Tablet.Finish(ctx, attempt, branch, outcome)
}

func rowOf(t *table.Table, n int64) []byte {
	long := schema.Type{Kind: schema.Long}
	return t.Version().Codec.Join([][]byte{schema.AppendPlain(nil, long, int64(1)), schema.AppendPlain(nil, long, n)})
}

// add adds n to the row of each bucket.
func add(t *table.Table, n int64) *txn.Share {
	s := &txn.Share{Table: t}
	for bucket := range buckets {
		s.Writes = append(s.Writes, txn.Write{Bucket: bucket, Write: table.Write{Rows: [][]byte{rowOf(t, n)}}})
	}
	return s
}

func small(id string, shares ...*txn.Share) *txn.Transaction {
	return &txn.Transaction{Entry: commitlog.Entry{ID: id, Named: true}, Shares: shares}
}

// long stages each write as a step, and then calls last.
func long(id string, last func() error, shares ...*txn.Share) *txn.Transaction {
	tx, writes := small(id, shares...), map[*txn.Share][]txn.Write{}
	for _, s := range shares {
		writes[s], s.Writes = s.Writes, nil
	}
	tx.Apply = func(ctx context.Context, a *txn.Attempt) error {
		for _, s := range shares {
			for _, w := range writes[s] {
				if _, err := a.Write(ctx, s, w.Bucket, w.Write); err != nil {
					return err
				}
			}
		}
		return last()
	}
	return tx
}

func nothing() error { return nil }

// sums returns the n of each bucket of a and then of b, at a read point.
func (f *fixture) sums() (sums [2 * buckets]int64) {
	cuts := []*table.Cut{{Caller: f.a.Anyone(), Buckets: f.a.AllBuckets()}, {Caller: f.b.Anyone(), Buckets: f.b.AllBuckets()}}
	check(table.ReadPoint(ctx, cuts...))
	sumAt := func(t *table.Table, bucket int, at ids.Offset) int64 {
		codec := t.Version().Codec
		found := must(table.Find(ctx, t.Anyone().At(bucket), codec, [][]byte{rowOf(t, 0)}, table.Lookup{At: at}))
		defer found.Release()
		return schema.PlainInt(codec.Field(found.Rows[0], 1))
	}
	for i := range sums {
		sums[i] = sumAt(cuts[i/buckets].Table, i%buckets, cuts[i/buckets].Ends[i%buckets])
	}
	return sums
}

// expect checks the sums of the two tables, and again after a power loss.
func (f *fixture) expect(a, b int64) {
	f.t.Helper()
	expect.Equal(f.t, "the sums", f.sums(), [...]int64{a, a, b, b})
	f.start(f.disk.After(simdisk.PowerLoss, 0))
	f.openTables()
	expect.Equal(f.t, "the sums after a crash", f.sums(), [...]int64{a, a, b, b})
}

// queue starts small transactions in order while their tables are taken. The result lets them go, and waits for them.
func (f *fixture) queue(ctx context.Context, transactions ...*txn.Transaction) (run func() []error) {
	unlock := must(table.LockAll(f.t.Context(), []*table.Table{f.a, f.b}, func(t *table.Table) table.Lock { return t.Writing }))
	failures := make([]error, len(transactions))
	var running sync.WaitGroup
	for i, tx := range transactions {
		running.Go(func() { failures[i] = f.Run(ctx, tx) })
		for f.Waiting() <= i {
			runtime.Gosched()
		}
	}
	return func() []error {
		unlock()
		running.Wait()
		return failures
	}
}

func TestR17SmallTransactionsShareOneSyncAndKeepTheirOwnCounts(t *testing.T) {
	f := newFixture(t)
	group := []*txn.Transaction{small("1", add(f.a, 1), add(f.b, 1)), small("2", add(f.b, 0), add(f.a, 0)), small("3", add(f.a, 10), add(f.b, 0))}
	check(errors.Join(f.queue(ctx, group...)()...))
	expect.Equal(t, "syncs", f.syncs.Load(), 1)
	for i, want := range []api.WriteResult{{Updated: 4}, {Unchanged: 4}, {Updated: 2, Unchanged: 2}} {
		expect.Equal(t, "the counts", group[i].Entry.Result().WriteResult, want)
		expect.Equal(t, "the stored counts", must(f.Log.Find(ctx, fmt.Sprint(i+1))).Result().WriteResult, want)
	}
	f.expect(11, 1)
}

func TestR17OneMembersFailureIsItsOwn(t *testing.T) {
	f := newFixture(t)
	f.beforeStage = func(step table.Step) error {
		for _, w := range step.Writes {
			if w.ID == "refused" && w.Overwrite {
				return errInjected
			}
		}
		return nil
	}
	refused, moved := small("refused", add(f.a, 1000), add(f.b, 1000)), small("moved", add(f.a, 1000))
	refused.Shares[1].Writes[1].Overwrite = true
	moved.Positions = []api.Position{{Source: "s", Expected: new([]byte("elsewhere"))}}
	failures := f.queue(ctx, small("1", add(f.a, 1), add(f.b, 1)), refused, small("first", add(f.a, 1000)), moved, small("2", add(f.b, 10)))()
	check(errors.Join(failures[0], failures[4]))
	expect.Error(t, failures[1], errInjected)
	expect.Error(t, failures[2], commitlog.ErrCommitted)
	expect.Error(t, failures[3], errs.ErrInvalid)
	f.expect(1, 11)
}

func TestR19TwoAttemptsAtAnIDCommitOnce(t *testing.T) {
	f := newFixture(t)
	failures := f.queue(ctx, small("1", add(f.a, 1)), small("1", add(f.a, 1)))()
	expect.Error(t, errors.Join(failures...), commitlog.ErrCommitted)
	f.expect(1, 0)
}

// Race 25.
func TestR3OneTabletsWordThatABatchIsAReplayAbortsAllOfIt(t *testing.T) {
	f := newFixture(t)
	batch := func(sequence uint64, buckets int) *txn.Transaction {
		s := add(f.a, 1)
		s.Writes = s.Writes[len(s.Writes)-buckets:]
		for i := range s.Writes {
			s.Writes[i].Identity = api.Identity{Writer: "w", Sequence: sequence}
		}
		return &txn.Transaction{Shares: []*txn.Share{s}}
	}
	check(f.Run(ctx, batch(2, 1)))
	expect.Error(t, f.Run(ctx, batch(1, 2)), txn.ErrReplayed)
	expect.Equal(t, "the sums", f.sums(), [...]int64{0, 1, 0, 0})
	expect.Error(t, errors.Join(f.queue(ctx, batch(3, 2), batch(3, 2))()...), txn.ErrReplayed)
	expect.Equal(t, "the sums after a batch and its retry", f.sums(), [...]int64{1, 2, 0, 0})
}

func TestR17ACancelWritesNothing(t *testing.T) {
	f := newFixture(t)
	waiting, cancel := context.WithCancel(ctx)
	run := f.queue(waiting, small("1", add(f.a, 1), add(f.b, 1)))
	for cancel(); f.Waiting() > 0; {
		runtime.Gosched()
	}
	expect.Error(t, run()[0], context.Canceled)
	for cancelAt := range 2 * 2 * buckets {
		running, cancel := context.WithCancel(ctx)
		var steps atomic.Int64
		f.beforeStage = func(table.Step) error {
			if steps.Add(1) > int64(cancelAt) {
				cancel()
			}
			return nil
		}
		expect.Error(t, f.Run(running, long("1", nothing, add(f.a, 1), add(f.b, 1))), context.Canceled)
		cancel()
	}
	f.beforeStage = nil
	check(f.Run(ctx, long("1", nothing, add(f.a, 10), add(f.b, 10))))
	f.expect(10, 10)
}

func TestR17APanicAborts(t *testing.T) {
	f := newFixture(t)
	expect.Equal(t, "committed", f.Run(ctx, long("1", func() error { panic("a fault") }, add(f.a, 1), add(f.b, 1))) == nil, false)
	check(f.Run(ctx, small("1", add(f.a, 10))))
	f.expect(10, 0)
}

// Race 18.
func TestR17TabletsThatAreNotToldAskTheLog(t *testing.T) {
	f := newFixture(t)
	f.deaf = true
	check(f.Run(ctx, small("1", add(f.a, 1), add(f.b, 1))))
	expect.Equal(t, "the sums", f.sums(), [...]int64{1, 1, 1, 1})
	expect.Error(t, f.Run(ctx, long("2", func() error { return errInjected }, add(f.a, 10))), errInjected)
	f.deaf = false
	check(f.Run(ctx, small("3", add(f.a, 100))))
	f.expect(101, 1)
}

// Race 17.
func TestR17AGroupInDoubtIsNotTriedAgain(t *testing.T) {
	f := newFixture(t)
	f.failedSyncs.Store(2)
	unnamed := func(n int64) *txn.Transaction {
		return &txn.Transaction{Shares: []*txn.Share{add(f.a, n), add(f.b, n)}}
	}
	for _, err := range f.queue(ctx, unnamed(1), unnamed(10))() {
		expect.Error(t, err, commitlog.ErrInDoubt)
	}
	f.expect(11, 11) // The record could still be read, so the log's next use has stored it.
}

func TestR18NoReadWaitsForALongTransaction(t *testing.T) {
	f := newFixture(t)
	check(f.Run(ctx, long("1", func() error {
		expect.Equal(t, "the sums meanwhile", f.sums(), [2 * buckets]int64{})
		return nil
	}, add(f.a, 1), add(f.b, 1))))
	f.expect(1, 1)
}

func TestR18TransactionsInAnyOrderNeitherDeadlockNorShowInPart(t *testing.T) {
	f := newFixture(t)
	const writers, each = 4, 40
	var running sync.WaitGroup
	for writer := range writers {
		running.Go(func() {
			for i := range each {
				id, shares := fmt.Sprint(writer, i), []*txn.Share{add(f.a, 1), add(f.b, 1)}
				shares[0], shares[writer%2] = shares[writer%2], shares[0]
				tx := small(id, shares...)
				if i%4 == writer {
					tx = long(id, nothing, shares...)
				}
				check(f.Run(ctx, tx))
			}
		})
	}
	for last := int64(0); last < writers*each; {
		sums := f.sums()
		if n := sums[0]; sums != [...]int64{n, n, n, n} || n < last {
			t.Errorf("after %d, a read point has %v", last, sums)
			break
		}
		last = sums[0]
	}
	running.Wait()
}
