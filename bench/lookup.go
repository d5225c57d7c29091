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

func (b *bench) lookupGroup(ctx context.Context) error {
	loaded, err := b.loadedTable(ctx)
	if err != nil {
		return err
	}
	keys, bare := paths(b.data.lookups()), b.path("pebble")
	if err := loadPebble(ctx, bare, b.rows); err != nil {
		return err
	}
	ours, err := b.runTarn(ctx, task{Name: "tarn-lookup", Changes: keys, Baseline: bare})
	if err := errors.Join(err, os.RemoveAll(bare)); err != nil {
		return err
	}
	theirs, err := b.runPeerAndCompare(ctx, task{Name: "duckdb-lookup", Table: b.path("duckdb"), Files: paths(b.data.base()...), Changes: keys}, ours)
	if err != nil {
		return err
	}
	const work = "Point lookup, embedded, warm"
	b.addTimes(work, ours, "A bare Pebble `Get`", result{Seconds: ours.Values["pebble"]}, atMost(2))
	b.addTimes("Point lookup, embedded, of a key that is in no cache", result{Seconds: ours.Values["new_get"]},
		"A bare Pebble `Get`", result{Seconds: ours.Values["new_pebble"]}, nil)
	b.addTimes(work, ours, "DuckDB, by primary key", theirs, faster(20))
	b.note("A lookup is the mean over %d random keys, on one thread. DuckDB's includes its Python client. Pebble takes turns with Tarn. "+
		"It holds the same keys with whole encoded rows, ingested into one level with Bloom filters, and every block that it reads is in its cache, as Tarn's blocks and rows are in its own. "+
		"It returns the bytes in place, where Tarn returns an Arrow batch.", lookupKeys)
	if err := b.getAsProcess(ctx); err != nil {
		return err
	}
	positions, err := folderBytes(b.path("tarn", "lake", "_tarn", "default", tableName, "rowpos"))
	if err != nil {
		return err
	}
	b.add(againstParquet("RowPos SSTs after the load", positions, loaded, shareOf(rowPosShare)))
	local, err := b.localBytes()
	b.add(againstParquet("Local disk after the load (state and changelog)", local, loaded, nil))
	return err
}

func againstParquet(work string, size float64, table result, goal target) row {
	return row{work: work, unit: sizeUnit, tarn: size, against: "Tarn's Parquet files", other: table.Values["parquet_bytes"], target: goal}
}

func (b *bench) localBytes() (float64, error) {
	return folderBytes(b.path("tarn", "state"), b.path("tarn", "changelog"))
}

// program returns the path of the tarn program, which it builds if none was given.
func (b *bench) program(ctx context.Context) (string, error) {
	if b.binary != "" {
		return b.binary, nil
	}
	program := b.path("tarn-program")
	if runtime.GOOS == "windows" {
		program += ".exe"
	}
	if err := runTool(ctx, "go", "build", "-o", program, "github.com/tarn-db/tarn/cmd/tarn"); err != nil {
		return "", fmt.Errorf("building tarn: %w. Run the benchmark inside its module, or give -tarn", err)
	}
	return program, nil
}

// getAsProcess times the command line, from starting the process to its exit.
func (b *bench) getAsProcess(ctx context.Context) error {
	program, err := b.program(ctx)
	if err != nil {
		return err
	}
	command := func(name, want string, args ...string) step {
		return step{name, func(ctx context.Context) error {
			output, err := exec.CommandContext(ctx, program, args...).CombinedOutput()
			if err != nil || !bytes.Contains(output, []byte(want)) {
				return errors.Join(err, fmt.Errorf("tarn %s should print %q, and printed %q", name, want, output))
			}
			return nil
		}}
	}
	wanted := newOrderMaker(b.rows).batch([]int{b.rows / 2}, 0)
	defer wanted.Release()
	timer := child{task: task{Runs: shortRuns * b.runs}, result: result{Values: map[string]float64{}}}
	err = timer.repeat(ctx,
		command("get", columnOf(wanted, "o_comment").ValueStr(0), "get", "--dir", b.path("tarn"), "-o", "jsonl", tableName, strconv.FormatInt(orderKey(b.rows/2), 10)),
		command("version", "tarn", "--version"))
	b.addTimes("`tarn get` on a folder, as a process", timer.result, "`tarn --version`", result{Seconds: timer.Values["version"]}, atMost(3))
	b.note("A process is the median of %d runs, in which the two commands take turns.", timer.Runs)
	return err
}

func (c *child) lookup(ctx context.Context, table *tarn.Table) (err error) {
	batch, err := readBatch(ctx, c.Changes[0])
	if err != nil {
		return err
	}
	keys := make([]any, batch.NumRows())
	for i := range keys {
		keys[i] = schema.ValueAt(batch.Column(0), i)
		if uuid, ok := keys[i].(string); ok {
			keys[i] = []byte(uuid)
		}
	}
	getAll := func(ctx context.Context, use func(arrow.RecordBatch)) error {
		var rows int64
		for i := range keys {
			row, err := table.Get(ctx, keys[i:i+1]...)
			if err != nil {
				return err
			}
			rows += row.NumRows()
			use(row)
		}
		return expectRows("the lookups found", rows, len(keys))
	}
	c.output = func() (array.RecordReader, error) {
		var rows []arrow.RecordBatch
		if err := getAll(ctx, func(row arrow.RecordBatch) { rows = append(rows, row) }); err != nil {
			return nil, err
		}
		return array.NewRecordReader(rows[0].Schema(), rows)
	}
	steps := []step{{"get", func(ctx context.Context) error { return getAll(ctx, arrow.RecordBatch.Release) }}}
	if c.Baseline != "" {
		db, openErr := pebble.Open(c.Baseline, pebbleOptions())
		if openErr != nil {
			return openErr
		}
		defer func() { err = errors.Join(err, db.Close()) }()
		steps = append(steps, c.pebbleStep(db, batch.Column(0).(*array.Int64).Int64Values()))
		if err := c.lookUpNewKeys(ctx, table, db); err != nil {
			return err
		}
	}
	c.Runs *= shortRuns
	if err := c.repeat(ctx, steps...); err != nil {
		return err
	}
	c.Seconds, c.Values["pebble"] = c.Seconds/float64(len(keys)), c.Values["pebble"]/float64(len(keys))
	files, err := table.Files(ctx)
	for _, file := range files {
		c.Values["parquet_bytes"] += float64(file.Bytes)
	}
	return err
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
func (c *child) lookUpNewKeys(ctx context.Context, table *tarn.Table, db *pebble.DB) error {
	timer := child{task: task{Runs: shortRuns * c.Runs}, result: result{Values: map[string]float64{}}}
	each := min(lookupKeys, c.Rows/(timer.Runs+1))
	newKeys := func(name string, get func(ctx context.Context, key int64) error) step {
		indexes := sample(c.Rows, each*(timer.Runs+1), 2)
		return step{name, func(ctx context.Context) (err error) {
			for i := 0; i < each && err == nil; i, indexes = i+1, indexes[1:] {
				err = get(ctx, orderKey(indexes[0]))
			}
			return err
		}}
	}
	err := timer.repeat(ctx, newKeys("new_get", func(ctx context.Context, key int64) error {
		return getOne(ctx, table, key)
	}), newKeys("new_pebble", func(_ context.Context, key int64) error {
		_, held, err := db.Get(binary.BigEndian.AppendUint64(nil, uint64(key)))
		if err != nil {
			return err
		}
		return held.Close()
	}))
	for name, seconds := range timer.Values {
		c.Values[name] = seconds / float64(each)
	}
	return err
}

func (c *child) pebbleStep(db *pebble.DB, keys []int64) step {
	getAll := func(use func(value []byte)) error {
		var key []byte
		for _, number := range keys {
			key = binary.BigEndian.AppendUint64(key[:0], uint64(number))
			value, held, err := db.Get(key)
			if err != nil {
				return err
			}
			use(value)
			if err := held.Close(); err != nil {
				return err
			}
		}
		return nil
	}
	var found rowcodec.Arena
	err := getAll(found.Add)
	c.baseline = func() (sum checksum, _ error) {
		err := errors.Join(err, sum.add(ordersCodec().NewDecoder(ordersFields()).Decode(found.Rows)))
		return sum, err
	}
	return step{"pebble", func(context.Context) error { return getAll(func([]byte) {}) }}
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
func loadPebble(ctx context.Context, dir string, rows int) error {
	options, codec, path := pebbleOptions(), ordersCodec(), dir+".sst"
	db, err := pebble.Open(dir, options)
	if err != nil {
		return err
	}
	err = eachBatch(newOrderMaker(rows), ascending(rows), 0, func(batch arrow.RecordBatch) error {
		file, err := vfs.Default.Create(path, vfs.WriteCategoryUnspecified)
		if err != nil {
			return err
		}
		writer := sstable.NewWriter(objstorageprovider.NewFileWritable(file), options.MakeWriterOptions(0, db.TableFormat()))
		encoded := codec.Encode(batch.Columns(), int(batch.NumRows()))
		defer encoded.Release()
		for i, key := range batch.Column(0).(*array.Int64).Int64Values() {
			if err == nil {
				err = writer.Set(binary.BigEndian.AppendUint64(nil, uint64(key)), encoded.Rows[i])
			}
		}
		if err := errors.Join(err, writer.Close()); err != nil {
			return err
		}
		return db.Ingest(ctx, []string{path})
	})
	return errors.Join(err, db.Close())
}
