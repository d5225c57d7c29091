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
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
	"github.com/tarn-db/tarn/server"
)

// pastRig has a snapshot of 10 rows with v = 1, a later one, and an untiered tail.
func pastRig(t *testing.T, config server.Config) (r *rig, table *tarn.Table, first tarn.Snapshot) {
	r = newRig(t, config)
	table = r.create(tarn.TableSpec{Buckets: 3})
	r.put(table, 0, 10, 1)
	r.tier(table)
	snapshots, err := table.Snapshots(r.ctx)
	r.ok(err)
	first = snapshots[len(snapshots)-1]
	r.await("the next millisecond", func() bool { return time.Since(first.Time) > time.Millisecond })
	r.put(table, 5, 15, 2)
	r.tier(table)
	r.put(table, 0, 20, 3)
	return r, table, first
}

func (r *rig) wantFirstRows(got map[int64]int64, err error) {
	r.Helper()
	if r.ok(err); !maps.Equal(got, pairMap(0, 10, 1)) {
		r.Fatalf("the first snapshot has %v", got)
	}
}

func TestPastSnapshotIsReadEveryWay(t *testing.T) {
	r, direct, first := pastRig(t, server.Config{})
	for _, query := range []tarn.Query{{SnapshotID: first.ID}, {AsOf: first.Time}} {
		plan, err := direct.Plan(r.ctx, query)
		r.ok(err)
		splits, err := plan.Splits(2)
		r.ok(err)
		for _, table := range []*tarn.Table{direct, r.open(tarn.WithScansViaServer())} {
			r.wantFirstRows(readPairs(table.Scan(r.ctx, query)))
			count, err := table.Count(r.ctx, query)
			if r.ok(err); count != 10 {
				t.Errorf("%+v counts %d rows", query, count)
			}
			joined := map[int64]int64{}
			for _, split := range splits {
				part, err := readPairs(table.ReadSplit(r.ctx, split))
				r.ok(err)
				maps.Copy(joined, part)
			}
			r.wantFirstRows(joined, nil)
			_, err = table.Scan(r.ctx, tarn.Query{AsOf: first.Time.Add(-time.Millisecond)})
			r.wantClass(err, tarn.ErrInvalid)
		}
		plan.Close()
	}
	get := func(member string) (map[int64]int64, error) {
		call, err := flight.NewFlightServiceClient(r.dial()).DoGet(r.ctx, &flight.Ticket{Ticket: fmt.Appendf(nil, `{"table": "t", %s}`, member)})
		r.ok(err)
		return readPairs(flight.NewRecordReader(call))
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
	r, direct, first := pastRig(t, server.Config{})
	query, tables := tarn.Query{SnapshotID: first.ID, RowID: true, Where: "id = 0"}, []*tarn.Table{direct, r.open(tarn.WithScansViaServer())}
	for _, table := range tables {
		rowIDs, err := readPairs(table.Scan(r.ctx, query))
		if r.ok(err); !maps.Equal(rowIDs, map[int64]int64{0: 0}) {
			t.Errorf("the first row has the RowIds %v", rowIDs)
		}
	}
	r.ok(filepath.WalkDir(filepath.Join(r.config.Dir, "lake"), func(path string, _ os.DirEntry, err error) error {
		if err == nil && filepath.Base(filepath.Dir(path)) == "rowpos" {
			err = os.Remove(path)
		}
		return err
	}))
	for _, table := range tables {
		_, err := table.Scan(r.ctx, query)
		if r.wantClass(err, tarn.ErrInvalid); !strings.Contains(err.Error(), "no longer kept") {
			t.Error(err)
		}
	}
}

func TestPastLeaseIsRenewedAcrossARestart(t *testing.T) {
	r, _, first := pastRig(t, server.Config{LeaseTerm: time.Hour})
	lease, err := r.tablets().AcquireLease(r.ctx, &tarnv1.AcquireLeaseRequest{Table: "t", AsOf: timestamppb.New(first.Time)})
	if r.ok(err); lease.GetSnapshotId() != first.ID {
		t.Fatalf("snapshot %d was leased, not %d", lease.GetSnapshotId(), first.ID)
	}
	r.restart()
	r.ok(r.renew(lease.GetLeaseId()))
}
