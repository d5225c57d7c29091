package server_test

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow/flight"
	"google.golang.org/grpc/codes"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/cluster/membership"
	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/internal/testing/servertest"
	"github.com/tarn-db/tarn/internal/testing/testbed"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
	"github.com/tarn-db/tarn/server"
)

// pinFirstRows pins ten rows with v = 1, half of them untiered, and then leaves nothing else that keeps them.
func (r *rig) pinFirstRows(db *tarn.DB, table *tarn.Table) tarn.Pin {
	r.Put(table, 0, 5, 1)
	r.Tier(table)
	r.Put(table, 5, 10, 1)
	pin, err := db.Pin(r.Ctx, "", tarn.PinOptions{})
	r.OK(err)
	r.Put(table, 0, 20, 2)
	r.Tier(table)
	return pin
}

func TestR18PinIsReadEveryWayAfterARestart(t *testing.T) {
	t.Parallel()
	for _, format := range []string{"iceberg", "paimon"} {
		t.Run(format, func(t *testing.T) {
			t.Parallel()
			// The earlier server's leases would keep the rows too.
			r := newRig(t, server.Config{Adjust: func(c *engine.Config) { c.KeepPinsUntil = time.Time{} }})
			direct := r.Create(tarn.TableSpec{Buckets: 3, Format: format})
			pin := r.pinFirstRows(r.Connect(), direct)
			r.OK(direct.RenameColumn(r.Ctx, "v", "w"))
			r.Restart()
			r.Tier(direct)
			r.Done(direct.GC(r.Ctx, tarn.GCOptions{OlderThan: new(time.Duration(0))}))

			query := tarn.Query{At: pin.ID}
			plan, err := direct.Plan(r.Ctx, query)
			r.OK(err)
			defer plan.Close()
			splits, err := plan.Splits(2)
			r.OK(err)
			for _, table := range []*tarn.Table{direct, r.Open(tarn.WithScansViaServer())} {
				r.wantFirstRows(servertest.ReadPairs(table.Scan(r.Ctx, query)))
				count, err := table.Count(r.Ctx, tarn.Query{At: pin.ID, Where: "v = 1 AND id >= 4"})
				if r.OK(err); count != 6 {
					t.Errorf("the filter counts %d rows at the pin", count)
				}
				joined := map[int64]int64{}
				for _, split := range splits {
					part, err := servertest.ReadPairs(table.ReadSplit(r.Ctx, split))
					r.OK(err)
					maps.Copy(joined, part)
				}
				r.wantFirstRows(joined, nil)
				_, err = table.Scan(r.Ctx, tarn.Query{At: pin.ID, LakeOnly: true})
				r.WantClass(err, tarn.ErrInvalid)
			}

			flights := flight.NewFlightServiceClient(r.dial())
			get := func(ticket []byte) (map[int64]int64, error) {
				call, err := flights.DoGet(r.Ctx, &flight.Ticket{Ticket: ticket})
				r.OK(err)
				return servertest.ReadPairs(flight.NewRecordReader(call))
			}
			info, err := flights.GetFlightInfo(r.Ctx, &flight.FlightDescriptor{Type: flight.DescriptorCMD, Cmd: fmt.Appendf(nil, `{"table": "t", "at": %q}`, pin.ID)})
			r.OK(err)
			ticket := info.GetEndpoint()[0].GetTicket().GetTicket()
			r.wantFirstRows(get(ticket))
			_, err = get([]byte(`{"table": "t", "at": ""}`))
			r.wantCode(err, codes.InvalidArgument)
			r.Done(tarnv1.NewRowServiceClient(r.dial()).Unpin(r.Ctx, &tarnv1.UnpinRequest{Id: pin.ID}))
			_, err = get(ticket)
			r.wantCode(err, codes.InvalidArgument)
		})
	}
}

func TestR18PinIsServedByAnyNodeAndOutlivesItsCoordinator(t *testing.T) {
	t.Parallel()
	r, dir := &rig{Rig: &servertest.Rig{T: t, Ctx: t.Context()}}, t.TempDir()
	changelog, registry, nodes := store.NewMemory(env.System()), membership.NewMemory(), map[string]*server.Server{}
	halt := func(id string) {
		ended, cancel := context.WithCancel(context.Background())
		cancel()
		r.OK(nodes[id].Shutdown(ended))
		delete(nodes, id)
	}
	dbs := map[string]*tarn.DB{}
	t.Cleanup(func() {
		for _, db := range dbs {
			r.OK(db.Close())
		}
		for id := range nodes {
			halt(id)
		}
	})
	for _, id := range []string{"n1", "n2", "n3"} {
		s, err := server.Start(server.Config{
			Dir: filepath.Join(dir, id), Lake: filepath.Join(dir, "lake"), Listen: "127.0.0.1:0", HTTP: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler),
			Cluster: server.ClusterConfig{Changelog: changelog, Registry: registry, NodeID: id},
		})
		r.OK(err)
		nodes[id] = s
		db, err := tarn.Connect(r.Ctx, s.Addr())
		r.OK(err)
		dbs[id] = db
	}
	table, err := dbs["n1"].CreateTable(r.Ctx, "t", tarn.TableSpec{Schema: servertest.PairSchema, Key: []string{"id"}, Buckets: 3})
	r.OK(err)
	pin := r.pinFirstRows(dbs["n1"], table)
	readEverywhere := func() {
		for id, node := range nodes {
			r.wantFirstRows(servertest.ReadPairs(dbs[id].Scan(r.Ctx, "t", tarn.Query{At: pin.ID})))
			tables := "http://" + node.HTTPAddr() + "/pins/" + pin.ID + "/v1/namespaces/default/tables"
			for url, want := range map[string]string{tables: `"name":"t"`, tables + "/t": `"total-records":"10"`} {
				var reply string
				r.Await("the catalog's reply", func() bool {
					reply, err = testbed.Get(r.Ctx, url)
					return err == nil
				})
				if !strings.Contains(reply, want) {
					t.Errorf("%s of node %s lacks %s: %s", url, id, want, reply)
				}
			}
		}
	}
	readEverywhere()
	cluster, err := dbs["n1"].Cluster(r.Ctx)
	r.OK(err)
	halt(cluster.Tables[0].Coordinator)
	readEverywhere()
	// One of the two that are left must forward these.
	for id := range nodes {
		r.Server = nodes[id]
		rows := tarnv1.NewRowServiceClient(r.dial())
		var taken *tarnv1.PinResponse
		r.Await("a pin", func() bool {
			taken, err = rows.Pin(r.Ctx, &tarnv1.PinRequest{})
			return err == nil
		})
		r.Done(testbed.Get(r.Ctx, "http://"+nodes[id].HTTPAddr()+taken.GetCatalogPath()+"/v1/config"))
		r.Done(rows.Unpin(r.Ctx, &tarnv1.UnpinRequest{Id: taken.GetId()}))
		_, err = dbs[id].Count(r.Ctx, "t", tarn.Query{At: taken.GetId()})
		r.WantClass(err, tarn.ErrInvalid)
	}
}
