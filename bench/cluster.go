package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/ingest"
	"github.com/tarn-db/tarn/internal/testing/testbed"
)

const (
	clusterNodes, clusterBuckets = 3, 6
	failoverSeconds              = 15
	// probeRows is enough for a write to have rows of every bucket.
	probeRows = 200
	// mostUpdates is how many single-row writes change a row. Any more add one.
	mostUpdates = 200_000
)

// clusterRun is a cluster of processes with one table, and what that should hold.
type clusterRun struct {
	*bench
	dir, tarnProgram string
	etcd             *testbed.Etcd
	nodes            testbed.Nodes
	clients          connections
	// versions has each row that is no longer as it was loaded.
	versions map[int]int
	// updates lists the rows that single writes change, and written counts those that have been handed out.
	updates []int
	written int
	// changes are the batches that have yet to be loaded.
	changes []rowFile
}

func (b *bench) clusterGroup(ctx context.Context) {
	etcd, etcdErr := exec.LookPath("etcd")
	weed, weedErr := exec.LookPath("weed")
	if etcdErr != nil || weedErr != nil {
		check(errors.New("it needs etcd and SeaweedFS's weed on the PATH. `.ci/run cluster` installs them in .ci/cache/servers/bin"))
	}
	c := &clusterRun{bench: b, dir: b.path("cluster"), versions: map[int]int{}, updates: sample(b.rows, min(b.rows, mostUpdates), 2), changes: b.data.untiered()}
	c.tarnProgram = b.program(ctx)
	check(b.data.write(ctx, c.changes...))
	defer cleanUp(func() error { return os.RemoveAll(c.dir) })
	s3 := must(testbed.StartS3(ctx, weed, c.dir))
	defer s3.Kill()
	defer testbed.UseS3(s3.Endpoint)()
	c.etcd, c.nodes = testbed.NewEtcd(etcd, c.dir), testbed.NewNodes(clusterNodes, c.dir)
	c.note("The cluster is %d `tarn serve` processes at their default settings, with etcd and SeaweedFS, all on this machine's loopback, "+
		"where a request to the store is far quicker than one to S3. The table has %d buckets, and every row is checked at the end.", clusterNodes, clusterBuckets)
	check(c.etcd.Start(ctx))
	defer c.etcd.Kill()
	defer c.nodes.Kill()
	defer cleanUp(c.clients.close)
	for _, n := range c.nodes {
		c.startNode(ctx, n)
	}
	c.load(ctx)
	c.measureCalls(ctx)
	c.measureFailovers(ctx)
	table := c.open(ctx, c.nodes[0])
	c.checkScan(ctx, table, tarn.Query{})
	must(table.Tier(ctx))
	c.checkScan(ctx, table, tarn.Query{LakeOnly: true})
}

func (c *clusterRun) startNode(ctx context.Context, n *testbed.Node) {
	const root = "s3://" + testbed.Bucket
	check(n.Start(ctx, exec.Command(c.tarnProgram, "serve", "--dir", n.Dir, "--listen", n.Address, "--http", n.HTTP,
		"--lake", root+"/lake", "--changelog", root+"/log", "--etcd", c.etcd.Address, "--node-id", n.ID)))
}

// open gives the table a connection of its own, whose calls outlast a failover.
func (c *clusterRun) open(ctx context.Context, n *testbed.Node, options ...tarn.Option) *tarn.Table {
	return c.clients.open(ctx, n.Address, append(options, tarn.WithRetryFor(testbed.Timeout))...)
}

func (c *clusterRun) load(ctx context.Context) {
	db := c.clients.connect(ctx, c.nodes[0].Address, tarn.WithRetryFor(testbed.Timeout))
	began := time.Now()
	files := must(ingest.OpenFiles(ctx, paths(c.data.base()...), ingest.FileOptions{}))
	_, err := files.Create(ctx, db, tableName, tarn.TableSpec{Key: []string{keyColumn}, Buckets: clusterBuckets}, tarn.LoadOptions{})
	check(errors.Join(err, files.Close()))
	table := must(db.Table(ctx, tableName))
	must(table.Tier(ctx))
	c.add(row{work: "Cluster: first load from Parquet, committed", unit: timeUnit, tarn: time.Since(began).Seconds()})
	must(c.nodes.AwaitSpread(ctx))
}

// change upserts the next batch of changes.
func (c *clusterRun) change(ctx context.Context, table *tarn.Table) {
	batch := readBatch(ctx, c.changes[0].path)
	maps.Copy(c.versions, latest(c.changes[:1]))
	c.changes = c.changes[1:]
	check(upsertAndRelease(ctx, table, batch))
}

// writtenVersion is that of the rows which are written outside the batches of changes.
const writtenVersion = 2

// nextRow returns the index of a row that no other write has. The caller must write it.
func (c *clusterRun) nextRow() int {
	index := c.rows + c.written - len(c.updates)
	if c.written < len(c.updates) {
		index = c.updates[c.written]
	}
	c.written++
	c.versions[index] = writtenVersion
	return index
}

// probe returns rows of every tablet. The caller must write them.
func (c *clusterRun) probe() arrow.RecordBatch {
	indexes := make([]int, probeRows)
	for i := range indexes {
		indexes[i] = c.nextRow()
	}
	return newOrderMaker(c.rows).batch(indexes, writtenVersion)
}

func (c *clusterRun) measureFailovers(ctx context.Context) {
	for _, role := range []string{"an owner", "the coordinator"} {
		placed := must(c.nodes.AwaitSpread(ctx))
		victim := c.nodes.Named(placed.GetCoordinator())
		if role == "an owner" {
			victim = c.nodes.Without(victim)[0]
		}
		var seconds float64
		if err := attempt(func() { seconds = c.failOver(ctx, victim) }); err != nil {
			check(fmt.Errorf("after killing %s: %w", role, err))
		}
		c.add(row{work: "Cluster: from `kill -9` of " + role + " until every tablet takes a write", unit: timeUnit, tarn: seconds, target: under(failoverSeconds)})
	}
	c.note("A node is killed just after an upsert of %d%% of the keys. It has %d tablets, which the others build again from the store. "+
		"The time includes the wait for its lease to end.", batchPercent, clusterBuckets/clusterNodes)
}

// failOver kills a node, times a write through another, and brings the node back on an empty folder.
func (c *clusterRun) failOver(ctx context.Context, victim *testbed.Node) (seconds float64) {
	table := c.open(ctx, c.nodes.Without(victim)[0])
	c.change(ctx, table)
	probe := c.probe()
	killed := time.Now()
	victim.Kill()
	check(upsertAndRelease(ctx, table, probe))
	seconds = time.Since(killed).Seconds()
	c.startNode(ctx, victim)
	must(c.nodes.AwaitSpread(ctx))
	check(upsertAndRelease(ctx, table, c.probe()))
	return seconds
}

func (c *clusterRun) checkScan(ctx context.Context, table *tarn.Table, query tarn.Query) {
	sum := checksumOf(must(table.Scan(ctx, query)))
	c.matchGeneratedChecksum(c.versions, result{Checksum: sum})
}
