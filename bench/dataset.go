package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"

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
	dataVersion  = 1
	rowGroupRows = 128 << 10
	// batchPercent is the share of the keys that one change file has.
	batchPercent = 2
	// untieredBatches change files lie in the changelog during union reads.
	untieredBatches = 5
	lookupKeys      = 1000
)

// dataset names the generated Parquet files. In a change file the keys exist, are
// distinct, and come in random order.
type dataset struct {
	base string
	// upserts each draw their keys from the whole table; untiered share no key.
	upserts, untiered []string
	// lookups holds the keys to look up.
	lookups   string
	batchRows int
}

// generate writes the files that a folder under dir lacks.
func generate(ctx context.Context, dir string, rows, batches int) (dataset, error) {
	dir = filepath.Join(dir, fmt.Sprintf("orders-v%d-%d", dataVersion, rows))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return dataset{}, err
	}
	writers, ctx := errgroup.WithContext(ctx)
	writers.SetLimit(runtime.GOMAXPROCS(0))
	add := func(name string, version int, indexes func() []int) string {
		path := filepath.Join(dir, name+".parquet")
		if _, err := os.Stat(path); err != nil {
			writers.Go(func() error { return writeOrders(ctx, path, newOrderMaker(rows), indexes(), version) })
		}
		return path
	}
	n := rows * batchPercent / 100
	d := dataset{batchRows: n}
	d.base = add("base", 0, func() []int {
		log.Printf("generating %d rows", rows)
		return ascending(rows)
	})
	d.lookups = add("lookups", 0, func() []int { return sample(rows, lookupKeys, 0) })
	for i := range untieredBatches {
		d.untiered = append(d.untiered, add(fmt.Sprint("untiered-", i), 1, func() []int { return sample(rows, (i+1)*n, 1)[i*n:] }))
	}
	for i := range batches {
		version := 2 + i
		d.upserts = append(d.upserts, add(fmt.Sprint("upsert-", i), version, func() []int { return sample(rows, n, version) }))
	}
	return d, writers.Wait()
}

func ascending(n int) []int {
	indexes := make([]int, n)
	for i := range indexes {
		indexes[i] = i
	}
	return indexes
}

// sample draws n distinct indexes below rows. With one seed, a smaller sample is a prefix of a larger.
func sample(rows, n, seed int) []int {
	random, indexes := rand.New(rand.NewPCG(uint64(seed), 1)), ascending(rows)
	for i := range n {
		j := i + random.IntN(rows-i)
		indexes[i], indexes[j] = indexes[j], indexes[i]
	}
	return indexes[:n]
}

// writeOrders names the file only once it is whole, so that an interrupted run leaves nothing to reuse.
func writeOrders(ctx context.Context, path string, maker *orderMaker, indexes []int, version int) error {
	options := []parquet.WriterProperty{
		parquet.WithCompression(compress.Codecs.Zstd),
		parquet.WithStoreDecimalAsInteger(true),
	}
	for _, column := range []string{keyColumn, "o_custkey", "o_totalprice", "o_comment"} {
		options = append(options, parquet.WithDictionaryFor(column, false))
	}
	err := writeFile(path+".partial", func(out *bufio.Writer) error {
		writer, err := pqarrow.NewFileWriter(ordersSchema, out, parquet.NewWriterProperties(options...), pqarrow.DefaultWriterProps())
		if err != nil {
			return err
		}
		for chunk := range slices.Chunk(indexes, rowGroupRows) {
			batch := maker.batch(chunk, version)
			err := errors.Join(ctx.Err(), writer.Write(batch))
			batch.Release()
			if err != nil {
				return err
			}
		}
		return writer.Close()
	})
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
func readBatch(ctx context.Context, path string) (_ arrow.RecordBatch, err error) {
	f, err := file.OpenParquetFile(path, false)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	reader, err := pqarrow.NewFileReader(f, pqarrow.ArrowReadProperties{BatchSize: f.NumRows()}, memory.DefaultAllocator)
	if err != nil {
		return nil, err
	}
	batches, err := reader.GetRecordReader(ctx, nil, nil)
	if err != nil {
		return nil, err
	}
	defer batches.Release()
	batch, err := batches.Read()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	batch.Retain()
	return batch, nil
}
