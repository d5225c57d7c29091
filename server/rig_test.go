package server_test

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/server"
)

// ample is how long a test waits for what must happen.
const ample = 2 * time.Minute

// rig is a server on a folder, behind a relay whose address outlasts restarts.
// Its test fails if a goroutine is left at the end.
type rig struct {
	*testing.T
	ctx    context.Context
	config server.Config
	server *server.Server
	relay  *relay
}

func newRig(t *testing.T, config server.Config) *rig {
	watchForLeaks(t)
	return startRig(t, config)
}

func watchForLeaks(t *testing.T) {
	before := goleak.IgnoreCurrent()
	t.Cleanup(func() {
		err := goleak.Find(before)
		for began := time.Now(); err != nil && time.Since(began) < ample/4; {
			err = goleak.Find(before)
		}
		if err != nil {
			t.Error(err)
		}
	})
}

func startRig(t *testing.T, config server.Config) *rig {
	config.Dir, config.Listen, config.Logger = t.TempDir(), "127.0.0.1:0", slog.New(slog.DiscardHandler)
	r := &rig{T: t, ctx: t.Context(), config: config, relay: newRelay(t)}
	r.start()
	t.Cleanup(r.halt)
	return r
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) done(_ any, err error) {
	r.Helper()
	r.ok(err)
}

func (r *rig) wantClass(err, class error) {
	r.Helper()
	if !errors.Is(err, class) {
		r.Fatalf("got %v, want an error of class %q", err, class)
	}
}

func (r *rig) wantCode(err error, code codes.Code) {
	r.Helper()
	if status.Code(err) != code {
		r.Fatalf("got %v, want %s", err, code)
	}
}

func (r *rig) await(what string, happened func() bool) {
	r.Helper()
	for began := time.Now(); !happened(); time.Sleep(5 * time.Millisecond) {
		if time.Since(began) > ample {
			r.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (r *rig) start() {
	var err error
	r.server, err = server.Start(r.config)
	r.ok(err)
	r.relay.target.Store(new(r.server.Addr()))
}

// halt stops the server without letting its calls finish.
func (r *rig) halt() {
	if stopping := r.server; stopping != nil {
		r.server = nil
		r.relay.target.Store(nil)
		ended, cancel := context.WithCancel(context.Background())
		cancel()
		r.ok(stopping.Shutdown(ended))
	}
}

func (r *rig) restart() {
	r.halt()
	r.start()
}

func (r *rig) connect(options ...tarn.Option) *tarn.DB {
	db, err := tarn.Connect(r.ctx, r.relay.Addr().String(), append([]tarn.Option{tarn.WithRetryFor(ample)}, options...)...)
	r.ok(err)
	r.Cleanup(func() { r.ok(db.Close()) })
	return db
}

// dial returns a gRPC connection that has no setting of Tarn's.
func (r *rig) dial(options ...grpc.DialOption) *grpc.ClientConn {
	conn, err := grpc.NewClient("passthrough:///"+r.server.Addr(), append(options, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	r.ok(err)
	r.Cleanup(func() { r.ok(conn.Close()) })
	return conn
}

// create makes the table t, keyed by id, which is tiered only when the test asks.
func (r *rig) create(spec tarn.TableSpec) *tarn.Table {
	spec.Schema, spec.Key = pairSchema, []string{"id"}
	table, err := r.connect().CreateTable(r.ctx, "t", spec)
	r.ok(err)
	r.ok(table.PauseTiering(r.ctx))
	return table
}

// open returns t on a connection of its own.
func (r *rig) open(options ...tarn.Option) *tarn.Table {
	table, err := r.connect(options...).Table(r.ctx, "t")
	r.ok(err)
	return table
}

func (r *rig) put(table *tarn.Table, from, to, v int64) {
	r.Helper()
	r.done(table.Upsert(r.ctx, pairBatch(from, to, v), tarn.WithPartial()))
}

func (r *rig) tier(table *tarn.Table) int64 {
	r.Helper()
	round, err := table.Tier(r.ctx)
	r.ok(err)
	return round.SnapshotID
}

func (r *rig) wantRows(table *tarn.Table, want map[int64]int64) {
	r.Helper()
	got, err := readPairs(table.Scan(r.ctx, tarn.Query{}))
	if r.ok(err); !maps.Equal(got, want) {
		r.Fatalf("the table has %v, want %v", got, want)
	}
}

var pairSchema = arrow.NewSchema([]arrow.Field{
	{Name: "id", Type: arrow.PrimitiveTypes.Int64}, {Name: "v", Type: arrow.PrimitiveTypes.Int64, Nullable: true},
}, nil)

// summing makes a write that is applied twice show.
func summing(buckets int) tarn.TableSpec {
	return tarn.TableSpec{Buckets: buckets, Merge: "aggregate", Aggregates: map[string]string{"v": "sum"}}
}

// pairBatch and pairMap give each id in [from, to) the value v.
func pairBatch(from, to, v int64) arrow.RecordBatch {
	b := array.NewRecordBuilder(memory.DefaultAllocator, pairSchema)
	defer b.Release()
	for id := from; id < to; id++ {
		b.Field(0).(*array.Int64Builder).Append(id)
		b.Field(1).(*array.Int64Builder).Append(v)
	}
	return b.NewRecordBatch()
}

func pairMap(from, to, v int64) map[int64]int64 {
	pairs := map[int64]int64{}
	for id := from; id < to; id++ {
		pairs[id] = v
	}
	return pairs
}

func longsOf(batch arrow.RecordBatch, column int) []int64 {
	return batch.Column(column).(*array.Int64).Int64Values()
}

// readPairs maps the first column to the last.
func readPairs(rows array.RecordReader, err error) (map[int64]int64, error) {
	if err != nil {
		return nil, err
	}
	defer rows.Release()
	pairs := map[int64]int64{}
	for rows.Next() {
		batch := rows.RecordBatch()
		for i, id := range longsOf(batch, 0) {
			if _, doubled := pairs[id]; doubled {
				return nil, errors.New("a row came twice")
			}
			pairs[id] = longsOf(batch, int(batch.NumCols())-1)[i]
		}
	}
	return pairs, rows.Err()
}

// relay passes TCP connections on to a target, and breaks them on request.
type relay struct {
	net.Listener
	target atomic.Pointer[string]
	// toServer and toClient, if positive, count down the bytes until a connection breaks.
	toServer, toClient atomic.Int64
	conns              sync.Map
}

func newRelay(t *testing.T) *relay {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p := &relay{Listener: listener}
	var accepting, passing sync.WaitGroup
	accepting.Go(func() {
		for {
			client, err := p.Accept()
			if err != nil {
				return
			}
			var served net.Conn
			if target := p.target.Load(); target != nil {
				served, _ = net.Dial("tcp", *target)
			}
			if served == nil {
				_ = client.Close()
				continue
			}
			p.conns.Store(client, nil)
			passing.Go(func() { p.pass(client, served, &p.toServer) })
			passing.Go(func() { p.pass(served, client, &p.toClient) })
		}
	})
	t.Cleanup(func() {
		_ = p.Close()
		accepting.Wait()
		p.drop()
		passing.Wait()
	})
	return p
}

func (p *relay) pass(from, to net.Conn, budget *atomic.Int64) {
	defer func() {
		_, _ = from.Close(), to.Close()
		p.conns.Delete(from)
	}()
	for buffer := make([]byte, 32<<10); ; {
		n, err := from.Read(buffer)
		if left := budget.Load(); left > 0 {
			if budget.Store(max(left-int64(n), 0)); left <= int64(n) {
				n, err = int(left), net.ErrClosed
			}
		}
		if _, failed := to.Write(buffer[:n]); err != nil || failed != nil {
			return
		}
	}
}

func (p *relay) drop() {
	for conn := range p.conns.Range {
		_ = conn.(net.Conn).Close()
	}
}
