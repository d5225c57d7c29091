package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"time"

	"github.com/apache/arrow-go/v18/arrow/array"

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

func (b *bench) clusterGroup(ctx context.Context) (err error) {
	etcd, etcdErr := exec.LookPath("etcd")
	weed, weedErr := exec.LookPath("weed")
	if etcdErr != nil || weedErr != nil {
		return errors.New("it needs etcd and SeaweedFS's weed on the PATH. `.ci/run cluster` installs them in .ci/cache/servers/bin")
	}
	c := &clusterRun{bench: b, dir: b.path("cluster"), versions: map[int]int{}, updates: sample(b.rows, min(b.rows, mostUpdates), 2), changes: b.data.untiered()}
	if c.tarnProgram, err = b.program(ctx); err != nil {
		return err
	} else if err := b.data.write(ctx, c.changes...); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(c.dir)) }()
	s3, err := testbed.StartS3(ctx, weed, c.dir)
	if err != nil {
		return err
	}
	defer s3.Kill()
	defer testbed.UseS3(s3.Endpoint)()
	c.etcd, c.nodes = testbed.NewEtcd(etcd, c.dir), testbed.NewNodes(clusterNodes, c.dir)
	defer func() {
		err = errors.Join(err, c.clients.close())
		c.nodes.Kill()
		c.etcd.Kill()
	}()
	b.note("The cluster is %d `tarn serve` processes at their default settings, with etcd and SeaweedFS, all on this machine's loopback, "+
		"where a request to the store is far quicker than one to S3. The table has %d buckets, and every row is checked at the end.", clusterNodes, clusterBuckets)
	for _, part := range []func(context.Context) error{c.start, c.load, c.measureCalls, c.measureFailovers, c.check} {
		if err := part(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (c *clusterRun) start(ctx context.Context) error {
	err := c.etcd.Start(ctx)
	for i := 0; i < len(c.nodes) && err == nil; i++ {
		err = c.startNode(ctx, c.nodes[i])
	}
	return err
}

func (c *clusterRun) startNode(ctx context.Context, n *testbed.Node) error {
	const root = "s3://" + testbed.Bucket
	return n.Start(ctx, exec.Command(c.tarnProgram, "serve", "--dir", n.Dir, "--listen", n.Address, "--http", n.HTTP,
		"--lake", root+"/lake", "--changelog", root+"/log", "--etcd", c.etcd.Address, "--node-id", n.ID))
}

// open gives the table a connection of its own, whose calls outlast a failover.
func (c *clusterRun) open(ctx context.Context, n *testbed.Node, options ...tarn.Option) (*tarn.Table, error) {
	return c.clients.open(ctx, n.Address, append(options, tarn.WithRetryFor(testbed.Patience))...)
}

func (c *clusterRun) load(ctx context.Context) error {
	db, err := c.clients.connect(ctx, c.nodes[0].Address, tarn.WithRetryFor(testbed.Patience))
	if err != nil {
		return err
	}
	seconds, err := step{"load", func(ctx context.Context) error {
		files, err := ingest.OpenFiles(ctx, paths(c.data.base()...), ingest.FileOptions{})
		if err != nil {
			return err
		}
		_, err = files.Create(ctx, db, tableName, tarn.TableSpec{Key: []string{keyColumn}, Buckets: clusterBuckets}, tarn.LoadOptions{})
		if err := errors.Join(err, files.Close()); err != nil {
			return err
		}
		table, err := db.Table(ctx, tableName)
		if err == nil {
			_, err = table.Tier(ctx)
		}
		return err
	}}.time(ctx)
	if err == nil {
		c.add(row{work: "Cluster: first load from Parquet, committed", unit: timeUnit, tarn: seconds})
		_, err = c.nodes.AwaitSpread(ctx)
	}
	return err
}

// change upserts the next batch of changes.
func (c *clusterRun) change(ctx context.Context, table *tarn.Table) error {
	batch, err := readBatch(ctx, c.changes[0].path)
	if err != nil {
		return err
	}
	maps.Copy(c.versions, latest(c.changes[:1]))
	c.changes = c.changes[1:]
	return upsertAndRelease(ctx, table, batch)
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

// probe returns a call that writes to every tablet.
func (c *clusterRun) probe(table *tarn.Table) func(context.Context) error {
	indexes := make([]int, probeRows)
	for i := range indexes {
		indexes[i] = c.nextRow()
	}
	batch := newOrderMaker(c.rows).batch(indexes, writtenVersion)
	return func(ctx context.Context) error { return upsertAndRelease(ctx, table, batch) }
}

func (c *clusterRun) measureFailovers(ctx context.Context) error {
	for _, role := range []string{"an owner", "the coordinator"} {
		placed, err := c.nodes.AwaitSpread(ctx)
		if err != nil {
			return err
		}
		victim := c.nodes.Named(placed.GetCoordinator())
		if role == "an owner" {
			victim = c.nodes.Without(victim)[0]
		}
		seconds, err := c.failOver(ctx, victim)
		if err != nil {
			return fmt.Errorf("after killing %s: %w", role, err)
		}
		c.add(row{work: "Cluster: from `kill -9` of " + role + " until every tablet takes a write", unit: timeUnit, tarn: seconds, target: under(failoverSeconds)})
	}
	c.note("A node is killed just after an upsert of %d%% of the keys. It has %d tablets, which the others build again from the store. "+
		"The time includes the wait for its lease to end.", batchPercent, clusterBuckets/clusterNodes)
	return nil
}

// failOver kills a node, times a write through another, and brings the node back on an empty folder.
func (c *clusterRun) failOver(ctx context.Context, victim *testbed.Node) (seconds float64, _ error) {
	table, err := c.open(ctx, c.nodes.Without(victim)[0])
	if err != nil {
		return 0, err
	} else if err := c.change(ctx, table); err != nil {
		return 0, err
	}
	write, killed := c.probe(table), time.Now()
	victim.Kill()
	if err := write(ctx); err != nil {
		return 0, err
	}
	seconds = time.Since(killed).Seconds()
	if err := c.startNode(ctx, victim); err != nil {
		return 0, err
	} else if _, err := c.nodes.AwaitSpread(ctx); err != nil {
		return 0, err
	}
	return seconds, c.probe(table)(ctx)
}

func (c *clusterRun) checkScan(ctx context.Context, table *tarn.Table, query tarn.Query) error {
	sum, err := checksumOf(func() (array.RecordReader, error) { return table.Scan(ctx, query) })
	if err != nil {
		return err
	}
	return c.matchGeneratedChecksum(c.versions, result{Checksum: sum})
}

func (c *clusterRun) check(ctx context.Context) error {
	table, err := c.open(ctx, c.nodes[0])
	if err != nil {
		return err
	} else if err := c.checkScan(ctx, table, tarn.Query{}); err != nil {
		return err
	} else if _, err := table.Tier(ctx); err != nil {
		return err
	}
	return c.checkScan(ctx, table, tarn.Query{LakeOnly: true})
}
