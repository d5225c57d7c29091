package server_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"google.golang.org/grpc/codes"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/rpc/arrowwire"
	"github.com/tarn-db/tarn/internal/testing/servertest"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
	"github.com/tarn-db/tarn/server"
)

func TestFirstTryOfALoadIsRefusedIfItArrivesLast(t *testing.T) {
	t.Parallel()
	const rows = 600
	r := newRig(t, server.Config{})
	table := r.Create(servertest.Summing(2))
	input, err := array.NewRecordReader(servertest.PairSchema, []arrow.RecordBatch{servertest.PairBatch(0, rows, 1)})
	r.OK(err)
	r.Relay.ToServer.Store(rows)
	r.Done(table.Load(r.Ctx, input, tarn.LoadOptions{}))

	notes, err := filepath.Glob(filepath.Join(r.Config.Dir, "changelog", "*", "*", "loads-retried", "*"))
	if r.OK(err); len(notes) != 1 {
		t.Fatalf("the retry left the notes %q", notes)
	}
	first := &tarnv1.LoadRequest{Table: "t"}
	r.Done(fmt.Sscanf(filepath.Base(notes[0]), "%x-", &first.LoadId))
	first.ArrowIpc, err = arrowwire.Whole(servertest.PairSchema, servertest.PairBatch(0, rows, 1))
	r.OK(err)
	call, err := tarnv1.NewRowServiceClient(r.dial()).Load(r.Ctx)
	r.OK(err)
	r.OK(errors.Join(call.Send(first), call.CloseSend()))
	r.wantCode(endOf(call.Recv), codes.InvalidArgument)
	r.WantRows(table, servertest.PairMap(0, rows, 1))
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
