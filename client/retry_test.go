package client_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/anishathalye/porcupine"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"golang.org/x/sync/errgroup"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/testing/servertest"
	"github.com/tarn-db/tarn/server"
)

// counterCall adds to a key, or looks it up if it adds nothing.
type counterCall struct{ key, add int64 }

const counterKeys = 3

var counterModel = porcupine.Model{
	Partition: func(history []porcupine.Operation) [][]porcupine.Operation {
		byKey := make([][]porcupine.Operation, counterKeys)
		for _, op := range history {
			key := op.Input.(counterCall).key
			byKey[key] = append(byKey[key], op)
		}
		return byKey
	},
	Init: func() any { return int64(0) },
	Step: func(sum, input, output any) (bool, any) {
		add := input.(counterCall).add
		return add != 0 || output == sum, sum.(int64) + add
	},
}

func (c counterCall) run(r *servertest.Rig, table *tarn.Table) (sum int64, err error) {
	if c.add != 0 {
		_, err := table.Upsert(r.Ctx, servertest.PairBatch(c.key, c.key+1, c.add))
		return 0, err
	}
	row, err := table.Get(r.Ctx, c.key)
	if err != nil {
		return 0, err
	}
	defer row.Release()
	if row.NumRows() > 0 {
		sum = servertest.LongsOf(row, 1)[0]
	}
	return sum, nil
}

func TestHistoryIsLinearizableThroughDropsAndRestarts(t *testing.T) {
	t.Parallel()
	const clients, callsPerFault = 4, 25
	faults := 48
	if testing.Short() {
		faults = 12
	}
	r := servertest.Start(t, server.Config{})
	table := r.Create(servertest.Summing(2))
	var clock, calls atomic.Int64
	var over atomic.Bool
	var running errgroup.Group
	defer func() { over.Store(true); _ = running.Wait() }()
	histories := make([][]porcupine.Operation, clients)
	for client := range clients {
		own, random := r.Open(), rand.New(rand.NewPCG(2, uint64(client)))
		running.Go(func() error {
			defer over.Store(true)
			for !over.Load() {
				call, began := counterCall{random.Int64N(counterKeys), random.Int64N(2) * random.Int64N(1<<30)}, clock.Add(1)
				sum, err := call.run(r, own)
				if err != nil {
					return err
				}
				histories[client] = append(histories[client], porcupine.Operation{ClientId: client, Input: call, Call: began, Output: sum, Return: clock.Add(1)})
				calls.Add(1)
			}
			return nil
		})
	}
	for fault := 0; fault < faults && !over.Load(); fault++ {
		switch fault % 6 {
		case 0, 2:
			r.Relay.Drop()
		case 1, 3:
			r.Relay.ToClient.Store(int64(50 * fault))
		case 4:
			r.Tier(table)
		case 5:
			r.Restart()
		}
		next := calls.Load() + callsPerFault
		r.Await("calls to go on", func() bool { return calls.Load() >= next || over.Load() })
	}
	over.Store(true)
	r.OK(running.Wait())

	history := slices.Concat(histories...)
	sums, err := servertest.ReadPairs(table.Scan(r.Ctx, tarn.Query{}))
	r.OK(err)
	for key := range int64(counterKeys) {
		history = append(history, porcupine.Operation{Input: counterCall{key: key}, Call: clock.Add(1), Output: sums[key], Return: clock.Add(1)})
	}
	if result := porcupine.CheckOperationsTimeout(counterModel, history, servertest.Ample); result != porcupine.Ok {
		t.Fatalf("the history of %d calls is %s", len(history), result)
	}
}

func TestR19LoadIsAppliedOnceWhereverItsConnectionBreaks(t *testing.T) {
	t.Parallel()
	const rows = 600
	r := servertest.Start(t, server.Config{Adjust: func(c *engine.Config) { c.Limits.LoadBatchBytes = 2 << 10 }})
	table := r.Create(servertest.Summing(2))
	var loads, recognised int64
	load := func(options tarn.LoadOptions) {
		t.Helper()
		var batches []arrow.RecordBatch
		for from := int64(0); from < rows; from += rows / 4 {
			batches = append(batches, servertest.PairBatch(from, from+rows/4, 1))
		}
		input, err := array.NewRecordReader(servertest.PairSchema, batches)
		r.OK(err)
		// Every other load has an id of its own, and the rest one that the client makes up.
		if loads++; loads%2 == 0 {
			options.ID = fmt.Sprint("load-", loads)
		}
		announced := 0
		options.Committed = func(tarn.LoadResult) { announced++ }
		result, err := table.Load(r.Ctx, input, options)
		if r.OK(err); result.Rows() != rows || announced != 1 || result.AlreadyCommitted && options.ID == "" {
			t.Fatalf("load %d gave %+v, and was announced %d times", loads, result, announced)
		} else if result.AlreadyCommitted {
			recognised++
		}
		r.Relay.ToClient.Store(0)
		r.WantRows(table, servertest.PairMap(0, rows, loads))
	}
	for _, bytes := range []int64{20, 3000, 9000} {
		r.Relay.ToServer.Store(bytes)
		load(tarn.LoadOptions{})
	}
	// These fall in the progress reports and the result.
	for bytes := int64(1); bytes < 450; bytes += 10 {
		r.Relay.ToClient.Store(bytes)
		load(tarn.LoadOptions{})
	}
	// The rows are reported done twice: as progress, and with the result.
	for _, fault := range []func(){r.Relay.Drop, r.Restart} {
		for _, atDoneReport := range []int{0, 1, 2} {
			struck, doneReports := false, 0
			load(tarn.LoadOptions{Progress: func(applied, total int64) {
				if applied == total {
					doneReports++
				}
				if !struck && doneReports >= atDoneReport {
					struck = true
					fault()
				}
			}})
		}
	}
	if recognised == 0 {
		t.Error("no answer was lost")
	}
}

func TestSubscriberGetsEachRecordOnce(t *testing.T) {
	t.Parallel()
	r := servertest.Start(t, server.Config{})
	table, subscriber := r.Create(tarn.TableSpec{}), r.Open()
	const offsetColumn, from = 2, 3
	var next atomic.Int64
	next.Store(from)
	ctx, cancel := context.WithCancel(r.Ctx)
	defer cancel()
	subscribed, ctx := errgroup.WithContext(ctx)
	subscribed.Go(func() error {
		return subscriber.Subscribe(ctx, 0, from, func(changes arrow.RecordBatch) error {
			for _, offset := range servertest.LongsOf(changes, offsetColumn) {
				if want := next.Add(1) - 1; offset != want {
					t.Errorf("got offset %d, want %d", offset, want)
				}
			}
			return nil
		})
	})
	var records int64
	for _, fault := range []func(){
		func() {}, r.Relay.Drop, r.Restart,
		func() { r.OK(table.AddColumn(r.Ctx, tarn.Column{Name: "w", Type: "string"})) },
		func() { r.Relay.ToClient.Store(900) },
		func() { r.Tier(table) }, r.Restart,
	} {
		fault()
		r.Put(table, records, records+100, 1)
		records += 100
		r.Await("the records", func() bool { return next.Load() >= records || ctx.Err() != nil })
	}
	cancel()
	r.WantClass(subscribed.Wait(), context.Canceled)
	if next.Load() != records {
		t.Errorf("the subscriber reached offset %d, want %d", next.Load(), records)
	}
	r.WantClass(subscriber.Subscribe(r.Ctx, 0, 0, func(arrow.RecordBatch) error { return io.EOF }), io.EOF)
}

func TestHandleDoesNotReachASuccessorOfItsTable(t *testing.T) {
	t.Parallel()
	r := servertest.Start(t, server.Config{})
	old := r.Create(tarn.TableSpec{})
	r.OK(r.Connect().DropTable(r.Ctx, "t"))
	successor := r.Create(tarn.TableSpec{})
	_, err := old.Upsert(r.Ctx, servertest.PairBatch(0, 3, 1))
	r.WantClass(err, tarn.ErrNotFound)
	r.WantClass(old.Subscribe(r.Ctx, 0, 0, func(arrow.RecordBatch) error { return nil }), tarn.ErrNotFound)
	r.WantRows(successor, map[int64]int64{})
}

func TestABatchThatCannotBeSentWholeWritesNothing(t *testing.T) {
	t.Parallel()
	r := servertest.Start(t, server.Config{})
	columns, err := tarn.ParseSchema("id long, v binary")
	r.OK(err)
	table := r.Create(tarn.TableSpec{Schema: columns, Key: []string{"id"}})
	b := array.NewRecordBuilder(memory.DefaultAllocator, columns)
	for id, size := range []int{1, 2 << 20, 1, 33 << 20} {
		b.Field(0).(*array.Int64Builder).Append(int64(id))
		b.Field(1).(*array.BinaryBuilder).Append(make([]byte, size))
	}
	_, err = table.Upsert(r.Ctx, b.NewRecordBatch())
	r.WantClass(err, tarn.ErrInvalid)
	r.Restart()
	if count, err := table.Count(r.Ctx, tarn.Query{}); err != nil || count != 0 {
		t.Fatalf("the table has %d rows: %v", count, err)
	}
}

func TestMain(m *testing.M) { servertest.Main(m) }
