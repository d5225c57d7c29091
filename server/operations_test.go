package server_test

import (
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/rpc/arrowwire"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
	"github.com/tarn-db/tarn/server"
)

const (
	smallestMemory = 256 << 20
	// poolFillingRows in one write take all the memory that the smallest server has for writes.
	poolFillingRows = 400_000
)

// syncGate holds up the changelog's syncs.
type syncGate struct {
	shut, reached atomic.Bool
	opened        chan struct{}
}

func (g *syncGate) install(config *engine.Config) {
	config.FS = errorfs.Wrap(config.FS, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if (op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData) && strings.Contains(op.Path, "changelog") && g.shut.Load() {
			g.reached.Store(true)
			<-g.opened
		}
		return nil
	}))
}

// holdWrite starts a write, and returns once it is at the gate. finish lets it through.
func (g *syncGate) holdWrite(r *rig, rows int64) (finish func() error) {
	table := r.open(tarn.WithRetryFor(0))
	r.put(table, 0, 1, 1)
	g.opened = make(chan struct{})
	g.shut.Store(true)
	var writing errgroup.Group
	writing.Go(func() error {
		_, err := table.Upsert(r.ctx, pairBatch(0, rows, 2))
		g.reached.Store(true)
		return err
	})
	finish = sync.OnceValue(func() error {
		close(g.opened)
		return writing.Wait()
	})
	r.Cleanup(func() { _ = finish() })
	r.await("the write to sync", g.reached.Load)
	return finish
}

func TestShutdownDrainsAWriteAndEndsSubscriptions(t *testing.T) {
	var gate syncGate
	r := newRig(t, server.Config{Adjust: gate.install})
	table := r.create(tarn.TableSpec{})
	finish := gate.holdWrite(r, 10)
	changes, err := tarnv1.NewRowServiceClient(r.dial()).ReadChanges(r.ctx, &tarnv1.ReadChangesRequest{Table: "t", Follow: true})
	r.ok(err)
	r.done(changes.Recv())

	var stopping errgroup.Group
	draining := r.server
	r.server = nil
	stopping.Go(func() error { return draining.Shutdown(r.ctx) })
	r.wantCode(endOf(changes.Recv), codes.Unavailable)
	r.ok(finish())
	r.ok(stopping.Wait())
	r.start()
	r.wantRows(table, pairMap(0, 10, 2))
}

// endOf returns the error that ends a stream.
func endOf[M any](receive func() (M, error)) (err error) {
	for err == nil {
		_, err = receive()
	}
	return err
}

func TestOverloadIsRetryable(t *testing.T) {
	var gate syncGate
	r := newRig(t, server.Config{Adjust: gate.install, MemoryBytes: smallestMemory, Patience: 50 * time.Millisecond})
	table := r.create(summing(1))
	finish := gate.holdWrite(r, poolFillingRows)
	_, err := r.open(tarn.WithRetryFor(0)).Upsert(r.ctx, pairBatch(0, 1, 100))
	r.wantClass(err, tarn.ErrRetry)
	r.wantRows(table, pairMap(0, 1, 1))

	var patient errgroup.Group
	patient.Go(func() error {
		_, err := table.Upsert(r.ctx, pairBatch(0, 1, 10))
		return err
	})
	r.ok(finish())
	r.ok(patient.Wait())
	if sum, err := (counterCall{key: 0}).run(r, table); err != nil || sum != 13 {
		t.Errorf("got %d, %v, want 13", sum, err)
	}
}

func TestStalledReadersHoldUpNobody(t *testing.T) {
	r := newRig(t, server.Config{MemoryBytes: smallestMemory, Patience: 500 * time.Millisecond})
	table := r.create(tarn.TableSpec{})
	r.put(table, 0, poolFillingRows, 1)
	othersGoOn := func(v int64) {
		t.Helper()
		r.put(table, 0, 1, v)
		r.tier(table)
		got, err := readPairs(r.connect().Scan(r.ctx, "t", tarn.Query{Where: "id = 0"}))
		r.ok(err)
		count, err := table.Count(r.ctx, tarn.Query{Where: "v > 1"})
		if r.ok(err); got[0] != v || count != 1 {
			t.Fatalf("got %v and a count of %d, want the value %d", got, count, v)
		}
	}
	rows := tarnv1.NewRowServiceClient(r.dial(grpc.WithStaticStreamWindowSize(64 << 10)))

	changes, err := rows.ReadChanges(r.ctx, &tarnv1.ReadChangesRequest{Table: "t", Follow: true})
	r.ok(err)
	r.done(changes.Recv())
	othersGoOn(2)
	r.wantCode(endOf(changes.Recv), codes.Unavailable)

	scan, err := rows.Scan(r.ctx, &tarnv1.ScanRequest{Table: "t"})
	r.ok(err)
	r.done(scan.Recv())
	othersGoOn(3)
	r.wantCode(endOf(scan.Recv), codes.Unavailable)
}

func TestBadWritesAreRefusedWhole(t *testing.T) {
	r := newRig(t, server.Config{MemoryBytes: smallestMemory})
	table, rows := r.create(tarn.TableSpec{}), tarnv1.NewRowServiceClient(r.dial())
	write := func(mode tarnv1.WriteMode, messages ...[]byte) error {
		stream, err := rows.Write(r.ctx)
		r.ok(err)
		for _, message := range messages {
			if err := stream.Send(&tarnv1.WriteRequest{Table: "t", Mode: mode, ArrowIpc: message}); err != io.EOF {
				r.ok(err)
			}
		}
		_, err = stream.CloseAndRecv()
		return err
	}
	good, err := arrowwire.Whole(pairSchema, pairBatch(0, 100, 1))
	r.ok(err)
	otherSchema, err := arrowwire.Whole(arrow.NewSchema(pairSchema.Fields()[:1], nil))
	r.ok(err)
	for _, bad := range [][]byte{nil, []byte("not Arrow at all"), good[:len(good)/2], otherSchema} {
		r.wantCode(write(0, good, bad), codes.InvalidArgument)
	}
	r.wantCode(write(0), codes.InvalidArgument)
	r.wantCode(write(9, good), codes.InvalidArgument)
	r.wantCode(write(0, good, make([]byte, arrowwire.MaxMessageBytes+1)), codes.ResourceExhausted)
	_, err = table.Upsert(r.ctx, pairBatch(0, 2*poolFillingRows, 1))
	r.wantClass(err, tarn.ErrInvalid)
	_, err = table.Count(r.ctx, tarn.Query{Where: strings.Repeat(" ", arrowwire.MaxMessageBytes+1)})
	r.wantClass(err, tarn.ErrInvalid)
	r.wantRows(table, nil)
}

func (r *rig) lakeRows(table *tarn.Table) int64 {
	count, err := table.Count(r.ctx, tarn.Query{LakeOnly: true})
	r.ok(err)
	return count
}

func TestServerTiersByItself(t *testing.T) {
	r := newRig(t, server.Config{})
	db := r.connect()
	create := func(name string, options map[string]string) *tarn.Table {
		table, err := db.CreateTable(r.ctx, name, tarn.TableSpec{Schema: pairSchema, Key: []string{"id"}, Options: options})
		r.ok(err)
		r.tier(table) // A table's first round is due whatever its options.
		return table
	}
	due := []*tarn.Table{
		create("by_interval", map[string]string{"tier.interval": "10ms", "tier.min-rows": "20", "tier.max-intervals": "1M"}),
		create("by_patience", map[string]string{"tier.interval": "10ms"}),
		create("by_rows", map[string]string{"tier.interval": "1d", "tier.max-rows": "20"}),
		create("by_bytes", map[string]string{"tier.interval": "1d", "tier.max-bytes": "100"}),
	}
	paused := create("paused", map[string]string{"tier.interval": "10ms"})
	r.ok(paused.PauseTiering(r.ctx))
	r.restart()
	r.done(db.Tables(r.ctx)) // This call is sent again if it meets the old connection, and a create is not.
	trickle := create("trickle", map[string]string{"tier.interval": "10ms", "tier.max-intervals": "1M"})

	// The restart makes one round due for each table, so there are several steps.
	for rows := int64(20); rows <= 60; rows += 20 {
		if rows > 20 { // By now its own first round is over.
			r.put(trickle, rows-20, rows, 1)
		}
		for _, table := range append(due, paused) {
			r.put(table, rows-20, rows, 1)
		}
		for _, table := range due {
			r.await("a round of "+table.Describe().Name, func() bool { return r.lakeRows(table) == rows })
		}
	}
	state, err := paused.Status(r.ctx)
	if r.ok(err); state.Tiering != "paused" || r.lakeRows(paused) != 0 || r.lakeRows(trickle) != 0 {
		t.Errorf("the paused table is %s with %d rows tiered, and the trickle has %d", state.Tiering, r.lakeRows(paused), r.lakeRows(trickle))
	}
	r.ok(paused.ResumeTiering(r.ctx))
	r.await("tiering to resume", func() bool { return r.lakeRows(paused) == 60 })
}

func TestOpenGoesThroughTheFoldersServer(t *testing.T) {
	r := newRig(t, server.Config{})
	_, err := server.Start(r.config)
	r.wantClass(err, tarn.ErrExists)

	db, err := tarn.Open(r.config.Dir)
	r.ok(err)
	table, err := db.CreateTable(r.ctx, "t", tarn.TableSpec{Schema: pairSchema, Key: []string{"id"}})
	r.ok(err)
	r.tier(table)
	input, err := array.NewRecordReader(pairSchema, []arrow.RecordBatch{pairBatch(0, 10, 1)})
	r.ok(err)
	r.done(table.Load(r.ctx, input, tarn.LoadOptions{}))
	if !db.Served() || r.lakeRows(table) != 10 {
		t.Errorf("served is %t, and the lake has %d rows, want 10", db.Served(), r.lakeRows(table))
	}
	// The next run of the server has another private port and token.
	r.restart()
	r.wantRows(table, pairMap(0, 10, 1))
	r.ok(db.Close())
	_, err = table.Count(r.ctx, tarn.Query{})
	r.wantClass(err, tarn.ErrClosed)

	r.halt()
	db, err = tarn.Open(r.config.Dir)
	r.ok(err)
	if count, err := db.Count(r.ctx, "t", tarn.Query{}); db.Served() || err != nil || count != 10 {
		t.Errorf("with the server gone, served is %t and the count is %d, %v", db.Served(), count, err)
	}
	r.ok(db.Close())
}

func TestBatcherKeepsOrder(t *testing.T) {
	r := newRig(t, server.Config{})
	table := r.create(tarn.TableSpec{Buckets: 2})
	batcher := table.NewBatcher(r.ctx, tarn.BatcherOptions{MaxBytes: 2 << 10, MaxDelay: time.Millisecond})
	want := map[int64]int64{}
	for i := range int64(300) {
		if id := i % 7; i%23 == 0 {
			r.ok(batcher.Delete(pairBatch(id, id+1, i)))
			delete(want, id)
		} else {
			r.ok(batcher.Upsert(pairBatch(id, id+1, i)))
			want[id] = i
		}
	}
	r.ok(batcher.Flush())
	r.wantRows(table, want)

	r.ok(batcher.Upsert(pairBatch(100, 101, 1)))
	r.await("the timer to write", func() bool {
		v, err := counterCall{key: 100}.run(r, table)
		return err == nil && v == 1
	})
	r.ok(batcher.Close())
	r.wantClass(batcher.Upsert(pairBatch(0, 1, 1)), tarn.ErrClosed)

	failing := table.NewBatcher(r.ctx, tarn.BatcherOptions{MaxDelay: time.Hour})
	r.ok(failing.Upsert(array.NewRecordBatch(arrow.NewSchema(pairSchema.Fields()[1:], nil), pairBatch(0, 1, 1).Columns()[1:], 1)))
	r.wantClass(failing.Upsert(pairBatch(0, 1, 1)), tarn.ErrInvalid)
	r.wantClass(failing.Close(), tarn.ErrInvalid)
}

func TestABatchThatCannotBeSentWholeWritesNothing(t *testing.T) {
	r := newRig(t, server.Config{})
	columns, err := tarn.ParseSchema("id long, v binary")
	r.ok(err)
	table := r.create(tarn.TableSpec{Schema: columns, Key: []string{"id"}})
	b := array.NewRecordBuilder(memory.DefaultAllocator, columns)
	for id, size := range []int{1, 2 << 20, 1, 33 << 20} {
		b.Field(0).(*array.Int64Builder).Append(int64(id))
		b.Field(1).(*array.BinaryBuilder).Append(make([]byte, size))
	}
	_, err = table.Upsert(r.ctx, b.NewRecordBatch())
	r.wantClass(err, tarn.ErrInvalid)
	r.restart()
	if count, err := table.Count(r.ctx, tarn.Query{}); err != nil || count != 0 {
		t.Fatalf("the table has %d rows: %v", count, err)
	}
}
