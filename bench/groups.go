package main

import (
	"context"
	"os"
)

const (
	// coldRuns is how often a task that needs a new process is repeated, at most.
	coldRuns    = 3
	memoryLimit = 1.5e9
)

// group is a set of rows that -only can name.
type group struct {
	name string
	run  func(*bench, context.Context)
}

// The groups that write to Tarn's table come late, so that the others share one load.
var groups = []group{
	{"load", (*bench).loadGroup},
	{"scan", (*bench).scanGroup},
	{"lookup", (*bench).lookupGroup},
	{"read", (*bench).readGroup},
	{"paimon", (*bench).paimonGroup},
	{"upsert", (*bench).upsertGroup},
	{"serve", (*bench).serveGroup},
	{"transactions", (*bench).transactionsGroup},
	{"live", (*bench).liveGroup},
	{"shares", (*bench).sharesGroup},
	{"shapes", (*bench).shapesGroup},
	{"scale", (*bench).scaleGroup},
	{"cluster", (*bench).clusterGroup},
	{"ingest", (*bench).ingestGroup},
	{"lifecycle", (*bench).lifecycleGroup},
	{"recovery", (*bench).recoveryGroup},
}

// longGroups run only when they are named.
var longGroups = []string{"shares", "shapes", "scale", "cluster"}

// projections are the columns that scans and union reads are measured on, with the targets of each.
var projections = []struct {
	name                                             string
	columns                                          []string
	memory, lakeScan, sortMerge, rowNumber, antiJoin target
}{
	{name: "all columns", memory: under(memoryLimit), lakeScan: atMost(1.15), sortMerge: faster(3), rowNumber: faster(5), antiJoin: faster(1.5)},
	{name: "three columns", columns: []string{"o_custkey", "o_totalprice", "o_orderdate"}, sortMerge: faster(5)},
}

// peerTask is a peer's task, with the name that the table gives it.
type peerTask struct {
	name, task string
	target     target
	// jvm is nil unless the peer runs on one.
	jvm *jvmNeeds
}

// replaceTable removes Tarn's table, and runs a task that makes it again.
func (b *bench) replaceTable(ctx context.Context, load task) result {
	b.loaded = nil
	check(os.RemoveAll(b.path("tarn")))
	return b.runTarn(ctx, load)
}

// loadTarn replaces Tarn's table with a newly loaded one.
func (b *bench) loadTarn(ctx context.Context) result {
	loaded := b.replaceTable(ctx, task{Name: "tarn-load", Files: paths(b.data.base()...)})
	b.loaded = &loaded
	return loaded
}

// loadedTable loads Tarn's table unless it is still as a load left it.
func (b *bench) loadedTable(ctx context.Context) result {
	if b.loaded != nil {
		return *b.loaded
	}
	return b.loadTarn(ctx)
}

// loadedTableToWrite is loadedTable for a caller that will write to the table.
func (b *bench) loadedTableToWrite(ctx context.Context) result {
	loaded := b.loadedTable(ctx)
	b.loaded = nil
	return loaded
}

// runChanges generates change files, and gives them to a task of Tarn's.
func (b *bench) runChanges(ctx context.Context, name string, changes ...rowFile) result {
	check(b.data.write(ctx, changes...))
	return b.runTarn(ctx, task{Name: name, Changes: paths(changes...)})
}

func (b *bench) loadGroup(ctx context.Context) {
	ours := b.medianRun(func() result { return b.loadTarn(ctx) })
	lake := b.runPeer(ctx, task{Name: "digest-files", Files: ours.LakeFiles})
	b.matchGeneratedDigest(ctx, nil, lake)
	theirs := b.medianRun(func() result {
		return b.runPeerAndCompare(ctx, task{Name: "duckdb-load", Table: b.path("duckdb"), Files: paths(b.data.base()...)}, lake)
	})
	b.addTimes("First load from Parquet, committed", ours, "DuckDB, with a primary key", theirs, faster(1))
	b.add(row{work: "Peak memory of the load", unit: sizeUnit, tarn: ours.PeakBytes, target: under(memoryLimit)})
	b.note("A load is the median of %d runs, from opening the file to closing the table. DuckDB's includes a checkpoint.", min(b.runs, coldRuns))
}

func (b *bench) scanGroup(ctx context.Context) {
	loaded := b.loadedTable(ctx)
	for _, p := range projections {
		ours := b.runTarn(ctx, task{Name: "tarn-scan", Columns: p.columns})
		b.matchGeneratedDigest(ctx, p.columns, ours)
		for _, peer := range []peerTask{{"Polars", "polars", faster(1), nil}, {"pyarrow", "pyarrow", faster(1), nil}} {
			var best result
			var bestWay string
			for _, way := range []string{"streamed", "whole"} {
				theirs := b.runPeerAndCompare(ctx, task{Name: peer.task + "-" + way, Files: loaded.LakeFiles, Columns: p.columns}, ours)
				if bestWay == "" || theirs.Seconds < best.Seconds {
					best, bestWay = theirs, way
				}
			}
			b.addTimes("Lake scan, "+p.name, ours, peer.name+", "+bestWay, best, peer.target)
		}
		if p.memory != nil {
			b.add(row{work: "Peak memory of the lake scan, " + p.name, unit: sizeUnit, tarn: ours.PeakBytes, target: p.memory})
		}
	}
	b.note("Polars and pyarrow read Tarn's Parquet files, streamed and whole, and the faster way is shown. " +
		"Polars stops at its own frames, with no conversion to Arrow.")
}

func (b *bench) readGroup(ctx context.Context) {
	loaded := b.loadedTableToWrite(ctx)
	untiered := b.data.untiered()
	b.runChanges(ctx, "tarn-change", untiered...)
	run := b.writeSortedRun(untiered)
	for _, p := range projections {
		ours := b.runTarn(ctx, task{Name: "tarn-read", Columns: p.columns, Baseline: run, Changes: paths(untiered[0])})
		work := "Union read, " + p.name
		b.addTimes(work, ours, "Tarn, the lake alone", result{Seconds: ours.Values["lake"]}, p.lakeScan)
		b.addTimes(work, ours, sortMergeName, result{Seconds: ours.Values["merge"]}, p.sortMerge)
		b.addTimes(work+", after a write", result{Seconds: ours.Values["busy_union"]}, "Tarn, the lake alone", result{Seconds: ours.Values["busy_lake"]}, nil)
		for _, peer := range []peerTask{
			{"DuckDB `row_number`", "duckdb-row-number", p.rowNumber, nil},
			{"DuckDB anti-join", "duckdb-anti-join", p.antiJoin, nil},
		} {
			theirs := b.runPeerAndCompare(ctx, task{Name: peer.task, Files: loaded.LakeFiles, Changes: paths(untiered...), Columns: p.columns}, ours)
			b.addTimes(work, ours, peer.name, theirs, peer.target)
		}
		if p.columns == nil {
			b.readOwnTables(ctx, work, ours, paimonMergeOnRead, paimonVectorsRead, flussRead)
		}
	}
	b.note("In a union read a random %d%% of the keys are changed and not yet tiered. Its runs alternate with the lake scan's. "+
		"A repeated read finds Tarn's changes in its cache, as Arrow. After a write it decodes the newest of them again, and a first read decodes them all. "+
		"DuckDB reads the same lake files, has the changes in a table in memory, and streams Arrow batches in any order.",
		untieredBatches*batchPercent)
	b.note(sortMergeNote)
	b.firstReads(ctx)
}

var (
	paimonMergeOnRead = peerTask{"Paimon, merge on read", "paimon-read", nil, paimonNeeds}
	paimonVectorsRead = peerTask{"Paimon, with deletion vectors", "paimon-vectors-read", nil, paimonNeeds}
	flussRead         = peerTask{"Fluss, snapshot and log", "fluss-read", nil, flussNeeds}
)

// readOwnTables has the engines that keep their own tables read the same rows after the same changes.
func (b *bench) readOwnTables(ctx context.Context, work string, ours result, peers ...peerTask) {
	for _, peer := range peers {
		theirs := b.runInFolder(ctx, peer, b.data.untiered())
		if theirs.Seconds > 0 {
			check(agree("Tarn", ours.Digest, peer.name, theirs.Digest))
		}
		b.addTimes(work, ours, peer.name, theirs, peer.target)
	}
}

func (b *bench) firstReads(ctx context.Context) {
	union := b.medianRun(func() result { return b.runTarn(ctx, task{Name: "tarn-first-read"}) })
	lake := b.medianRun(func() result { return b.runTarn(ctx, task{Name: "tarn-first-scan"}) })
	b.add(row{work: "Opening the table with those changes", unit: timeUnit, tarn: union.Values["open"]})
	b.addTimes("First union read after opening, all columns", union, "Tarn, first lake scan", lake, nil)
}

// paimonGroup compares a union read of Tarn's table in Paimon's format with Paimon's own merge on read.
func (b *bench) paimonGroup(ctx context.Context) {
	b.replaceTable(ctx, task{Name: "tarn-load", Files: paths(b.data.base()...), Format: "paimon"})
	b.runChanges(ctx, "tarn-change", b.data.untiered()...)
	ours := b.runTarn(ctx, task{Name: "tarn-read"})
	const work = "Union read of a Paimon table, all columns"
	b.addTimes(work, ours, "Tarn, the lake alone", result{Seconds: ours.Values["lake"]}, nil)
	b.note("The Paimon table is Tarn's, made with `--format paimon`, with %d%% of the keys changed and not yet tiered. "+
		"Paimon reads a table of its own with the same rows and changes.", untieredBatches*batchPercent)
	b.readOwnTables(ctx, work, ours, paimonMergeOnRead)
}
