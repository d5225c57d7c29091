//go:build unix

package clustertest

import (
	"bytes"
	"context"
	"encoding/json"
	"log"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/tarn-db/tarn/cluster/etcd"
	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/internal/testing/testbed"
	"github.com/tarn-db/tarn/server"
	"github.com/tarn-db/tarn/snapshot"
)

// nodeVariable makes the test binary a node. It holds a nodeConfig.
const nodeVariable = "TARN_TEST_NODE"

const nodeTerm, flushInterval = 2 * time.Second, 10 * time.Millisecond

type nodeConfig struct {
	ID, Dir, Address, HTTP string
	Lake, Changelog, Etcd  string
}

func (r *rig) withTraps() *rig {
	r.trappable = true
	return r
}

func (r *rig) makeTrappable(command *exec.Cmd, n *testbed.Node) {
	config, err := json.Marshal(nodeConfig{n.ID, n.Dir, n.Address, n.HTTP, r.lake, r.changelog, r.etcd.Address})
	r.ok(err)
	command.Path, err = os.Executable()
	r.ok(err)
	command.Env = append(command.Env, nodeVariable+"="+string(config))
}

// moment is where a node can be made to signal itself: after a snapshot.Step, or one of those below.
type moment string

// Before a put the node has made all its own checks, so only the store can stop it.
const (
	afterChangelogPut  moment = "changelog-stored"
	beforeChangelogPut moment = "changelog-put"
	beforeCommitPut    moment = "commit-put"
	// These are at the record that decides a transaction.
	beforeRecordPut moment = "record-put"
	afterRecordPut  moment = "record-stored"
)

// trapFile is made by a test. The one node that it catches renames it, and sends itself the signal.
func trapFile(dir, node string, at moment, signal syscall.Signal) string {
	return filepath.Join(filepath.Dir(dir), node+"."+string(at)+"."+signal.String())
}

// anyNode suits the moments of a round, since on a busy machine the coordinator may change at any time.
const anyNode = "any"

// trap returns the node once it has sent itself a signal at a moment.
func (r *rig) trap(node string, at moment, signal syscall.Signal) *testbed.Node {
	r.Helper()
	r.ok(os.WriteFile(trapFile(r.nodes[0].Dir, node, at, signal), nil, 0o644))
	var caught int
	r.await(node+" to reach "+string(at), func() bool {
		caught = slices.IndexFunc(r.nodes, func(n *testbed.Node) bool { return os.Remove(n.Dir+".caught") == nil })
		return caught >= 0
	})
	r.Logf("%s is %s at %s", r.nodes[caught].ID, signal, at)
	return r.nodes[caught]
}

func (c nodeConfig) pass(at moment) {
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		catches := func(node string) bool { return os.Rename(trapFile(c.Dir, node, at, signal), c.Dir+".caught") == nil }
		if catches(c.ID) || catches(anyNode) {
			_ = syscall.Kill(os.Getpid(), signal)
			time.Sleep(time.Second) // The signal may reach another thread first.
			go noteRoundsEnd()
		}
	}
}

// atObject passes one moment at an object of a tablet's changelog, and another at one that commits a transaction.
func (c nodeConfig) atObject(ofTablet, ofCommit moment) func(key string, data []byte) {
	return func(key string, data []byte) {
		if !strings.Contains(key, "/transactions/") {
			c.pass(ofTablet)
		} else if bytes.Contains(data, []byte(`{"commit":`)) {
			c.pass(ofCommit)
		}
	}
}

const roundsEnded = "no round is running"

// noteRoundsEnd watches the stacks, since a server logs nothing of a round that it gives up along with its table.
func noteRoundsEnd() {
	round := runtime.FuncForPC(reflect.ValueOf((*snapshot.Rounds).Run).Pointer()).Name() + "("
	for stacks := make([]byte, 8<<20); bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte(round)); {
		time.Sleep(100 * time.Millisecond)
	}
	log.Print(roundsEnded)
}

// trappedStore calls before and after around each conditional write.
type trappedStore struct {
	*store.S3
	before, after func(key string, data []byte)
}

func (s trappedStore) PutIfAbsent(ctx context.Context, key string, data []byte) error {
	s.before(key, data)
	defer s.after(key, data)
	// A request that is on its way cannot be called back.
	return s.S3.PutIfAbsent(context.WithoutCancel(ctx), key, data)
}

// serve returns only if the node cannot start.
func serve(encoded string) error {
	var c nodeConfig
	if err := json.Unmarshal([]byte(encoded), &c); err != nil {
		return err
	}
	changelog, err := store.OpenS3(context.Background(), c.Changelog)
	if err != nil {
		return err
	}
	_, err = server.Start(server.Config{
		Dir: c.Dir, Lake: c.Lake, Listen: c.Address, HTTP: c.HTTP, MemoryBytes: 256 << 20, LeaseTerm: nodeTerm,
		Logger: slog.New(slog.NewTextHandler(os.Stderr, nil)),
		Cluster: server.ClusterConfig{
			NodeID: c.ID, NodeTerm: nodeTerm, FlushInterval: flushInterval,
			Etcd:      etcd.Config{Endpoints: []string{c.Etcd}},
			Changelog: trappedStore{changelog, c.atObject(beforeChangelogPut, beforeRecordPut), c.atObject(afterChangelogPut, afterRecordPut)},
		},
		Adjust: func(config *engine.Config) {
			config.AfterStep = func(step snapshot.Step) error {
				c.pass(moment(step))
				return nil
			}
			config.Lake = trappedStore{config.Lake.(*store.S3), func(key string, _ []byte) {
				if strings.HasSuffix(key, ".metadata.json") {
					c.pass(beforeCommitPut)
				}
			}, func(string, []byte) {}}
		},
	})
	if err != nil {
		return err
	}
	select {}
}
