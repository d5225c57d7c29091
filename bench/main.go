// Bench prints Tarn beside its peers on the same generated data, as a Markdown table.
// It fails if their results differ. A missed target is printed, and is not an error.
//
// Every measurement is a task, run in a process of its own so that its peak memory is its own.
// Tarn's tasks are listed in tarn.go and the peers' in peers.py; each group turns some into rows.
// Groups and tasks are written as tests are: check and must end them at their first error.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

// minRows leaves every change file at least a few rows.
const minRows = 1000

type config struct {
	rows, runs, batches, peerBatches            int
	python, binary, dir, only, profileDir, plot string
	peers, jvm                                  bool
}

// bench is the state of one run.
type bench struct {
	config
	report
	data dataset
	// work holds the tables and scratch files, and is removed at the end.
	work string
	// loaded is the result of the load that made Tarn's table. It is nil once something has written to the table.
	loaded *result
	// upserted is the result of the upsert group, if it has run.
	upserted *result
	// digests caches those of the generated data, by task.
	digests map[string]string
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("bench: ")
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if encoded := os.Getenv(taskVariable); encoded != "" {
		err = attempt(func() { serveTask(ctx, encoded, os.Stdout) })
	} else {
		err = run(ctx, parseFlags(), os.Stdout)
	}
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func parseFlags() (c config) {
	flag.IntVar(&c.rows, "rows", 5_000_000, "rows in the table")
	flag.IntVar(&c.runs, "runs", 5, "timed runs of each read, after one warm-up")
	flag.IntVar(&c.batches, "batches", 50, "upsert batches to average over")
	flag.IntVar(&c.peerBatches, "peer-batches", 3, "upsert batches for delta-rs and Spark")
	flag.StringVar(&c.python, "python", "", "`path` of a Python that has the peers (default: a cached virtual environment)")
	flag.StringVar(&c.binary, "tarn", "", "`path` of the tarn program (default: built from this module)")
	flag.StringVar(&c.plot, "plot", "", "SVG `file` for the group shares to draw read time in")
	flag.StringVar(&c.dir, "dir", "", "`folder` to work in, where generated data is kept and reused (default: a temporary one)")
	flag.StringVar(&c.only, "only", "", "comma-separated `groups` to run, of "+strings.Join(groupNames(), ", ")+
		" (default: all but "+strings.Join(longGroups, ", ")+")")
	flag.StringVar(&c.profileDir, "cpuprofile-dir", "", "`folder` for a CPU profile of each of Tarn's tasks")
	flag.BoolVar(&c.peers, "peers", true, "run the peers and compare results; without them only row counts are checked")
	flag.BoolVar(&c.jvm, "jvm", true, "also run Spark, Paimon and Fluss, if there is a JDK, and Maven to fetch their jars")
	flag.Parse()
	if flag.NArg() > 0 {
		log.Fatalf("unexpected argument %q; see -help", flag.Arg(0))
	}
	return c
}

func run(ctx context.Context, c config, out io.Writer) (err error) {
	if c.rows < minRows || min(c.runs, c.batches, c.peerBatches) < 1 {
		return fmt.Errorf("-rows must be at least %d, and -runs, -batches and -peer-batches at least 1", minRows)
	}
	chosen, err := chooseGroups(c.only)
	if err != nil {
		return err
	}
	b := &bench{config: c, digests: map[string]string{}}
	if err := b.makeFolders(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(b.work)) }()
	b.describeSetup()
	if b.peers {
		if err := b.preparePeers(ctx); err != nil {
			return err
		}
	}
	b.data = newDataset(b.dir, randomOrders, b.rows)
	if err := b.data.write(ctx, append(b.data.base(), b.data.lookups())...); err != nil {
		return err
	}
	// A run is long, so a group that fails keeps its rows so far, and stops no other.
	for _, g := range chosen {
		had, start := b.report, time.Now()
		if failed := attempt(func() { g.run(b, ctx) }); failed != nil {
			b.loaded = nil
			err = errors.Join(err, fmt.Errorf("%s: %w", g.name, failed))
			b.note("**The group `%s` failed, so its rows are incomplete and may be unchecked:** %v.", g.name, failed)
		}
		log.Printf("%s took %s:\n%s", g.name, time.Since(start).Round(time.Second), b.since(had).markdown())
		if ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
	}
	_, writeErr := io.WriteString(out, b.markdown())
	return errors.Join(err, writeErr)
}

// withoutPeers runs Tarn, with no peer, on another table in a folder of its own.
func (b *bench) withoutPeers(ctx context.Context, name string, data dataset, measure func(*bench)) {
	other := &bench{config: b.config, data: data, work: b.path(name)}
	other.rows, other.peers = data.rows, false
	if b.profileDir != "" {
		other.profileDir = filepath.Join(b.profileDir, name)
		check(os.MkdirAll(other.profileDir, 0o755))
	}
	log.Printf("%s, %d rows:", name, data.rows)
	check(errors.Join(os.Mkdir(other.work, 0o755), data.write(ctx, data.base()...)))
	defer cleanUp(func() error { return os.RemoveAll(other.work) })
	measure(other)
}

func (b *bench) makeFolders() (err error) {
	for _, dir := range []*string{&b.dir, &b.profileDir} {
		if *dir == "" {
			continue
		}
		if *dir, err = filepath.Abs(*dir); err != nil {
			return err
		}
		if err := os.MkdirAll(*dir, 0o755); err != nil {
			return err
		}
	}
	b.work, err = os.MkdirTemp(b.dir, "tarn-bench-")
	if b.dir == "" {
		b.dir = b.work
	}
	return err
}

// chooseGroups returns the named groups in their fixed order, or all but the long ones if none is named.
func chooseGroups(only string) ([]group, error) {
	if only == "" {
		return slices.DeleteFunc(slices.Clone(groups), func(g group) bool { return slices.Contains(longGroups, g.name) }), nil
	}
	names := strings.Split(strings.ReplaceAll(only, " ", ""), ",")
	for _, name := range names {
		if !slices.Contains(groupNames(), name) {
			return nil, fmt.Errorf("-only: %q is not one of %s", name, strings.Join(groupNames(), ", "))
		}
	}
	return slices.DeleteFunc(slices.Clone(groups), func(g group) bool { return !slices.Contains(names, g.name) }), nil
}

func groupNames() (names []string) {
	for _, g := range groups {
		names = append(names, g.name)
	}
	return names
}

// describeSetup records the data, the method, the hardware and the versions.
func (b *bench) describeSetup() {
	checked := "Row counts are checked in every run; with the peers off, contents are not."
	if b.peers {
		checked = "Results are compared by row count in every run and by a digest of every value."
	}
	processor, memory := hardware()
	b.setup = append(b.setup,
		fmt.Sprintf("%d rows shaped like TPC-H orders. The three columns are %s.", b.rows, strings.Join(projections[1].columns, ", ")),
		fmt.Sprintf("Times are wall-clock on all cores, with files in the page cache. A read is the median of %d runs after a warm-up. %s", b.runs, checked),
		fmt.Sprintf("%s, %d cores, memory %s, %s/%s.", cmp.Or(processor, "Unknown processor"), runtime.GOMAXPROCS(0), sizeUnit.format(memory), runtime.GOOS, runtime.GOARCH),
		fmt.Sprintf("Tarn %s, %s.", revision(), runtime.Version()),
	)
}

// revision asks git, because "go run" stamps no version into the binary.
func revision() string {
	described, err := exec.Command("git", "describe", "--always", "--dirty").Output()
	if err != nil {
		return "of an unknown revision"
	}
	return strings.TrimSpace(string(described))
}
