package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"golang.org/x/sync/errgroup"
)

const (
	// dataVersion is in the data folder's name. Raise it when the generator changes.
	dataVersion  = 2
	rowGroupRows = 128 << 10
	// partRows is the most rows in one of a table's files, so that a large table is generated on all cores.
	partRows = 5_000_000
	// batchPercent is the share of the keys that one change file has.
	batchPercent = 2
	// untieredBatches change files lie in the changelog during union reads.
	untieredBatches = 5
	lookupKeys      = 1000
)

// rowFile is a generated Parquet file: one version of the rows at some distinct indexes.
type rowFile struct {
	path    string
	version int
	indexes func() []int
}

func paths(files ...rowFile) (list []string) {
	for _, f := range files {
		list = append(list, f.path)
	}
	return list
}

// dataset is a table and changes to it. A file exists once write has been given it.
type dataset struct {
	shape
	dir             string
	rows, batchRows int
}

func newDataset(dir string, s shape, rows int) dataset {
	return dataset{s, filepath.Join(dir, fmt.Sprintf("%s-v%d-%d", s.table.name, dataVersion, rows)), rows, rows * batchPercent / 100}
}

func (d dataset) file(name string, version int, indexes func() []int) rowFile {
	return rowFile{filepath.Join(d.dir, name+".parquet"), version, indexes}
}

func (d dataset) base() (parts []rowFile) {
	for from := 0; from < d.rows; from += partRows {
		parts = append(parts, d.file(fmt.Sprint("base-", from/partRows), 0, func() []int { return between(from, min(from+partRows, d.rows)) }))
	}
	return parts
}

// lookups holds the keys to look up.
func (d dataset) lookups() rowFile {
	return d.file("lookups", 0, func() []int { return sample(d.rows, lookupKeys, 0) })
}

// upserts each draw their keys as the shape says.
func (d dataset) upserts(batches int) (files []rowFile) {
	for i := range batches {
		name := fmt.Sprintf("%s-%d-%d", d.keys.name, d.batchRows, i)
		files = append(files, d.file(name, 2+i, func() []int { return d.keys.draw(d.rows, d.batchRows, i) }))
	}
	return files
}

// changed has the keys between two places of one random order, so that consecutive ranges share no key.
func (d dataset) changed(from, to int) rowFile {
	return d.file(fmt.Sprintf("changed-%d-%d", from, to), 1, func() []int { return sample(d.rows, to, 1)[from:] })
}

func (d dataset) untiered() (files []rowFile) {
	for i := range untieredBatches {
		files = append(files, d.changed(i*d.batchRows, (i+1)*d.batchRows))
	}
	return files
}

// write generates those of the files that an earlier run has not left.
func (d dataset) write(ctx context.Context, files ...rowFile) error {
	if err := os.MkdirAll(d.dir, 0o755); err != nil {
		return err
	}
	writers, ctx := errgroup.WithContext(ctx)
	writers.SetLimit(runtime.GOMAXPROCS(0))
	for _, f := range files {
		if _, err := os.Stat(f.path); err != nil {
			writers.Go(func() error { return writeRows(ctx, f.path, d.table.maker(d.rows), f.indexes(), f.version) })
		}
	}
	return writers.Wait()
}

// latest returns the last version of each index that the changes have.
func latest(changes []rowFile) map[int]int {
	versions := map[int]int{}
	for _, f := range changes {
		for _, index := range f.indexes() {
			versions[index] = f.version
		}
	}
	return versions
}

// expected returns the checksum of the table with the rows at some indexes in other versions. It generates only those.
func (d dataset) expected(versions map[int]int) (total checksum, _ error) {
	for _, part := range d.base() {
		var sum checksum
		text, err := os.ReadFile(part.path + checksumSuffix)
		if err := errors.Join(err, json.Unmarshal(text, &sum)); err != nil {
			return total, err
		}
		total = total.plus(sum)
	}
	changed := slices.Collect(maps.Keys(versions))
	added, addErr := d.checksumAt(changed, versions)
	replaced, err := d.checksumAt(slices.DeleteFunc(changed, func(index int) bool { return index >= d.rows }), nil)
	return total.plus(added).minus(replaced), errors.Join(addErr, err)
}

func (d dataset) checksumAt(indexes []int, versions map[int]int) (sum checksum, err error) {
	byVersion, maker := map[int][]int{}, d.table.maker(d.rows)
	for _, index := range indexes {
		byVersion[versions[index]] = append(byVersion[versions[index]], index)
	}
	for version, indexes := range byVersion {
		err = errors.Join(err, eachBatch(maker, indexes, version, sum.add))
	}
	return sum, err
}

func eachBatch(maker rowMaker, indexes []int, version int, visit func(arrow.RecordBatch) error) error {
	for chunk := range slices.Chunk(indexes, rowGroupRows) {
		batch := maker.batch(chunk, version)
		err := visit(batch)
		batch.Release()
		if err != nil {
			return err
		}
	}
	return nil
}

func ascending(n int) []int { return between(0, n) }

func between(from, to int) []int {
	indexes := make([]int, to-from)
	for i := range indexes {
		indexes[i] = from + i
	}
	return indexes
}

// sample draws n distinct indexes below rows. With one seed, a smaller sample is a prefix of a larger.
func sample(rows, n, seed int) []int {
	// This is the start of a shuffle that stores only what it has moved.
	random, indexes, moved := rand.New(rand.NewPCG(uint64(seed), 1)), make([]int, n), make(map[int]int, n)
	for i := range indexes {
		j := i + random.IntN(rows-i)
		indexes[i], moved[j] = j+moved[j], i+moved[i]-j
	}
	return indexes
}

const checksumSuffix = ".sum"

// writeRows names the file only once it is whole, so that an interrupted run leaves nothing to reuse.
// Its checksum goes beside it.
func writeRows(ctx context.Context, path string, maker rowMaker, indexes []int, version int) error {
	options := []parquet.WriterProperty{
		parquet.WithCompression(compress.Codecs.Zstd),
		parquet.WithStoreDecimalAsInteger(true),
	}
	columns := maker.batch(nil, version).Schema()
	for _, field := range columns.Fields() {
		if slices.Contains([]string{keyColumn, "o_custkey", "o_totalprice", "o_comment"}, strings.TrimRight(field.Name, "_0123456789")) {
			options = append(options, parquet.WithDictionaryFor(field.Name, false))
		}
	}
	var sum checksum
	err := writeFile(path+".partial", func(out *bufio.Writer) error {
		writer, err := pqarrow.NewFileWriter(columns, out, parquet.NewWriterProperties(options...), pqarrow.DefaultWriterProps())
		if err != nil {
			return err
		}
		return errors.Join(eachBatch(maker, indexes, version, func(batch arrow.RecordBatch) error {
			return errors.Join(ctx.Err(), sum.add(batch), writer.Write(batch))
		}), writer.Close())
	})
	if err == nil {
		err = writeFile(path+checksumSuffix, func(out *bufio.Writer) error { return json.NewEncoder(out).Encode(sum) })
	}
	if err != nil {
		return err
	}
	return os.Rename(path+".partial", path)
}

func writeFile(path string, write func(*bufio.Writer) error) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(f)
	return errors.Join(write(out), out.Flush(), f.Close())
}

// readBatch reads a whole Parquet file as one batch.
func readBatch(ctx context.Context, path string) arrow.RecordBatch {
	f := must(file.OpenParquetFile(path, false))
	defer cleanUp(f.Close)
	reader := must(pqarrow.NewFileReader(f, pqarrow.ArrowReadProperties{BatchSize: f.NumRows()}, memory.DefaultAllocator))
	batches := must(reader.GetRecordReader(ctx, nil, nil))
	defer batches.Release()
	batch, err := batches.Read()
	if err != nil {
		check(fmt.Errorf("%s: %w", path, err))
	}
	batch.Retain()
	return batch
}
