package server_test

import (
	"context"
	"io"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/flight"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/rpc/arrowwire"
	"github.com/tarn-db/tarn/internal/testing/servertest"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
	"github.com/tarn-db/tarn/server"
)

func (r *rig) pairs(from, to int64) []byte {
	message, err := arrowwire.Whole(servertest.PairSchema, servertest.PairBatch(from, to, 1))
	r.OK(err)
	return message
}

// sendAll makes a call of these messages, and returns how it ends.
func sendAll[Request, Reply any](r *rig, open func(context.Context, ...grpc.CallOption) (grpc.BidiStreamingClient[Request, Reply], error), messages ...*Request) error {
	call, err := open(r.Ctx)
	r.OK(err)
	for _, message := range messages {
		_ = call.Send(message) // A receive says why it failed.
	}
	r.OK(call.CloseSend())
	return errs.Ignore(endOf(call.Recv), io.EOF)
}

func TestR19AnAttemptThatArrivesAfterItWasSettledIsRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t, server.Config{})
	table, rows := r.Create(servertest.Summing(2)), tarnv1.NewRowServiceClient(r.dial())
	settled, err := rows.SettleTransaction(r.Ctx, &tarnv1.SettleTransactionRequest{Id: "x"})
	if r.OK(err); settled.GetResult().GetCommitted() {
		t.Fatal("an id that was never sent has committed")
	}
	r.Restart()
	rows = tarnv1.NewRowServiceClient(r.dial())
	attempt := &tarnv1.LoadRequest{Table: "t", Id: "x", Settled: new(uint32(0)), ArrowIpc: r.pairs(0, 10)}
	r.wantCode(sendAll(r, rows.Load, attempt), codes.Unavailable)
	r.WantRows(table, nil)
	attempt.Settled = &settled.Result.Settled
	r.OK(sendAll(r, rows.Load, attempt))
	r.OK(sendAll(r, rows.Load, attempt))
	r.WantRows(table, servertest.PairMap(0, 10, 1))
}

func TestR17ACallThatEndsEarlyWritesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, server.Config{})
	table, rows := r.Create(servertest.Summing(2)), tarnv1.NewRowServiceClient(r.dial())
	half, stated := r.pairs(0, 10), new(int64(20))

	write, err := rows.Write(r.Ctx)
	r.OK(err)
	r.OK(write.Send(&tarnv1.WriteRequest{Table: "t", Rows: stated, ArrowIpc: half}))
	_, err = write.CloseAndRecv()
	r.wantCode(err, codes.InvalidArgument)
	r.wantCode(sendAll(r, rows.Load, &tarnv1.LoadRequest{Table: "t", Rows: stated, ArrowIpc: half}), codes.InvalidArgument)

	begin := &tarnv1.TransactRequest{Write: &tarnv1.LoadRequest{Table: "t"}, ArrowIpc: half}
	counted := &tarnv1.TransactRequest{Write: &tarnv1.LoadRequest{Table: "t", Rows: stated}, ArrowIpc: half}
	rest, commit := &tarnv1.TransactRequest{ArrowIpc: r.pairs(10, 20)}, &tarnv1.TransactRequest{Commit: true}
	for _, messages := range [][]*tarnv1.TransactRequest{{}, {begin}, {begin, rest}, {counted, commit}, {rest, commit}, {rest, begin, commit}} {
		r.wantCode(sendAll(r, rows.Transact, messages...), codes.InvalidArgument)
	}
	r.WantRows(table, nil)
	r.OK(sendAll(r, rows.Transact, counted, rest, commit))
	r.WantRows(table, servertest.PairMap(0, 20, 1))
}

func TestR17APutThatIsCutOffWritesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, server.Config{})
	table := r.Create(servertest.Summing(2))
	for _, cut := range []func(){r.Relay.Drop, r.Restart} {
		conn, err := grpc.NewClient("passthrough:///"+r.Relay.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
		r.OK(err)
		put, err := flight.NewClientFromConn(conn, nil).DoPut(r.Ctx)
		r.OK(err)
		w := flight.NewRecordWriter(put, ipc.WithSchema(servertest.PairSchema))
		w.SetFlightDescriptor(&flight.FlightDescriptor{Type: flight.DescriptorPATH, Path: []string{"t"}})
		// More than the call's window, so the server has begun to read.
		for range 8 {
			r.OK(w.Write(servertest.PairBatch(0, 50_000, 1)))
		}
		cut()
		r.wantCode(endOf(put.Recv), codes.Unavailable)
		r.OK(conn.Close())
		r.Restart() // It waits for the handler.
		r.WantRows(table, nil)
	}
}

func TestSequenceNumberOutlastsARestart(t *testing.T) {
	t.Parallel()
	r := newRig(t, server.Config{})
	table := r.Create(servertest.Summing(3))
	for _, replayed := range []int64{0, 10} {
		result, err := table.Upsert(r.Ctx, servertest.PairBatch(0, 10, 1), tarn.WithSequence("w", 1))
		if r.OK(err); result.Replayed != replayed {
			t.Fatalf("got %+v, want %d rows replayed", result, replayed)
		}
		r.Tier(table)
		r.Restart()
	}
	r.WantRows(table, servertest.PairMap(0, 10, 1))
}
