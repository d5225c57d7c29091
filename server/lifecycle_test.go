package server_test

import (
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/tarn-db/tarn"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
	"github.com/tarn-db/tarn/server"
)

func TestDrainingServerFinishesALeasedReadAndTakesNoOther(t *testing.T) {
	t.Parallel()
	r := newRig(t, server.Config{})
	r.Put(r.Create(tarn.TableSpec{}), 0, 10, 1)
	conn := r.dial()
	tablets := tarnv1.NewTabletServiceClient(conn)
	lease, err := tablets.AcquireLease(r.Ctx, &tarnv1.AcquireLeaseRequest{Table: "t"})
	r.OK(err)

	var stopping errgroup.Group
	draining := r.Server
	r.Server = nil
	stopping.Go(func() error { return draining.Shutdown(r.Ctx) })
	r.Await("new calls to be refused", func() bool {
		_, err := tarnv1.NewTableServiceClient(conn).ListTables(r.Ctx, &tarnv1.ListTablesRequest{})
		return err != nil
	})
	tail, err := tablets.ReadTail(r.Ctx, &tarnv1.ReadTailRequest{Table: "t", ToOffset: 10, FieldIds: []int32{1}})
	r.OK(err)
	r.Done(tail.Recv())
	r.Done(tablets.ReleaseLease(r.Ctx, &tarnv1.ReleaseLeaseRequest{Table: "t", LeaseId: lease.GetLeaseId()}))
	r.OK(stopping.Wait())
}
