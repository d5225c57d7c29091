package lake

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake/parquetio"
)

// NewFile describes a data file to be written.
type NewFile struct {
	Columns      *schema.Schema
	Bucket       int
	Partition    []schema.Value
	RowGroupRows int
	Zstd         bool
	// Sorted promises that the rows are in key order.
	Sorted bool
}

// WriteFile stores batches, releasing each, as a durable data file that no commit names yet.
func WriteFile(ctx context.Context, s store.Store, table Table, file NewFile, batches iter.Seq[arrow.RecordBatch]) (DataFile, error) {
	key := table.NewDataKey(file.Columns, file.Bucket, file.Partition)
	object, err := s.Create(ctx, key)
	if err != nil {
		return DataFile{}, err
	}
	defer object.Abort()
	system := newSystemWriter(table.SystemColumns(file.Columns), file.Columns)
	writer, err := parquetio.NewWriter(object, system.fields, parquetio.WriterOptions{RowGroupRows: file.RowGroupRows, Zstd: file.Zstd})
	if err != nil {
		return DataFile{}, err
	}
	for batch := range batches {
		err := errors.Join(system.write(writer, batch), ctx.Err())
		batch.Release()
		if err != nil {
			return DataFile{}, err
		}
	}
	summary, err := writer.Close()
	if err != nil {
		return DataFile{}, err
	}
	return DataFile{
		Path: store.SpellLike(table.Location(), s.Location(key)), Bucket: file.Bucket, Partition: file.Partition,
		SchemaID: file.Columns.ID, Sorted: file.Sorted, FirstKey: system.first, LastKey: system.last,
		Rows: summary.Rows, Bytes: summary.Bytes, Stats: summary.Stats, RowGroupOffsets: summary.RowGroupOffsets,
	}, object.Commit()
}

// FileReader is an open data file.
type FileReader struct {
	*parquetio.File
	object store.Object
}

// OpenFile opens a data file. A missing file is damage, never a delete.
func OpenFile(ctx context.Context, s store.Store, file DataFile) (*FileReader, error) {
	object, err := store.OpenLocation(ctx, s, file.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errs.Corruptf("data file %s is missing", file.Path)
	} else if err != nil {
		return nil, err
	}
	parquet, err := parquetio.OpenNamed(object, object.Size(), file.Names)
	if err == nil {
		var rows int64
		for _, group := range parquet.RowGroups() {
			rows += group.Rows
		}
		if rows != file.Rows {
			err = errs.Corruptf("it has %d rows, and should have %d", rows, file.Rows)
		}
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("data file %s: %w", file.Path, err), object.Close())
	}
	return &FileReader{parquet, object}, nil
}

// Close closes the file.
func (r *FileReader) Close() error { return r.object.Close() }

// MissingIsCorrupt classes the failure to open a file that a table's metadata names.
func MissingIsCorrupt(location string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return errs.Corruptf("%s is missing: %w", location, err)
	}
	return err
}
