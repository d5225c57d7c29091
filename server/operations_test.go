package server_test

import (
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/rpc/arrowwire"
	"github.com/tarn-db/tarn/internal/testing/servertest"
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
	table := r.Open(tarn.WithRetryFor(0))
	r.Put(table, 0, 1, 1)
	g.opened = make(chan struct{})
	g.shut.Store(true)
	var writing errgroup.Group
	writing.Go(func() error {
		_, err := table.Upsert(r.Ctx, servertest.PairBatch(0, rows, 2))
		g.reached.Store(true)
		return err
	})
	finish = sync.OnceValue(func() error {
		close(g.opened)
		return writing.Wait()
	})
	r.Cleanup(func() { _ = finish() })
	r.Await("the write to sync", g.reached.Load)
	return finish
}

func TestShutdownDrainsAWriteAndEndsSubscriptions(t *testing.T) {
	t.Parallel()
	var gate syncGate
	r := newRig(t, server.Config{Adjust: gate.install})
	table := r.Create(tarn.TableSpec{})
	finish := gate.holdWrite(r, 10)
	changes, err := tarnv1.NewRowServiceClient(r.dial()).ReadChanges(r.Ctx, &tarnv1.ReadChangesRequest{Table: "t", Follow: true})
	r.OK(err)
	r.Done(changes.Recv())

	var stopping errgroup.Group
	draining := r.Server
	r.Server = nil
	stopping.Go(func() error { return draining.Shutdown(r.Ctx) })
	r.wantCode(endOf(changes.Recv), codes.Unavailable)
	r.OK(finish())
	r.OK(stopping.Wait())
	r.Start()
	r.WantRows(table, servertest.PairMap(0, 10, 2))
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
	r := newRig(t, server.Config{Adjust: gate.install, MemoryBytes: smallestMemory, AdmissionTimeout: 50 * time.Millisecond})
	table := r.Create(servertest.Summing(1))
	finish := gate.holdWrite(r, poolFillingRows)
	_, err := r.Open(tarn.WithRetryFor(0)).Upsert(r.Ctx, servertest.PairBatch(0, 1, 100))
	r.WantClass(err, tarn.ErrRetry)
	r.WantRows(table, servertest.PairMap(0, 1, 1))

	var retrying errgroup.Group
	retrying.Go(func() error {
		_, err := table.Upsert(r.Ctx, servertest.PairBatch(0, 1, 10))
		return err
	})
	r.OK(finish())
	r.OK(retrying.Wait())
	sums, err := servertest.ReadPairs(table.Scan(r.Ctx, tarn.Query{Where: "id = 0"}))
	if err != nil || sums[0] != 13 {
		t.Errorf("got %v, %v, want 13", sums, err)
	}
}

func TestStalledReadersHoldUpNobody(t *testing.T) {
	r := newRig(t, server.Config{MemoryBytes: smallestMemory, AdmissionTimeout: 500 * time.Millisecond})
	table := r.Create(tarn.TableSpec{})
	r.Put(table, 0, poolFillingRows, 1)
	othersGoOn := func(v int64) {
		t.Helper()
		r.Put(table, 0, 1, v)
		r.Tier(table)
		got, err := servertest.ReadPairs(r.Connect().Scan(r.Ctx, "t", tarn.Query{Where: "id = 0"}))
		r.OK(err)
		count, err := table.Count(r.Ctx, tarn.Query{Where: "v > 1"})
		if r.OK(err); got[0] != v || count != 1 {
			t.Fatalf("got %v and a count of %d, want the value %d", got, count, v)
		}
	}
	rows := tarnv1.NewRowServiceClient(r.dial(grpc.WithStaticStreamWindowSize(64 << 10)))

	changes, err := rows.ReadChanges(r.Ctx, &tarnv1.ReadChangesRequest{Table: "t", Follow: true})
	r.OK(err)
	r.Done(changes.Recv())
	othersGoOn(2)
	r.wantCode(endOf(changes.Recv), codes.Unavailable)

	scan, err := rows.Scan(r.Ctx, &tarnv1.ScanRequest{Table: "t"})
	r.OK(err)
	r.Done(scan.Recv())
	othersGoOn(3)
	r.wantCode(endOf(scan.Recv), codes.Unavailable)
}

func TestBadWritesAreRefusedWhole(t *testing.T) {
	t.Parallel()
	r := newRig(t, server.Config{MemoryBytes: smallestMemory})
	table, rows := r.Create(tarn.TableSpec{}), tarnv1.NewRowServiceClient(r.dial())
	write := func(mode tarnv1.WriteMode, messages ...[]byte) error {
		stream, err := rows.Write(r.Ctx)
		r.OK(err)
		for _, message := range messages {
			if err := stream.Send(&tarnv1.WriteRequest{Table: "t", Mode: mode, ArrowIpc: message}); err != io.EOF {
				r.OK(err)
			}
		}
		_, err = stream.CloseAndRecv()
		return err
	}
	good, err := arrowwire.Whole(servertest.PairSchema, servertest.PairBatch(0, 100, 1))
	r.OK(err)
	otherSchema, err := arrowwire.Whole(arrow.NewSchema(servertest.PairSchema.Fields()[:1], nil))
	r.OK(err)
	for _, bad := range [][]byte{nil, []byte("not Arrow at all"), good[:len(good)/2], otherSchema} {
		r.wantCode(write(0, good, bad), codes.InvalidArgument)
	}
	r.wantCode(write(0), codes.InvalidArgument)
	r.wantCode(write(9, good), codes.InvalidArgument)
	r.wantCode(write(0, good, make([]byte, arrowwire.MaxMessageBytes+1)), codes.ResourceExhausted)
	_, err = table.Upsert(r.Ctx, servertest.PairBatch(0, 2*poolFillingRows, 1))
	r.WantClass(err, tarn.ErrInvalid)
	_, err = table.Count(r.Ctx, tarn.Query{Where: strings.Repeat(" ", arrowwire.MaxMessageBytes+1)})
	r.WantClass(err, tarn.ErrInvalid)
	r.WantRows(table, nil)
}

func TestServerTiersByItself(t *testing.T) {
	t.Parallel()
	r := newRig(t, server.Config{})
	db := r.Connect()
	create := func(name string, options map[string]string) *tarn.Table {
		table, err := db.CreateTable(r.Ctx, name, tarn.TableSpec{Schema: servertest.PairSchema, Key: []string{"id"}, Options: options})
		r.OK(err)
		r.Tier(table) // A table's first round is due whatever its options.
		return table
	}
	due := []*tarn.Table{
		create("by_interval", map[string]string{"tier.interval": "10ms", "tier.min-rows": "20", "tier.max-intervals": "1M"}),
		create("by_patience", map[string]string{"tier.interval": "10ms"}),
		create("by_rows", map[string]string{"tier.interval": "1d", "tier.max-rows": "20"}),
		create("by_bytes", map[string]string{"tier.interval": "1d", "tier.max-bytes": "100"}),
	}
	paused := create("paused", map[string]string{"tier.interval": "10ms"})
	r.OK(paused.PauseTiering(r.Ctx))
	r.Restart()
	r.Done(db.Tables(r.Ctx)) // This call is sent again if it meets the old connection, and a create is not.
	trickle := create("trickle", map[string]string{"tier.interval": "10ms", "tier.max-intervals": "1M"})

	// The restart makes one round due for each table, so there are several steps.
	for rows := int64(20); rows <= 60; rows += 20 {
		if rows > 20 { // By now its own first round is over.
			r.Put(trickle, rows-20, rows, 1)
		}
		for _, table := range append(due, paused) {
			r.Put(table, rows-20, rows, 1)
		}
		for _, table := range due {
			r.Await("a round of "+table.Describe().Name, func() bool { return r.LakeRows(table) == rows })
		}
	}
	state, err := paused.Status(r.Ctx)
	if r.OK(err); state.Tiering != "paused" || r.LakeRows(paused) != 0 || r.LakeRows(trickle) != 0 {
		t.Errorf("the paused table is %s with %d rows tiered, and the trickle has %d", state.Tiering, r.LakeRows(paused), r.LakeRows(trickle))
	}
	r.OK(paused.ResumeTiering(r.Ctx))
	r.Await("tiering to resume", func() bool { return r.LakeRows(paused) == 60 })
}
