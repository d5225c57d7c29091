//go:build unix

package clustertest

import (
	"errors"
	"os"
	"sync"
	"testing"

	"github.com/tarn-db/tarn"
)

// wantRefusals waits until each kind of call has failed on each node. The calls are then tried again, as any other is.
func (l *load) wantRefusals() {
	var refused sync.WaitGroup
	for node, table := range l.tables {
		for _, what := range []call{{verb: scan}, {verb: get, key: int64(node)}, {upsert, int64(node), 1 << 41}} {
			refused.Add(1)
			l.running.Go(func() {
				l.newClient(node).do(what, func(try func(*tarn.Table) error) error {
					defer refused.Done()
					err := try(table)
					if !errors.Is(err, tarn.ErrRetry) {
						l.Errorf("in the outage, %+v on handle %d gave %v", what, node, err)
					}
					return err
				})
			})
		}
	}
	refused.Wait()
}

func TestCallsFailWhileEtcdIsDown(t *testing.T) {
	l := newRig(t).startLoad()
	l.etcd.Kill()
	l.wantRefusals()
	l.ok(l.etcd.Start(t.Context()))
	l.finish()
}

func TestCallsFailWhileS3IsCutOff(t *testing.T) {
	l := newRig(t).startLoad()
	l.relay.cut.Store(true)
	l.wantRefusals()
	l.relay.cut.Store(false)
	l.finish()
}

func TestClusterComesBackFromTheBucket(t *testing.T) {
	l := newRig(t).startLoad()
	wipeEtcd := func() {
		l.etcd.Kill()
		l.ok(os.RemoveAll(l.etcd.DataDir))
		l.ok(l.etcd.Start(t.Context()))
	}
	wipeEtcd()
	l.spread(l.nodes)
	l.awaitWrites()

	l.nodes.Kill()
	wipeEtcd()
	l.ok(l.start(l.nodes...))
	l.spread(l.nodes)
	l.finish()
}
