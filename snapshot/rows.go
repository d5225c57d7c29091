package snapshot

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"sync"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/apache/arrow-go/v18/arrow"
	"golang.org/x/sync/errgroup"

	"github.com/tarn-db/tarn/dv"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake"
)

// reading says how data files are turned back into rows.
type reading struct {
	codec *row.Codec
	// extra are columns to read beside the table's.
	extra []schema.Field
	// compared checks the rows as a write would, and gives every NaN the same bits.
	compared bool
}

// fileRows is some rows of a data file, valid only during a visit.
type fileRows struct {
	rows [][]byte
	// positions and extra are nil if the rows came from the KV instead.
	positions []ids.Position
	extra     []arrow.Array
	rowIDs    []ids.RowID
}

// readFile visits the rows that skip lacks, one batch at a time and in no order. skip may be nil.
func (s *Storage) readFile(ctx context.Context, how reading, file lake.DataFile, skip *roaring.Bitmap, visit func(fileRows) error) error {
	reader, err := lake.OpenFile(ctx, s.Store, file)
	if err != nil {
		return err
	}
	defer func() { _ = reader.Close() }()
	fields := slices.Concat(how.codec.Schema.Fields, how.extra)
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(min(runtime.GOMAXPROCS(0), mostSorters))
	var visiting sync.Mutex
	for group, span := range reader.RowGroups() {
		workers.Go(func() (visitErr error) {
			next := uint32(span.FirstRow)
			err := reader.Read(group, fields, skip, func(batch arrow.RecordBatch) error {
				defer batch.Release()
				encoded, err := how.encode(batch)
				if err != nil {
					return err
				}
				defer encoded.Release()
				positions := make([]ids.Position, 0, len(encoded.Rows))
				for ; len(positions) < cap(positions); next++ {
					if skip == nil || !skip.Contains(next) {
						positions = append(positions, ids.Position(next))
					}
				}
				visiting.Lock()
				defer visiting.Unlock()
				if visitErr = ctx.Err(); visitErr == nil {
					visitErr = visit(fileRows{rows: encoded.Rows, positions: positions, extra: batch.Columns()[len(how.codec.Schema.Fields):]})
				}
				return visitErr
			})
			if visitErr == nil && err != nil {
				return fmt.Errorf("data file %s: %w", file.Path, err)
			}
			return visitErr
		})
	}
	return workers.Wait()
}

func (how reading) encode(batch arrow.RecordBatch) (row.Batch, error) {
	if how.compared {
		checked, err := conform.Batch(batch, how.codec.Schema.Fields)
		if err != nil {
			return row.Batch{}, errs.Corruptf("%s", err.Error())
		}
		defer checked.Release()
		batch = checked
		for _, column := range batch.Columns() {
			unifyNaNs(column.Data())
		}
	}
	return how.codec.Encode(batch.Columns()[:len(how.codec.Schema.Fields)], int(batch.NumRows())), nil
}

// unifyNaNs changes data in place. Engines do not keep a NaN's bits when they rewrite it.
func unifyNaNs(data arrow.ArrayData) {
	switch data.DataType().ID() {
	case arrow.FLOAT32:
		unify(arrow.GetValues[float32](data, 1))
	case arrow.FLOAT64:
		unify(arrow.GetValues[float64](data, 1))
	}
	for _, child := range data.Children() {
		unifyNaNs(child)
	}
}

func unify[T float32 | float64](values []T) {
	for i, v := range values {
		if math.IsNaN(float64(v)) {
			values[i] = T(math.NaN())
		}
	}
}

// rowIDsOf returns the RowId at each position of one of a snapshot's files.
func (s *Storage) rowIDsOf(ctx context.Context, snapshot *Readable, path string) ([]ids.RowID, error) {
	file := snapshot.files[path]
	sst, err := s.SSTs().Read(ctx, file.ID)
	if err != nil {
		return nil, err
	}
	return sst.RowIDs(file.Rows)
}

// readOwn is readFile for a file of a snapshot, and adds the RowIds.
func (s *Storage) readOwn(ctx context.Context, how reading, snapshot *Readable, file lake.DataFile, skip *roaring.Bitmap, visit func(fileRows) error) error {
	all, err := s.rowIDsOf(ctx, snapshot, file.Path)
	if err != nil {
		return err
	}
	return s.readFile(ctx, how, file, skip, func(found fileRows) error {
		found.rowIDs = make([]ids.RowID, len(found.positions))
		for i, position := range found.positions {
			found.rowIDs[i] = all[position]
		}
		return visit(found)
	})
}

// salvage is readOwn, but takes from the KV whatever the file cannot give. A nil
// skip means that the file's deletion vector is lost, and the file is not read.
func (s *Storage) salvage(ctx context.Context, tablets Tablets, how reading, snapshot *Readable, file lake.DataFile, skip *roaring.Bitmap, visit func(fileRows) error) error {
	seen := roaring.New()
	if skip != nil {
		var visitErr error
		err := s.readOwn(ctx, how, snapshot, file, skip, func(found fileRows) error {
			for _, position := range found.positions {
				seen.Add(uint32(position))
			}
			visitErr = visit(found)
			return visitErr
		})
		if visitErr != nil || !errors.Is(err, errs.ErrCorrupt) {
			return err
		}
		seen.Or(skip)
	}
	all, err := s.rowIDsOf(ctx, snapshot, file.Path)
	if err != nil {
		return err
	}
	wanted := roaring64.New()
	for position, id := range all {
		if !seen.Contains(uint32(position)) {
			wanted.Add(uint64(id))
		}
	}
	decoder := how.codec.NewDecoder(how.codec.Schema.Fields)
	return tablets.Tablet(file.Bucket).Versions(ctx, how.codec, snapshot.Bases[file.Bucket].Tiered, wanted, func(rows [][]byte, rowIDs []ids.RowID) error {
		batch := decoder.Decode(rows)
		defer batch.Release()
		encoded, err := how.encode(batch)
		if err != nil {
			return err
		}
		defer encoded.Release()
		return visit(fileRows{rows: encoded.Rows, rowIDs: rowIDs})
	})
}

// filesOf lists a snapshot's data files, and checks them against its manifest.
func (s *Storage) filesOf(ctx context.Context, snapshot *Readable, columns *schema.Schema) ([]lake.DataFile, error) {
	files, err := s.Lake.Files(ctx, snapshot.ID, columns)
	if err != nil {
		return nil, err
	}
	if snapshot.Lost != nil {
		return files, nil
	}
	if len(files) != len(snapshot.files) || slices.ContainsFunc(files, func(f lake.DataFile) bool {
		listed, known := snapshot.files[f.Path]
		return !known || listed.bucket != f.Bucket || listed.Rows != f.Rows || listed.Masked != f.Deletes.Rows
	}) {
		return nil, errs.Corruptf("snapshot %d does not have the files that its round manifest lists", snapshot.ID)
	}
	return files, nil
}

// eachFile visits a bucket's data files, with their deletion vectors.
func (s *Storage) eachFile(ctx context.Context, snapshot *Readable, bucket int, codec *row.Codec, without []DamagedFile, visit func(lake.DataFile, *roaring.Bitmap) error) error {
	files, err := s.filesOf(ctx, snapshot, codec.Schema)
	if err != nil {
		return err
	}
	for _, file := range files {
		if file.Bucket != bucket || slices.ContainsFunc(without, func(d DamagedFile) bool { return d.Path == file.Path }) {
			continue
		}
		skip, err := s.Lake.ReadDeletes(ctx, file)
		if err == nil {
			err = visit(file, skip)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// readBucket visits a bucket's rows, with their RowIds, but for those in a deletion vector or in masked.
func (s *Storage) readBucket(ctx context.Context, snapshot *Readable, bucket int, codec *row.Codec, masked dv.LakeDV, visit func([][]byte, []ids.RowID) error) error {
	return s.eachFile(ctx, snapshot, bucket, codec, nil, func(file lake.DataFile, skip *roaring.Bitmap) error {
		skip = dv.Union(skip, masked[snapshot.files[file.Path].ID])
		return s.readOwn(ctx, reading{codec: codec}, snapshot, file, skip, func(found fileRows) error { return visit(found.rows, found.rowIDs) })
	})
}
