package server_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow/flight"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/testing/servertest"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
	"github.com/tarn-db/tarn/server"
)

// pastRig has a snapshot of 10 rows with v = 1, a later one, and an untiered tail.
func pastRig(t *testing.T, config server.Config) (r *rig, table *tarn.Table, first tarn.Snapshot) {
	r = newRig(t, config)
	table = r.Create(tarn.TableSpec{Buckets: 3})
	r.Put(table, 0, 10, 1)
	r.Tier(table)
	snapshots, err := table.Snapshots(r.Ctx)
	r.OK(err)
	first = snapshots[len(snapshots)-1]
	r.Await("the next millisecond", func() bool { return time.Since(first.Time) > time.Millisecond })
	r.Put(table, 5, 15, 2)
	r.Tier(table)
	r.Put(table, 0, 20, 3)
	return r, table, first
}

func (r *rig) wantFirstRows(got map[int64]int64, err error) {
	r.Helper()
	if r.OK(err); !maps.Equal(got, servertest.PairMap(0, 10, 1)) {
		r.Fatalf("the first snapshot has %v", got)
	}
}

func TestPastSnapshotIsReadEveryWay(t *testing.T) {
	t.Parallel()
	r, direct, first := pastRig(t, server.Config{})
	for _, query := range []tarn.Query{{SnapshotID: first.ID}, {AsOf: first.Time}} {
		plan, err := direct.Plan(r.Ctx, query)
		r.OK(err)
		splits, err := plan.Splits(2)
		r.OK(err)
		for _, table := range []*tarn.Table{direct, r.Open(tarn.WithScansViaServer())} {
			r.wantFirstRows(servertest.ReadPairs(table.Scan(r.Ctx, query)))
			count, err := table.Count(r.Ctx, query)
			if r.OK(err); count != 10 {
				t.Errorf("%+v counts %d rows", query, count)
			}
			joined := map[int64]int64{}
			for _, split := range splits {
				part, err := servertest.ReadPairs(table.ReadSplit(r.Ctx, split))
				r.OK(err)
				maps.Copy(joined, part)
			}
			r.wantFirstRows(joined, nil)
			_, err = table.Scan(r.Ctx, tarn.Query{AsOf: first.Time.Add(-time.Millisecond)})
			r.WantClass(err, tarn.ErrInvalid)
		}
		plan.Close()
	}
	get := func(member string) (map[int64]int64, error) {
		call, err := flight.NewFlightServiceClient(r.dial()).DoGet(r.Ctx, &flight.Ticket{Ticket: fmt.Appendf(nil, `{"table": "t", %s}`, member)})
		r.OK(err)
		return servertest.ReadPairs(flight.NewRecordReader(call))
	}
	r.wantFirstRows(get(fmt.Sprintf(`"snapshot_id": %d`, first.ID)))
	r.wantFirstRows(get(fmt.Sprintf(`"snapshot_id": "%d"`, first.ID)))
	r.wantFirstRows(get(fmt.Sprintf(`"as_of": %q`, first.Time.Format(time.RFC3339Nano))))
	for _, member := range []string{`"snapshot_id": 0`, `"snapshot_id": 1.5e18`, `"snapshot_id": 7`, `"as_of": "noon"`} {
		_, err := get(member)
		r.wantCode(err, codes.InvalidArgument)
	}
}

func TestPastRowIDsNeedTheirSSTs(t *testing.T) {
	t.Parallel()
	r, direct, first := pastRig(t, server.Config{})
	query, tables := tarn.Query{SnapshotID: first.ID, RowID: true, Where: "id = 0"}, []*tarn.Table{direct, r.Open(tarn.WithScansViaServer())}
	for _, table := range tables {
		rowIDs, err := servertest.ReadPairs(table.Scan(r.Ctx, query))
		if r.OK(err); !maps.Equal(rowIDs, map[int64]int64{0: 0}) {
			t.Errorf("the first row has the RowIds %v", rowIDs)
		}
	}
	r.OK(filepath.WalkDir(filepath.Join(r.Config.Dir, "lake"), func(path string, _ os.DirEntry, err error) error {
		if err == nil && filepath.Base(filepath.Dir(path)) == "rowpos" {
			err = os.Remove(path)
		}
		return err
	}))
	for _, table := range tables {
		_, err := table.Scan(r.Ctx, query)
		if r.WantClass(err, tarn.ErrInvalid); !strings.Contains(err.Error(), "no longer kept") {
			t.Error(err)
		}
	}
}

func TestPastLeaseIsRenewedAcrossARestart(t *testing.T) {
	t.Parallel()
	r, _, first := pastRig(t, server.Config{LeaseTerm: time.Hour})
	lease, err := r.tablets().AcquireLease(r.Ctx, &tarnv1.AcquireLeaseRequest{Table: "t", AsOf: timestamppb.New(first.Time)})
	if r.OK(err); lease.GetSnapshotId() != first.ID {
		t.Fatalf("snapshot %d was leased, not %d", lease.GetSnapshotId(), first.ID)
	}
	r.Restart()
	r.OK(r.renew(lease.GetLeaseId()))
}
