package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/objstorage/objstorageprovider"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn"
	rowcodec "github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/data/schema"
)

const (
	// shortRuns multiplies -runs for work that takes only milliseconds.
	shortRuns        = 10
	pebbleCacheBytes = 256 << 20
)

func (b *bench) lookupGroup(ctx context.Context) {
	loaded := b.loadedTable(ctx)
	keys, bare := paths(b.data.lookups()), b.path("pebble")
	loadPebble(ctx, bare, b.rows)
	ours := b.runTarn(ctx, task{Name: "tarn-lookup", Changes: keys, Baseline: bare})
	check(os.RemoveAll(bare))
	theirs := b.runPeerAndCompare(ctx, task{Name: "duckdb-lookup", Table: b.path("duckdb"), Files: paths(b.data.base()...), Changes: keys}, ours)
	const work = "Point lookup, embedded, warm"
	b.addTimes(work, ours, "A bare Pebble `Get`", result{Seconds: ours.Values["pebble"]}, atMost(2))
	b.addTimes("Point lookup, embedded, of a key that is in no cache", result{Seconds: ours.Values["new_get"]},
		"A bare Pebble `Get`", result{Seconds: ours.Values["new_pebble"]}, nil)
	b.addTimes(work, ours, "DuckDB, by primary key", theirs, faster(20))
	b.note("A lookup is the mean over %d random keys, on one thread. DuckDB's includes its Python client. Pebble takes turns with Tarn. "+
		"It holds the same keys with whole encoded rows, ingested into one level with Bloom filters, and every block that it reads is in its cache, as Tarn's blocks and rows are in its own. "+
		"It returns the bytes in place, where Tarn returns an Arrow batch.", lookupKeys)
	b.getAsProcess(ctx)
	positions := must(folderBytes(b.path("tarn", "lake", "_tarn", "default", tableName, "rowpos")))
	b.add(againstParquet("RowPos SSTs after the load", positions, loaded, shareOf(rowPosShare)))
	b.add(againstParquet("Local disk after the load (state and changelog)", b.localBytes(), loaded, nil))
}

func againstParquet(work string, size float64, table result, goal target) row {
	return row{work: work, unit: sizeUnit, tarn: size, against: "Tarn's Parquet files", other: table.Values["parquet_bytes"], target: goal}
}

func (b *bench) localBytes() float64 {
	return must(folderBytes(b.path("tarn", "state"), b.path("tarn", "changelog")))
}

// program returns the path of the tarn program, which it builds if none was given.
func (b *bench) program(ctx context.Context) string {
	if b.binary != "" {
		return b.binary
	}
	program := b.path("tarn-program")
	if runtime.GOOS == "windows" {
		program += ".exe"
	}
	if err := runTool(ctx, "go", "build", "-o", program, "github.com/tarn-db/tarn/cmd/tarn"); err != nil {
		check(fmt.Errorf("building tarn: %w. Run the benchmark inside its module, or give -tarn", err))
	}
	return program
}

// getAsProcess times the command line, from starting the process to its exit.
func (b *bench) getAsProcess(ctx context.Context) {
	program := b.program(ctx)
	command := func(name, want string, args ...string) step {
		return step{name, func(ctx context.Context) {
			output, err := exec.CommandContext(ctx, program, args...).CombinedOutput()
			if err != nil || !bytes.Contains(output, []byte(want)) {
				check(errors.Join(err, fmt.Errorf("tarn %s should print %q, and printed %q", name, want, output)))
			}
		}}
	}
	wanted := newOrderMaker(b.rows).batch([]int{b.rows / 2}, 0)
	defer wanted.Release()
	runs := shortRuns * b.runs
	medians := takeTurns(ctx, runs,
		command("get", columnOf(wanted, "o_comment").ValueStr(0), "get", "--dir", b.path("tarn"), "-o", "jsonl", tableName, strconv.FormatInt(orderKey(b.rows/2), 10)),
		command("version", "tarn", "--version"))
	b.addTimes("`tarn get` on a folder, as a process", result{Seconds: medians["get"]}, "`tarn --version`", result{Seconds: medians["version"]}, atMost(3))
	b.note("A process is the median of %d runs, in which the two commands take turns.", runs)
}

func (c *child) lookup(ctx context.Context, table *tarn.Table) {
	batch := readBatch(ctx, c.Changes[0])
	keys := make([]any, batch.NumRows())
	for i := range keys {
		keys[i] = schema.ValueAt(batch.Column(0), i)
		if uuid, ok := keys[i].(string); ok {
			keys[i] = []byte(uuid)
		}
	}
	getAll := func(ctx context.Context, use func(arrow.RecordBatch)) {
		var rows int64
		for i := range keys {
			row := must(table.Get(ctx, keys[i:i+1]...))
			rows += row.NumRows()
			use(row)
		}
		check(expectRows("the lookups found", rows, len(keys)))
	}
	c.output = func() array.RecordReader {
		var rows []arrow.RecordBatch
		getAll(ctx, func(row arrow.RecordBatch) { rows = append(rows, row) })
		return must(array.NewRecordReader(rows[0].Schema(), rows))
	}
	steps := []step{{"get", func(ctx context.Context) { getAll(ctx, arrow.RecordBatch.Release) }}}
	c.Runs *= shortRuns
	if c.Baseline != "" {
		db := must(pebble.Open(c.Baseline, pebbleOptions()))
		defer cleanUp(db.Close)
		steps = append(steps, c.pebbleStep(db, batch.Column(0).(*array.Int64).Int64Values()))
		c.lookUpNewKeys(ctx, table, db)
	}
	c.repeat(ctx, steps...)
	c.Seconds, c.Values["pebble"] = c.Seconds/float64(len(keys)), c.Values["pebble"]/float64(len(keys))
	for _, file := range must(table.Files(ctx)) {
		c.Values["parquet_bytes"] += float64(file.Bytes)
	}
}

// getOne looks up a key that the table must have.
func getOne(ctx context.Context, table *tarn.Table, key int64) error {
	row, err := table.Get(ctx, key)
	if err != nil {
		return err
	}
	defer row.Release()
	return expectRows("a lookup found", row.NumRows(), 1)
}

// lookUpNewKeys asks each side for other keys in each run.
func (c *child) lookUpNewKeys(ctx context.Context, table *tarn.Table, db *pebble.DB) {
	each := min(lookupKeys, c.Rows/(c.Runs+1))
	newKeys := func(name string, get func(ctx context.Context, key int64)) step {
		indexes := sample(c.Rows, each*(c.Runs+1), 2)
		return step{name, func(ctx context.Context) {
			for _, index := range indexes[:each] {
				get(ctx, orderKey(index))
			}
			indexes = indexes[each:]
		}}
	}
	ours := newKeys("new_get", func(ctx context.Context, key int64) { check(getOne(ctx, table, key)) })
	theirs := newKeys("new_pebble", func(_ context.Context, key int64) {
		_, held, err := db.Get(binary.BigEndian.AppendUint64(nil, uint64(key)))
		check(err)
		check(held.Close())
	})
	for name, seconds := range takeTurns(ctx, c.Runs, ours, theirs) {
		c.Values[name] = seconds / float64(each)
	}
}

func (c *child) pebbleStep(db *pebble.DB, keys []int64) step {
	getAll := func(use func(value []byte)) {
		var key []byte
		for _, number := range keys {
			key = binary.BigEndian.AppendUint64(key[:0], uint64(number))
			value, held, err := db.Get(key)
			check(err)
			use(value)
			check(held.Close())
		}
	}
	var found rowcodec.Arena
	getAll(found.Add)
	c.baseline = func() (sum checksum) {
		check(sum.add(ordersCodec().NewDecoder(ordersFields()).Decode(found.Rows)))
		return sum
	}
	return step{"pebble", func(context.Context) { getAll(func([]byte) {}) }}
}

func ordersCodec() *rowcodec.Codec {
	fields := ordersFields()
	return rowcodec.NewCodec([]*schema.Schema{{Fields: fields}}, []int{fields[0].ID})
}

// quietLogger leaves out what Pebble says of its normal work.
type quietLogger struct{ pebble.Logger }

func (quietLogger) Infof(string, ...any) {}

func pebbleOptions() *pebble.Options {
	const bloomBitsPerKey = 10
	options := &pebble.Options{CacheSize: pebbleCacheBytes, FormatMajorVersion: pebble.FormatNewest, Logger: quietLogger{pebble.DefaultLogger}}
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(bloomBitsPerKey)
	options.EnsureDefaults()
	return options
}

// loadPebble ingests the generated table, a file for each batch.
func loadPebble(ctx context.Context, dir string, rows int) {
	options, codec, path := pebbleOptions(), ordersCodec(), dir+".sst"
	db := must(pebble.Open(dir, options))
	defer cleanUp(db.Close)
	check(eachBatch(newOrderMaker(rows), ascending(rows), 0, func(batch arrow.RecordBatch) error {
		file := must(vfs.Default.Create(path, vfs.WriteCategoryUnspecified))
		writer := sstable.NewWriter(objstorageprovider.NewFileWritable(file), options.MakeWriterOptions(0, db.TableFormat()))
		encoded := codec.Encode(batch.Columns(), int(batch.NumRows()))
		defer encoded.Release()
		for i, key := range batch.Column(0).(*array.Int64).Int64Values() {
			check(writer.Set(binary.BigEndian.AppendUint64(nil, uint64(key)), encoded.Rows[i]))
		}
		check(writer.Close())
		return db.Ingest(ctx, []string{path})
	}))
}
