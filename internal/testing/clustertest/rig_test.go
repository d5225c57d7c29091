//go:build unix

package clustertest

import (
	"context"
	"crypto/rand"
	"errors"
	"log"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/testing/testbed"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

var (
	etcdProgram, weedProgram = os.Getenv("TARN_TEST_ETCD"), os.Getenv("TARN_TEST_WEED")
	tarnProgram              = os.Getenv("TARN_BIN")
	// s3 serves every test. It is nil if they are to be skipped.
	s3 *testbed.S3
)

func TestMain(m *testing.M) {
	log.SetFlags(0)
	if encoded := os.Getenv(nodeVariable); encoded != "" {
		log.Fatal(serve(encoded))
	} else if etcdProgram == "" && weedProgram == "" {
		m.Run()
	} else if err := runWithS3(m); err != nil {
		log.Fatal(err)
	}
}

func runWithS3(m *testing.M) error {
	dir, err := os.MkdirTemp("", "tarn-s3-")
	if err != nil {
		return err
	}
	if s3, err = testbed.StartS3(context.Background(), weedProgram, dir); err == nil {
		testbed.UseS3(s3.Endpoint)
		m.Run()
		s3.Kill()
	}
	return errors.Join(err, os.RemoveAll(dir))
}

const (
	tableName = "t"
	buckets   = 3
)

// rig is a cluster with an etcd and a prefix of its own.
type rig struct {
	*testing.T
	etcd            *testbed.Etcd
	nodes           testbed.Nodes
	relay           relay
	lake, changelog string
	// trappable nodes are this program, which serves as tarn serve does and can stop at a moment.
	trappable bool
	// flags and env are added to tarn serve's, and access to each client's options.
	flags, env []string
	access     []tarn.Option
}

// newRig starts all but the nodes.
func newRig(t *testing.T) *rig {
	if s3 == nil {
		t.Skip("it needs etcd and SeaweedFS: run .ci/run cluster")
	}
	t.Parallel()
	dir, root := t.TempDir(), "s3://"+testbed.Bucket+"/"+rand.Text()
	r := &rig{T: t, etcd: testbed.NewEtcd(etcdProgram, dir), nodes: testbed.NewNodes(3, dir), lake: root + "/lake", changelog: root + "/log"}
	r.startRelay()
	t.Cleanup(func() {
		r.nodes.Kill()
		r.etcd.Kill()
		for _, n := range r.nodes {
			if t.Failed() && n.Process != nil {
				t.Logf("Node %s logged:\n%s", n.ID, n.Log())
			}
		}
	})
	r.ok(r.etcd.Start(t.Context()))
	return r
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) await(what string, happened func() bool) {
	r.Helper()
	r.ok(testbed.Await(r.Context(), func(context.Context) error {
		if !happened() && !r.Failed() {
			return errors.New("still waiting for " + what)
		}
		return nil
	}))
	if r.Failed() {
		r.FailNow()
	}
}

func (r *rig) command(args ...string) *exec.Cmd {
	command := exec.Command(tarnProgram, args...)
	command.Env = append(append(os.Environ(), "AWS_ENDPOINT_URL="+r.relay.url), r.env...)
	return command
}

// etcdIsSlow ends a node that cannot join within its short term, as on a busy machine. It is then started again.
const etcdIsSlow = "etcd has not answered in 3s."

// start runs nodes at once, each on an empty folder.
func (r *rig) start(nodes ...*testbed.Node) error {
	failures := make([]error, len(nodes))
	var starting sync.WaitGroup
	for i, n := range nodes {
		starting.Go(func() {
			for range 5 {
				failures[i] = n.Start(r.Context(), r.serveCommand(n))
				if failures[i] == nil || !strings.HasSuffix(strings.TrimSpace(failures[i].Error()), etcdIsSlow) {
					return
				}
			}
		})
	}
	starting.Wait()
	return errors.Join(failures...)
}

func (r *rig) serveCommand(n *testbed.Node) *exec.Cmd {
	command := r.command(append([]string{
		"serve", "--dir", n.Dir, "--listen", n.Address, "--http", n.HTTP, "--memory", "256MB", "--lake", r.lake, "--changelog", r.changelog,
		"--etcd", r.etcd.Address, "--node-id", n.ID, "--node-term", nodeTerm.String(), "--lease-term", nodeTerm.String(), "--flush-interval", flushInterval.String(),
	}, r.flags...)...)
	if r.trappable {
		r.makeTrappable(command, n)
	}
	return command
}

func (r *rig) addresses() string {
	var addresses []string
	for _, n := range r.nodes {
		addresses = append(addresses, n.Address)
	}
	return strings.Join(addresses, ",")
}

// connect returns a client that sends each call to the node that should have it, once.
func (r *rig) connect() *tarn.DB {
	db, err := tarn.Connect(r.Context(), r.addresses(), append([]tarn.Option{tarn.WithRetryFor(0)}, r.access...)...)
	r.ok(err)
	r.Cleanup(func() { _ = db.Close() })
	return db
}

// connectOnly returns a client that sends each call to one node, once. A client of a folder knows no other.
func (r *rig) connectOnly(n *testbed.Node, options ...tarn.Option) *tarn.DB {
	db, err := tarn.Open(n.Dir, append(options, tarn.WithRetryFor(0))...)
	r.ok(err)
	r.Cleanup(func() { _ = db.Close() })
	return db
}

func (r *rig) open(db *tarn.DB) (table *tarn.Table) {
	r.persist(func(ctx context.Context) (err error) {
		table, err = db.Table(ctx, tableName)
		return err
	})
	return table
}

// persist repeats a call for as long as its error says to.
func (r *rig) persist(call func(context.Context) error) {
	r.Helper()
	var err error
	r.ok(testbed.Await(r.Context(), func(ctx context.Context) error {
		if err = call(ctx); errors.Is(err, tarn.ErrRetry) {
			return err
		}
		return nil
	}))
	r.ok(err)
}

// tableSpec has a sum and a register for each key, and is tiered all the time.
var tableSpec = tarn.TableSpec{
	Schema: columns, Key: []string{"id"}, Buckets: buckets, Merge: "aggregate", Aggregates: map[string]string{"total": "sum", "latest": "last"},
	Options: map[string]string{"tier.interval": "250ms", "tier.min-rows": "1"},
}

// create starts the nodes, and makes the table.
func (r *rig) create() {
	r.ok(r.start(r.nodes...))
	db := r.connect()
	r.persist(func(ctx context.Context) error {
		if _, err := db.CreateTable(ctx, tableName, tableSpec); !errors.Is(err, tarn.ErrExists) {
			return err
		}
		return nil
	})
	r.spread(r.nodes)
}

// spread waits until these nodes alone have the table.
func (r *rig) spread(nodes testbed.Nodes) *tarnv1.Placement {
	r.Helper()
	placed, err := nodes.AwaitSpread(r.Context())
	r.ok(err)
	return placed
}

func (r *rig) coordinator() *testbed.Node { return r.nodes.Named(r.spread(r.nodes).GetCoordinator()) }

// plainOwner returns a node that has a tablet, and does not coordinate.
func (r *rig) plainOwner() *testbed.Node { return r.nodes.Without(r.coordinator())[0] }
