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
	"github.com/tarn-db/tarn/server"
)

// onS3 returns the configuration of a server whose lake and changelogs lie in a bucket.
func onS3(t *testing.T) server.Config {
	watchForLeaks(t)
	s3test.Start(t).Setenv(t)
	return server.Config{Lake: "s3://" + s3test.Bucket + "/lake", HTTP: "127.0.0.1:0", Cluster: server.ClusterConfig{Changelog: store.NewMemory(env.System())}}
}

func TestAFoldersTablesMoveIn(t *testing.T) {
	config := onS3(t)
	r := startRig(t, server.Config{Lake: config.Lake})
	table := r.create(tarn.TableSpec{})
	r.put(table, 0, 10, 1)
	r.halt()

	// A start that fails leaves the lake the folder's.
	refused := r.config
	refused.Cluster = server.ClusterConfig{Changelog: store.NewFolder(vfs.Default, t.TempDir(), env.System())}
	_, err := server.Start(refused)
	r.wantClass(err, tarn.ErrInvalid)
	if !testing.Short() {
		refused.Cluster = server.ClusterConfig{Changelog: config.Cluster.Changelog, NodeID: "n", NodeTerm: time.Second, Etcd: etcd.Config{Endpoints: []string{r.relay.Addr().String()}}}
		_, err = server.Start(refused)
		r.wantClass(err, tarn.ErrRetry)
	}
	r.start()
	r.put(table, 10, 20, 1)
	r.halt()

	r.config.Cluster = config.Cluster
	r.start()
	r.put(table, 20, 30, 1)
	r.config.Dir = t.TempDir()
	r.restart()
	r.wantRows(r.open(), pairMap(0, 30, 1))
}

func TestR16ALoneServerStopsOnceAnotherHasStarted(t *testing.T) {
	first := startRig(t, onS3(t))
	first.put(first.create(tarn.TableSpec{}), 0, 10, 1)
	db := first.connect(tarn.WithRetryFor(0))
	stale := first.open(tarn.WithRetryFor(0))

	// The drop deletes the fences, which would otherwise stop the first.
	second := startRig(t, first.config)
	second.ok(second.connect().DropTable(second.ctx, "t"))
	table := second.create(tarn.TableSpec{})
	second.put(table, 5, 7, 2)

	_, err := stale.Get(first.ctx, 1)
	first.wantClass(err, tarn.ErrRetry)
	_, err = stale.Upsert(first.ctx, pairBatch(0, 1, 3))
	first.wantClass(err, tarn.ErrRetry)
	first.wantClass(db.DropTable(first.ctx, "t"), tarn.ErrRetry)
	_, err = db.CreateTable(first.ctx, "u", tarn.TableSpec{Schema: pairSchema, Key: []string{"id"}})
	first.wantClass(err, tarn.ErrRetry)
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + first.server.HTTPAddr() + "/healthz")
	first.ok(err)
	if first.ok(response.Body.Close()); response.StatusCode != http.StatusServiceUnavailable {
		t.Errorf("the first server's health is %s", response.Status)
	}
	second.wantRows(table, pairMap(5, 7, 2))
}

func TestR16ALoneServerDoesNotStartBesideACluster(t *testing.T) {
	alone := onS3(t)
	shared := alone
	shared.Cluster.Registry, shared.Cluster.NodeID = membership.NewMemory(), "n"
	node := startRig(t, shared)
	table := node.create(tarn.TableSpec{})
	node.put(table, 0, 10, 1)

	alone.Dir, alone.Listen = t.TempDir(), "127.0.0.1:0"
	_, err := server.Start(alone)
	node.wantClass(err, tarn.ErrInvalid)
	node.put(table, 10, 20, 1)
	node.halt()

	_, named, _ := strings.Cut(err.Error(), "then delete ")
	key, err := alone.Cluster.Changelog.Key(named)
	node.ok(err)
	node.ok(alone.Cluster.Changelog.Delete(node.ctx, key))
	successor := startRig(t, alone)
	successor.wantRows(successor.open(), pairMap(0, 20, 1))
}
