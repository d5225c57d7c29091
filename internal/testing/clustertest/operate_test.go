//go:build unix

package clustertest

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/testing/testbed"
)

// run returns what the command line prints, given all the nodes.
func (r *rig) run(args ...string) []byte {
	r.Helper()
	command := r.command(append([]string{"--server", r.addresses(), "--retry-for", testbed.Timeout.String()}, args...)...)
	command.Stderr = r.Output()
	out, err := command.Output()
	r.ok(err)
	return out
}

func (r *rig) etcdClient(secure *tls.Config) *clientv3.Client {
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{r.etcd.Address}, TLS: secure, Logger: zap.NewNop()})
	r.ok(err)
	r.Cleanup(func() { _ = client.Close() })
	return client
}

func TestDrainMovesANodesWork(t *testing.T) {
	l := newRig(t).startLoad()
	n := l.coordinator()
	l.run("cluster", "drain", n.ID)
	var status tarn.Cluster
	l.ok(json.Unmarshal(l.run("cluster", "status", "--json"), &status))
	if placed := status.Tables[0]; placed.Coordinator == n.ID || slices.Contains(placed.Owners, n.ID) || len(placed.Owners) != buckets {
		t.Errorf("with %s drained, the cluster is %+v", n.ID, status)
	}
	l.awaitWrites()
	l.run("cluster", "drain", n.ID, "--undo")
	l.spread(l.nodes)

	l.ok(n.Signal(syscall.SIGTERM))
	l.outlive(n)
	l.finish()
}

func TestEtcdDoesNotGrowWithRoundsOrFiles(t *testing.T) {
	r := newRig(t)
	r.create()
	const rounds, valueBytes = 8, 512
	table := r.open(r.connect())
	for key := range int64(rounds) {
		r.persist(func(ctx context.Context) error {
			_, err := table.Upsert(ctx, call{upsert, key, 1}.batch())
			if err == nil {
				_, err = table.Tier(ctx)
			}
			return err
		})
	}
	r.spread(r.nodes)
	found, err := r.etcdClient(nil).Get(t.Context(), "", clientv3.WithPrefix())
	r.ok(err)
	if len(found.Kvs) == 0 || len(found.Kvs) > len(r.nodes)+1 {
		t.Errorf("etcd should have a key for each node and one for the table: %v", found.Kvs)
	}
	for _, kv := range found.Kvs {
		if len(kv.Value) > valueBytes {
			t.Errorf("%s holds %s", kv.Key, kv.Value)
		}
	}
}

func TestNodesCountTheRequestsThatS3Gets(t *testing.T) {
	l := newRig(t).startLoad()
	l.finish()
	l.persist(func(ctx context.Context) error {
		_, err := l.routed.GC(ctx, tarn.GCOptions{OlderThan: new(time.Duration)})
		return err
	})
	// Reading the metrics makes a few requests too.
	kinds, before := []string{"get", "put", "list", "delete"}, map[string]int64{}
	for _, kind := range kinds {
		before[kind] = l.relay.count(kind).Load()
	}
	counted, err := l.nodes.StoreRequests(t.Context())
	l.ok(err)
	for _, kind := range kinds {
		lake, changelog := counted[testbed.Requests{Store: "lake", Kind: kind}], counted[testbed.Requests{Store: "changelog", Kind: kind}]
		// A request is counted before it is sent, and may be on its way.
		l.await(fmt.Sprintf("S3 to get the %v requests to %s that the nodes count", lake+changelog, kind), func() bool {
			return l.relay.count(kind).Load() >= int64(lake+changelog)
		})
		if lake == 0 || changelog == 0 || int64(lake+changelog) < before[kind] {
			t.Errorf("S3 got %d requests to %s, and the nodes count %v and %v", before[kind], kind, lake, changelog)
		}
	}
}
