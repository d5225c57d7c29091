//go:build unix

package clustertest

import (
	"context"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/storage/fenced"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/internal/testing/testbed"
	"github.com/tarn-db/tarn/snapshot"
)

// changelogObjects returns the keys of every tablet's objects, in order.
func (r *rig) changelogObjects() (logs store.Store, objects []string) {
	logs, err := store.OpenS3(r.Context(), r.changelog)
	r.ok(err)
	var walk func(dir string)
	walk = func(dir string) {
		entries, err := logs.List(r.Context(), dir)
		r.ok(err)
		for _, entry := range entries {
			if key := path.Join(dir, entry.Name); entry.IsDir {
				walk(key)
			} else if path.Base(dir) == "objects" {
				objects = append(objects, key)
			}
		}
	}
	walk("")
	slices.Sort(objects)
	return logs, objects
}

// checkFencedOut allows each object only behind a fence of its writer's, with no other fence between.
// A resumed node may store again an object that it stored before the takeover, and that gc has removed.
func (r *rig) checkFencedOut(earlier []string) {
	logs, objects := r.changelogObjects()
	if !slices.ContainsFunc(objects, func(key string) bool { return !slices.Contains(earlier, key) }) {
		r.Error("no changelog object has been written since the node was resumed")
	}
	holders := map[string]string{}
	for _, key := range objects {
		file, err := logs.Get(r.Context(), key)
		r.ok(err)
		object, err := fenced.Parse(key, file)
		if r.ok(err); object.Data == nil {
			holders[path.Dir(key)] = object.Writer
		} else if holder := holders[path.Dir(key)]; object.Writer != holder {
			r.Errorf("node %s wrote %s, when the tablet was %s's", object.Writer, key, holder)
		}
	}
}

// settle stops the rounds, once one has taken all that was written before, and runs a gc that keeps nothing by age.
func (l *load) settle(table *tarn.Table) {
	l.persist(func(ctx context.Context) error { return table.PauseTiering(ctx) })
	// What the last coordinator's readers may be using is kept for a lease's term.
	l.await("a gc to remove changelog and snapshots", func() bool {
		var result tarn.GCResult
		l.persist(func(ctx context.Context) (err error) {
			if _, err = table.Tier(ctx); err == nil {
				result, err = table.GC(ctx, tarn.GCOptions{OlderThan: new(time.Duration)})
			}
			return err
		})
		removed := func(kind string) bool {
			return slices.ContainsFunc(result.Removed, func(item tarn.StoredItem) bool { return item.Kind == kind })
		}
		return removed("changelog") && removed("snapshot")
	})
}

// roundsSince returns the lake's snapshots that are not among some earlier ones.
func (l *load) roundsSince(table *tarn.Table, earlier []tarn.Snapshot) (snapshots []tarn.Snapshot) {
	l.persist(func(ctx context.Context) (err error) {
		snapshots, err = table.Snapshots(ctx)
		return err
	})
	return slices.DeleteFunc(snapshots, func(s tarn.Snapshot) bool {
		return slices.ContainsFunc(earlier, func(old tarn.Snapshot) bool { return old.ID == s.ID })
	})
}

// pause has a node stopped, and resumes it when all its work has moved and all that it knew has been collected.
func (l *load) pause(inRound bool, stop func() *testbed.Node) {
	handles := map[*testbed.Node]*tarn.Table{}
	for _, n := range l.nodes {
		handles[n] = l.open(l.connectOnly(n, tarn.WithScansViaServer()))
	}
	l.awaitWrites()
	n := stop()
	witness, direct := handles[l.nodes.Without(n)[0]], handles[n]
	l.spread(l.nodes.Without(n))
	l.awaitWrites()
	l.settle(witness)
	l.awaitWrites()

	// These wait in its socket. Every key has changed since it stopped, so an answer from its memory would be stale.
	var waiting sync.WaitGroup
	calls := []call{{verb: scan}}
	for key := range int64(keys) {
		calls = append(calls, call{verb: get, key: key}, call{upsert, key, 1 << 41})
	}
	for _, what := range calls {
		waiting.Add(1)
		l.running.Go(func() {
			defer waiting.Done()
			l.newClient(0).do(what, func(try func(*tarn.Table) error) error { return try(direct) })
		})
	}

	snapshots, logged := l.roundsSince(witness, nil), n.Log()
	_, objects := l.changelogObjects()
	l.ok(n.Signal(syscall.SIGCONT))
	waiting.Wait()
	if inRound {
		l.await("its round to end", func() bool { return strings.Contains(strings.TrimPrefix(n.Log(), logged), roundsEnded) })
	}
	l.spread(l.nodes)
	l.awaitWrites()
	if added := l.roundsSince(witness, snapshots); len(added) > 0 {
		l.Errorf("with tiering paused, the lake has gained %+v", added)
	}
	l.checkFencedOut(objects)
	l.persist(func(ctx context.Context) error { return witness.ResumeTiering(ctx) })
}

// withoutCompaction leaves rounds as the only commits.
func (l *load) withoutCompaction() *load {
	l.persist(func(ctx context.Context) error {
		return l.routed.SetOptions(ctx, map[string]string{"compaction.enabled": "false"})
	})
	return l
}

func TestPausedServerIsFencedOut(t *testing.T) {
	l := newRig(t).startLoad().withoutCompaction()
	l.pause(false, func() *testbed.Node {
		n := l.coordinator()
		l.ok(n.Signal(syscall.SIGSTOP))
		return n
	})
	l.finish()
}

func TestPausedOwnerAcknowledgesNoWrite(t *testing.T) {
	l := newRig(t).withTraps().startLoad().withoutCompaction()
	l.pause(false, func() *testbed.Node { return l.trap(l.plainOwner().ID, beforeChangelogPut, syscall.SIGSTOP) })
	l.finish()
}

func TestPausedCoordinatorCommitsNoRound(t *testing.T) {
	l := newRig(t).withTraps().startLoad().withoutCompaction()
	for _, at := range []moment{moment(snapshot.Write), beforeCommitPut, moment(snapshot.Prepare)} {
		l.pause(true, func() *testbed.Node { return l.trap(anyNode, at, syscall.SIGSTOP) })
	}
	l.finish()
}
