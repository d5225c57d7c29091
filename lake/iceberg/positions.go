package iceberg

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"golang.org/x/sync/errgroup"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/parquetio"
)

// Format version 2 has no deletion vectors. There Tarn stores a data file's whole mask
// as one position delete file: Parquet with a row for each masked position, in order.

const (
	pathFieldID, positionFieldID = 2147483546, 2147483545
	// ownPositionsSuffix marks the files that are known to hold one data file's positions, each once.
	ownPositionsSuffix = "-tarn-deletes.parquet"
	positionBatchRows  = 4 << 10
	// mostPositionWriters bounds a commit's memory, at a row group of paths each.
	mostPositionWriters = 8
)

var positionDeleteFields = []schema.Field{
	{ID: pathFieldID, Name: "file_path", Type: schema.Type{Kind: schema.String}, Required: true},
	{ID: positionFieldID, Name: "pos", Type: schema.Type{Kind: schema.Long}, Required: true},
}

// writePositions stores the masks of the entries' data files, each in its file's folder, and fills in where each lies.
func (c *pendingCommit) writePositions(ctx context.Context, entries []*entry) error {
	writers, ctx := errgroup.WithContext(ctx)
	writers.SetLimit(min(runtime.GOMAXPROCS(0), mostPositionWriters))
	for _, e := range entries {
		key := strings.TrimSuffix(c.NewDataKey(c.Columns, e.file.Bucket, e.file.Partition), ".parquet") + ownPositionsSuffix
		c.written = append(c.written, key)
		mask, stored := c.Deletes[e.file.Path], &e.file.Deletes
		*stored = lake.DeletionVector{Rows: int64(mask.GetCardinality()), Parquet: true}
		writers.Go(func() (err error) {
			stored.Path, err = c.create(ctx, key, func(out io.Writer) (err error) {
				stored.Bytes, err = encodePositions(out, e.file.Path, mask, c.Options.Compression == "zstd")
				return err
			})
			return err
		})
	}
	return writers.Wait()
}

func encodePositions(out io.Writer, path string, mask *roaring.Bitmap, zstd bool) (size int64, _ error) {
	w, err := parquetio.NewWriter(out, positionDeleteFields, parquetio.WriterOptions{Zstd: zstd})
	if err != nil {
		return 0, err
	}
	builder := array.NewRecordBuilder(memory.DefaultAllocator, schema.ArrowSchema(positionDeleteFields))
	defer builder.Release()
	paths, positions := builder.Field(0).(*array.StringBuilder), builder.Field(1).(*array.Int64Builder)
	some, rest := make([]uint32, min(positionBatchRows, mask.GetCardinality())), mask.ManyIterator()
	for n := rest.NextMany(some); n > 0; n = rest.NextMany(some) {
		builder.Reserve(n)
		paths.ReserveData(n * len(path))
		for _, position := range some[:n] {
			paths.Append(path)
			positions.Append(int64(position))
		}
		batch := builder.NewRecordBatch()
		err := w.Write(batch)
		batch.Release()
		if err != nil {
			return 0, err
		}
	}
	summary, err := w.Close()
	return summary.Bytes, err
}

// readPositions reads a position delete file of Tarn's.
func (t *lakeTable) readPositions(ctx context.Context, file lake.DataFile) (*roaring.Bitmap, error) {
	key, err := t.store.Key(file.Deletes.Path)
	if err != nil {
		return nil, err
	}
	data, err := t.store.Get(ctx, key)
	if err != nil {
		return nil, lake.MissingIsCorrupt(file.Deletes.Path, err)
	}
	mask, err := decodePositions(data, file)
	if err != nil {
		return nil, errs.Corruptf("the position delete file %s, for %s, is damaged: %w", file.Deletes.Path, file.Path, err)
	}
	return mask, nil
}

func decodePositions(data []byte, file lake.DataFile) (*roaring.Bitmap, error) {
	parquet, err := parquetio.Open(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return nil, err
	}
	mask, last := roaring.New(), int64(-1)
	var some []uint32
	add := func(batch arrow.RecordBatch) error {
		defer batch.Release()
		some = some[:0]
		for _, position := range batch.Column(0).(*array.Int64).Int64Values() {
			if position <= last || position >= file.Rows {
				return fmt.Errorf("it masks position %d of %d rows, after %d", position, file.Rows, last)
			}
			some, last = append(some, uint32(position)), position
		}
		mask.AddMany(some)
		return nil
	}
	checkPath := func(batch arrow.RecordBatch) error {
		defer batch.Release()
		if named := schema.ValueAt(batch.Column(0), 0); named != file.Path {
			return fmt.Errorf("it names the data file %v", named)
		}
		return nil
	}
	for i, group := range parquet.RowGroups() {
		// Paths are most of the bytes. Reading one of them checks the checksum of all.
		allButFirst := roaring.New()
		allButFirst.AddRange(uint64(group.FirstRow+1), uint64(group.FirstRow+group.Rows))
		err := errors.Join(parquet.Read(i, positionDeleteFields[:1], allButFirst, checkPath), parquet.Read(i, positionDeleteFields[1:], nil, add))
		if err != nil {
			return nil, err
		}
	}
	if rows := int64(mask.GetCardinality()); rows != file.Deletes.Rows {
		return nil, fmt.Errorf("it masks %d rows, and its manifest says %d", rows, file.Deletes.Rows)
	}
	return mask, nil
}
