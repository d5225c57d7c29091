package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime/pprof"
	"strings"
	"sync"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/server"
	"github.com/tarn-db/tarn/snapshot"
)

const (
	// serverMemory is the default of "tarn serve --memory".
	serverMemory = 2e9
	// mostCallRows keeps a large batch within the bytes that one Upsert takes.
	mostCallRows = 250_000
	rowPosShare  = 0.15
	statusPoll   = 5 * time.Millisecond
)

func (b *bench) upsertGroup(ctx context.Context) {
	ours := b.upsertAfterLoad(ctx, b.data.upserts(b.batches))
	b.upserted = &ours
	b.matchUpserts(ctx, "Tarn", b.batches, ours)
	work := fmt.Sprintf("Upsert of %d random keys, committed", b.data.batchRows)
	b.noteUpserts(b.rows, ours)
	var sizes []row
	for _, peer := range []struct {
		peerTask
		batches int
		// sized is false where the files' growth does not tell what was written.
		sized bool
		size  target
	}{
		{peerTask{"delta-rs `merge`", "delta-merge", faster(10), nil}, b.peerBatches, true, shareOf(0.1)},
		{peerTask{"PyIceberg `upsert`", "pyiceberg-upsert", faster(10), nil}, 1, true, nil},
		{peerTask{"Spark `MERGE INTO`, with deletion vectors", "spark-merge", faster(10), sparkNeeds}, b.peerBatches, true, nil},
		{peerTask{"DuckDB `DELETE` + `INSERT`, with a primary key", "duckdb-upsert", faster(1.5), nil}, b.batches, true, nil},
		{peerTask{"DuckDB `DELETE` + `INSERT`, with no index", "duckdb-upsert-unindexed", nil, nil}, b.batches, false, nil},
		{peerTask{"Paimon, merge on read", "paimon-upsert", nil, paimonNeeds}, jvmBatches, true, nil},
		{peerTask{"Paimon, with deletion vectors", "paimon-vectors-upsert", nil, paimonNeeds}, jvmBatches, true, nil},
		{peerTask{"Fluss, with no lake commit", "fluss-upsert", nil, flussNeeds}, b.peerBatches, false, nil},
	} {
		batches := min(peer.batches, b.batches)
		theirs := b.runInFolder(ctx, peer.peerTask, b.data.upserts(batches))
		if theirs.Seconds > 0 {
			b.matchUpserts(ctx, peer.name, batches, theirs)
		}
		b.addTimes(work, ours, fmt.Sprintf("%s, mean of %d", peer.name, batches), theirs, peer.target)
		if peer.sized {
			sizes = append(sizes, row{
				work: "Bytes that the upsert adds", unit: sizeUnit, target: peer.size,
				tarn: ours.Values["added_bytes"], against: peer.name, other: theirs.Values["added_bytes"],
			})
		}
	}
	b.add(sizes...)
	b.add(addedRowPos("Of those bytes, RowPos SSTs", ours))
	b.add(row{work: "Peak memory of the server in those upserts", unit: sizeUnit, tarn: ours.PeakBytes, target: under(serverMemory)})
}

// addedRowPos shows the SSTs of rows that came in no order. Those of a sorted load take next to nothing.
func addedRowPos(work string, upserted result) row {
	return row{
		work: work, unit: sizeUnit, tarn: upserted.Values["added_rowpos"],
		against: "The Parquet files among them", other: upserted.Values["added_parquet"], target: shareOf(rowPosShare),
	}
}

// upsertAfterLoad commits the batches to a newly loaded table. The caller checks the result.
func (b *bench) upsertAfterLoad(ctx context.Context, batches []rowFile) result {
	b.loadedTableToWrite(ctx)
	return b.runChanges(ctx, "tarn-upsert", batches...)
}

func (b *bench) noteUpserts(rows int, ours result) {
	b.note("An upsert on %d rows is the mean of %d batches, which a client process holds as Arrow and sends over loopback to a server with a %s budget. "+
		"A batch takes %s in `Upsert` and %s in `Tier`, with a sync in each. The server ran %.0f compactions meanwhile, and the clock ran on for %s "+
		"until none was due. The bytes are those of every file that was added to the lake, compactions' too.",
		rows, b.batches, formatBytes(serverMemory), formatSeconds(ours.Values["upsert"]), formatSeconds(ours.Values["tier"]),
		ours.Values["compactions"], formatSeconds(ours.Values["tail"]))
}

// matchUpserts fails unless an engine's table is the generated one after so many batches.
func (b *bench) matchUpserts(ctx context.Context, engine string, batches int, got result) {
	want := task{Name: "digest-upserted", Files: paths(b.data.base()...), Changes: paths(b.data.upserts(batches)...)}
	b.matchDigest(ctx, engine, got, fmt.Sprintf("the generated data after %d batches", batches), want)
}

// serveFolder starts a server as "tarn serve" does.
func serveFolder(dir string, adjust func(*engine.Config)) *server.Server {
	server.PaceCollector(serverMemory)
	return must(server.Start(server.Config{
		Dir: dir, Listen: "127.0.0.1:0", HTTP: "127.0.0.1:0", MemoryBytes: serverMemory, Logger: warningLogger(), Adjust: adjust,
	}))
}

func onServedTable(ctx context.Context, address string, use func(*tarn.Table)) {
	var clients connections
	defer cleanUp(clients.close)
	use(clients.open(ctx, address))
}

// upsert is the server's side. The client has a process of its own, so that its
// batches neither count in the server's peak memory nor change how often its garbage collector runs.
func (c *child) upsert(ctx context.Context) {
	var counter compactionCounter
	lake := lakeGrowth{store: store.NewFolder(vfs.Default, filepath.Join(c.Table, "lake"), env.System()), sizes: map[string]int64{}}
	var running *server.Server
	pprof.Do(ctx, pprof.Labels("step", "upsert"), func(ctx context.Context) {
		running = serveFolder(c.Table, func(config *engine.Config) {
			counter.install(config)
			lake.install(ctx, config)
			labelRounds(ctx, config)
		})
	})
	defer cleanUp(func() error { return running.Shutdown(ctx) })
	// A compaction that was already due must not count as the batches' work.
	onServedTable(ctx, running.Addr(), func(table *tarn.Table) { timeMaintenance(ctx, table) })
	check(c.preparePageCache())
	before, earlier := lake.look(ctx), counter.rewritten.Load()
	client := runSelf(ctx, task{Name: "tarn-upsert-client", Table: c.Table, Address: running.Addr(), Changes: c.Changes})
	maps.Copy(c.Values, client.Values)
	c.Seconds, c.Values["compactions"] = client.Seconds, float64(counter.rewritten.Load()-earlier)
	for key, size := range lake.look(ctx) {
		each := float64(size-before[key]) / float64(len(c.Changes))
		c.Values["added_bytes"] += each
		if strings.Contains(key, "/rowpos/") {
			c.Values["added_rowpos"] += each
		} else if strings.HasSuffix(key, ".parquet") {
			c.Values["added_parquet"] += each
		}
	}
	// The lake alone, to show that the commits hold every change.
	c.output = func() array.RecordReader { return must(c.db.Scan(ctx, tableName, tarn.Query{LakeOnly: true})) }
	check(lake.err)
}

// labelRounds has a profile show a server's rounds as the step tier, from their cut on.
func labelRounds(ctx context.Context, config *engine.Config) {
	tier, afterStep, onRound := pprof.WithLabels(ctx, pprof.Labels("step", "tier")), config.AfterStep, config.OnRound
	config.AfterStep = func(step snapshot.Step) error {
		pprof.SetGoroutineLabels(tier)
		return afterStep(step)
	}
	config.OnRound = func(table catalog.Name, round api.TierResult, took time.Duration, err error) {
		onRound(table, round, took, err)
		pprof.SetGoroutineLabels(ctx)
	}
}

// lakeGrowth remembers every file that it has seen, so that a gc takes nothing off the total.
type lakeGrowth struct {
	store store.Store
	mu    sync.Mutex
	sizes map[string]int64
	err   error
}

// install lists the lake after each round that removes files from the table, before a gc can delete them.
func (g *lakeGrowth) install(ctx context.Context, config *engine.Config) {
	onRound := config.OnRound
	config.OnRound = func(table catalog.Name, round api.TierResult, took time.Duration, err error) {
		onRound(table, round, took, err)
		if round.RemovedFiles > 0 {
			g.look(ctx)
		}
	}
}

// look returns the size of every file that the lake has had.
func (g *lakeGrowth) look(ctx context.Context) map[string]int64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.err = errors.Join(g.err, g.store.Walk(ctx, ".", func(key string, file store.Entry) error {
		if !file.Unfinished {
			g.sizes[key] = file.Bytes
		}
		return nil
	}))
	return maps.Clone(g.sizes)
}

// sendUpserts commits each batch to the lake, and records the means.
func (c *child) sendUpserts(ctx context.Context) {
	batches := make([]arrow.RecordBatch, len(c.Changes))
	for i, path := range c.Changes {
		batches[i] = readBatch(ctx, path)
	}
	onServedTable(ctx, c.Address, func(table *tarn.Table) {
		n, start := float64(len(batches)), time.Now()
		for _, batch := range batches {
			c.Values["upsert"] += upsertStep(table, batch).time(ctx) / n
			c.Values["tier"] += tierStep(table).time(ctx) / n
		}
		loop := time.Since(start).Seconds()
		c.Values["tail"] = timeMaintenance(ctx, table)
		c.Seconds = (loop + c.Values["tail"]) / n
	})
}

func upsertStep(table *tarn.Table, batch arrow.RecordBatch) step {
	return step{"upsert", func(ctx context.Context) {
		for from := int64(0); from < batch.NumRows(); from += mostCallRows {
			part := batch.NewSlice(from, min(from+mostCallRows, batch.NumRows()))
			written := must(table.Upsert(ctx, part))
			check(expectRows("the upsert wrote", written.Inserted+written.Updated, int(part.NumRows())))
			part.Release()
		}
	}}
}

func tierStep(table *tarn.Table) step {
	return step{"tier", func(ctx context.Context) { must(table.Tier(ctx)) }}
}

// timeMaintenance waits until no compaction is running or due, and fails if a compaction or a gc has failed.
// It returns how long compactions ran meanwhile, which leaves out the time until the server noticed that one was due.
func timeMaintenance(ctx context.Context, table *tarn.Table) (seconds float64) {
	for was, since := "", time.Now(); ; time.Sleep(statusPoll) {
		status := must(table.Status(ctx))
		now := time.Now()
		if was == "running" || status.Compaction == "running" {
			seconds += now.Sub(since).Seconds()
		}
		was, since = status.Compaction, now
		switch {
		case status.CompactionReason != "" || status.GCFailure != "":
			check(fmt.Errorf("maintenance failed: %s %s", status.CompactionReason, status.GCFailure))
		case status.Compaction == "idle":
			return seconds
		}
	}
}

// preparePageCache reads all of the table's files, since some machines drop idle ones within a minute, or else evicts them.
func (c *child) preparePageCache() error {
	buffer := make([]byte, 1<<20)
	return filepath.WalkDir(c.Table, func(path string, entry fs.DirEntry, err error) error {
		var file *os.File
		if err == nil && entry.Type().IsRegular() {
			file, err = os.Open(path)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil // The server has removed it.
		} else if file == nil {
			return err
		}
		if c.Cold {
			return errors.Join(evict(file), file.Close())
		}
		for err == nil {
			_, err = file.Read(buffer)
		}
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return errors.Join(err, file.Close())
	})
}
