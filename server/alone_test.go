package server_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/cluster/etcd"
	"github.com/tarn-db/tarn/cluster/membership"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/internal/testing/s3test"
	"github.com/tarn-db/tarn/internal/testing/servertest"
	"github.com/tarn-db/tarn/server"
)

// onS3 returns the configuration of a server whose lake and changelogs lie in a bucket.
func onS3(t *testing.T) server.Config {
	s3test.Start(t).Setenv(t)
	return server.Config{Lake: "s3://" + s3test.Bucket + "/lake", HTTP: "127.0.0.1:0", Cluster: server.ClusterConfig{Changelog: store.NewMemory(env.System())}}
}

func TestAFoldersTablesMoveIn(t *testing.T) {
	config := onS3(t)
	r := newRig(t, server.Config{Lake: config.Lake})
	table := r.Create(tarn.TableSpec{})
	r.Put(table, 0, 10, 1)
	r.Halt()

	// A start that fails leaves the lake the folder's.
	refused := r.Config
	refused.Cluster = server.ClusterConfig{Changelog: store.NewFolder(vfs.Default, t.TempDir(), env.System())}
	_, err := server.Start(refused)
	r.WantClass(err, tarn.ErrInvalid)
	if !testing.Short() {
		refused.Cluster = server.ClusterConfig{Changelog: config.Cluster.Changelog, NodeID: "n", NodeTerm: time.Second, Etcd: etcd.Config{Endpoints: []string{r.Relay.Addr().String()}}}
		_, err = server.Start(refused)
		r.WantClass(err, tarn.ErrRetry)
	}
	r.Start()
	r.Put(table, 10, 20, 1)
	r.Halt()

	r.Config.Cluster = config.Cluster
	r.Start()
	r.Put(table, 20, 30, 1)
	r.Config.Dir = t.TempDir()
	r.Restart()
	r.WantRows(r.Open(), servertest.PairMap(0, 30, 1))
}

func TestR16ALoneServerStopsOnceAnotherHasStarted(t *testing.T) {
	first := newRig(t, onS3(t))
	first.Put(first.Create(tarn.TableSpec{}), 0, 10, 1)
	db := first.Connect(tarn.WithRetryFor(0))
	stale := first.Open(tarn.WithRetryFor(0))

	// The drop deletes the fences, which would otherwise stop the first.
	second := newRig(t, first.Config)
	second.OK(second.Connect().DropTable(second.Ctx, "t"))
	table := second.Create(tarn.TableSpec{})
	second.Put(table, 5, 7, 2)

	_, err := stale.Get(first.Ctx, 1)
	first.WantClass(err, tarn.ErrRetry)
	_, err = stale.Upsert(first.Ctx, servertest.PairBatch(0, 1, 3))
	first.WantClass(err, tarn.ErrRetry)
	first.WantClass(db.DropTable(first.Ctx, "t"), tarn.ErrRetry)
	_, err = db.CreateTable(first.Ctx, "u", tarn.TableSpec{Schema: servertest.PairSchema, Key: []string{"id"}})
	first.WantClass(err, tarn.ErrRetry)
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + first.Server.HTTPAddr() + "/healthz")
	first.OK(err)
	if first.OK(response.Body.Close()); response.StatusCode != http.StatusServiceUnavailable {
		t.Errorf("the first server's health is %s", response.Status)
	}
	second.WantRows(table, servertest.PairMap(5, 7, 2))
}

func TestR16ALoneServerDoesNotStartBesideACluster(t *testing.T) {
	alone := onS3(t)
	shared := alone
	shared.Cluster.Registry, shared.Cluster.NodeID = membership.NewMemory(), "n"
	node := newRig(t, shared)
	table := node.Create(tarn.TableSpec{})
	node.Put(table, 0, 10, 1)

	alone.Dir, alone.Listen = t.TempDir(), "127.0.0.1:0"
	_, err := server.Start(alone)
	node.WantClass(err, tarn.ErrInvalid)
	node.Put(table, 10, 20, 1)
	node.Halt()

	_, named, _ := strings.Cut(err.Error(), "then delete ")
	key, err := alone.Cluster.Changelog.Key(named)
	node.OK(err)
	node.OK(alone.Cluster.Changelog.Delete(node.Ctx, key))
	successor := newRig(t, alone)
	successor.WantRows(successor.Open(), servertest.PairMap(0, 20, 1))
}
