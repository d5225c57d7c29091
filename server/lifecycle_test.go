package server_test

import (
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"golang.org/x/sync/errgroup"

	"github.com/tarn-db/tarn"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
	"github.com/tarn-db/tarn/server"
)

func TestHandleDoesNotReachASuccessorOfItsTable(t *testing.T) {
	r := newRig(t, server.Config{})
	old := r.create(tarn.TableSpec{})
	r.ok(r.connect().DropTable(r.ctx, "t"))
	successor := r.create(tarn.TableSpec{})
	_, err := old.Upsert(r.ctx, pairBatch(0, 3, 1))
	r.wantClass(err, tarn.ErrNotFound)
	r.wantClass(old.Subscribe(r.ctx, 0, 0, func(arrow.RecordBatch) error { return nil }), tarn.ErrNotFound)
	r.wantRows(successor, map[int64]int64{})
}

func TestDrainingServerFinishesALeasedReadAndTakesNoOther(t *testing.T) {
	r := newRig(t, server.Config{})
	r.put(r.create(tarn.TableSpec{}), 0, 10, 1)
	conn := r.dial()
	tablets := tarnv1.NewTabletServiceClient(conn)
	lease, err := tablets.AcquireLease(r.ctx, &tarnv1.AcquireLeaseRequest{Table: "t"})
	r.ok(err)

	var stopping errgroup.Group
	draining := r.server
	r.server = nil
	stopping.Go(func() error { return draining.Shutdown(r.ctx) })
	r.await("new calls to be refused", func() bool {
		_, err := tarnv1.NewTableServiceClient(conn).ListTables(r.ctx, &tarnv1.ListTablesRequest{})
		return err != nil
	})
	tail, err := tablets.ReadTail(r.ctx, &tarnv1.ReadTailRequest{Table: "t", ToOffset: 10, FieldIds: []int32{1}})
	r.ok(err)
	r.done(tail.Recv())
	r.done(tablets.ReleaseLease(r.ctx, &tarnv1.ReleaseLeaseRequest{Table: "t", LeaseId: lease.GetLeaseId()}))
	r.ok(stopping.Wait())
}
