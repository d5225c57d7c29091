package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// taskVariable is the environment variable that gives a child process its task, as JSON.
const taskVariable = "TARN_BENCH_TASK"

// task is one measurement. Task in measure.py has those that peers read.
type task struct {
	Name string `json:"name"`
	// Table is the folder of the engine's own table.
	Table string `json:"table,omitempty"`
	// Format is that of the table that a load makes. It is empty for the default.
	Format string `json:"format,omitempty"`
	// Address is that of a server which holds the table.
	Address string `json:"address,omitempty"`
	// Files are the table's rows as Parquet, and Changes the batches to apply or the keys to look up.
	Files   []string `json:"files,omitempty"`
	Changes []string `json:"changes,omitempty"`
	// Jars are the class path of a peer on a JVM.
	Jars []string `json:"jars,omitempty"`
	// Columns is empty for all of them.
	Columns []string `json:"columns,omitempty"`
	// Rows is how many rows the table has.
	Rows int `json:"rows"`
	// Added is how many more it has with its untiered changes.
	Added int `json:"added,omitempty"`
	// Baseline is what Tarn takes turns with: a sorted run of the changes, or a Pebble database.
	Baseline string `json:"baseline,omitempty"`
	// Cold starts an upsert with the table's files out of the page cache.
	Cold bool `json:"cold,omitempty"`
	Runs int  `json:"runs"`
	// Dump, if set, is where Tarn writes the rows of its result as an Arrow stream.
	Dump    string `json:"dump,omitempty"`
	Profile string `json:"profile,omitempty"`
}

// result is what a task prints, as JSON. Result in measure.py has those that peers fill.
type result struct {
	Seconds float64 `json:"seconds"`
	// PeakBytes is read before any work is done for the digest. It is 0 if unknown.
	PeakBytes float64 `json:"peak_bytes"`
	// Values has whatever else the task measured.
	Values map[string]float64 `json:"values"`
	// LakeFiles are the data files of Tarn's lake table.
	LakeFiles []string `json:"lake_files"`
	Digest    string   `json:"digest"`
	Note      string   `json:"note"`
	// Checksum is that of the rows of a task of Tarn's.
	Checksum checksum `json:"checksum"`
}

// runTarn runs one of tarnTasks, and has its rows digested if it dumps any.
func (b *bench) runTarn(ctx context.Context, t task) result {
	t.Table, t.Rows, t.Runs = b.path("tarn"), b.rows, b.runs
	if b.peers {
		t.Dump = b.path("result.arrows")
	}
	if b.profileDir != "" {
		t.Profile = filepath.Join(b.profileDir, t.label()+".prof")
	}
	r := runSelf(ctx, t)
	if _, err := os.Stat(t.Dump); err == nil {
		r.Digest = b.runPeer(ctx, task{Name: "digest-dump", Dump: t.Dump}).Digest
		check(os.Remove(t.Dump))
	}
	return r
}

// runPeer runs a task of peers.py. With the peers off it returns the zero result.
func (b *bench) runPeer(ctx context.Context, t task) result {
	if !b.peers {
		return result{}
	}
	t.Rows, t.Runs = b.rows, b.runs
	return runChild(exec.CommandContext(ctx, b.python, b.path(peersFolder, "peers.py")), t)
}

// runPeerAndCompare runs a peer's task, and fails unless its rows are those of Tarn's result.
func (b *bench) runPeerAndCompare(ctx context.Context, t task, ours result) result {
	theirs := b.runPeer(ctx, t)
	if b.peers {
		check(agree("Tarn", ours.Digest, t.label(), theirs.Digest))
	}
	return theirs
}

// matchGeneratedDigest fails unless Tarn's result has the rows that were generated.
func (b *bench) matchGeneratedDigest(ctx context.Context, columns []string, ours result) {
	b.matchDigest(ctx, "Tarn", ours, "the generated data", task{Name: "digest-files", Files: paths(b.data.base()...), Columns: columns})
}

// matchGeneratedChecksum fails unless Tarn's result is the whole table, with the rows at some indexes in other versions.
func (b *bench) matchGeneratedChecksum(versions map[int]int, ours result) {
	check(ours.Checksum.match("the generated data", must(b.data.expected(versions))))
}

// matchDigest fails unless an engine's result has the digest that a task gives for generated files. Each such task runs once.
func (b *bench) matchDigest(ctx context.Context, engine string, got result, what string, t task) {
	if !b.peers {
		return
	}
	key := fmt.Sprint(t)
	if b.digests[key] == "" {
		b.digests[key] = b.runPeer(ctx, t).Digest
	}
	check(agree(engine, got.Digest, what, b.digests[key]))
}

func agree(one, itsDigest, other, otherDigest string) error {
	if itsDigest == "" || itsDigest != otherDigest {
		return fmt.Errorf("results differ: the digest of %s is %q, and that of %s is %q", one, itsDigest, other, otherDigest)
	}
	return nil
}

func runSelf(ctx context.Context, t task) result {
	return runChild(exec.CommandContext(ctx, must(os.Executable())), t)
}

func runChild(child *exec.Cmd, t task) (r result) {
	encoded := must(json.Marshal(t))
	child.Env = append(os.Environ(), taskVariable+"="+string(encoded))
	child.Stderr = os.Stderr
	output, err := child.Output()
	if err == nil {
		err = json.Unmarshal(output, &r)
	}
	if err != nil {
		check(fmt.Errorf("task %s: %w", t.label(), err))
	}
	if r.Seconds > 0 {
		log.Printf("%-32s %s", t.label(), formatSeconds(r.Seconds))
	}
	return r
}

func (t task) label() string {
	if len(t.Columns) == 0 {
		return t.Name
	}
	return fmt.Sprintf("%s-%d-columns", t.Name, len(t.Columns))
}

func (b *bench) path(elements ...string) string {
	return filepath.Join(b.work, filepath.Join(elements...))
}

// medianRun repeats a task that can run only once in a process.
func (b *bench) medianRun(once func() result) result {
	var runs []result
	for range min(b.runs, coldRuns) {
		runs = append(runs, once())
	}
	return medianResult(runs)
}

// medianResult returns the last run's result, with the median of each figure and the highest peak.
func medianResult(runs []result) result {
	last := runs[len(runs)-1]
	var seconds []float64
	values := map[string][]float64{}
	for _, run := range runs {
		seconds = append(seconds, run.Seconds)
		last.PeakBytes = max(last.PeakBytes, run.PeakBytes)
		for name, value := range run.Values {
			values[name] = append(values[name], value)
		}
	}
	last.Seconds = median(seconds)
	for name := range last.Values {
		last.Values[name] = median(values[name])
	}
	return last
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
