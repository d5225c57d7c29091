package snapshot

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/storage/extsort"
	"github.com/tarn-db/tarn/lake"
)

// noLineage stands for a null in a lineage column.
const noLineage = -1

// rewrite writes the live rows of one partition's files again, in key order, with their RowIds.
// With salvage, the KV gives the rows that they cannot.
func (s *Storage) rewrite(ctx context.Context, tablets Tablets, from *Readable, settings Settings, group []candidate, salvage bool) ([]ownFile, error) {
	how := reading{codec: settings.Codec, extra: s.Lake.LineageFields()}
	w := runWriter{s, settings, how.extra}
	write := func(rows orderedRows) ([]ownFile, error) {
		return w.write(ctx, rows, group[0].Bucket, group[0].Partition, rowsPerFile(group, settings.Compaction))
	}
	if sequences := sequencesOf(group, s.Layout.Key[0]); !salvage {
		fits, err := mergeable(sequences, settings, func(f lake.DataFile) (int64, error) { return s.workingBytes(ctx, f) })
		if err != nil {
			return nil, err
		} else if fits {
			merged := s.newMerger(ctx, from, how, sequences)
			defer merged.close()
			return write(merged)
		}
	}
	sorter := extsort.New(s.sorting(settings))
	defer sorter.Close()
	var key, value []byte
	lineage := make([]int64, len(how.extra))
	for _, file := range group {
		skip, err := s.Lake.ReadDeletes(ctx, file.DataFile)
		if err != nil && (!salvage || !errors.Is(err, errs.ErrCorrupt)) {
			return nil, err
		}
		add := func(found fileRows) error {
			for i, r := range found.rows {
				for column := range lineage {
					lineage[column] = lineageAt(file.Lineage, found, column, i)
				}
				key, value = how.codec.AppendKey(key[:0], r), appendRecord(value[:0], found.rowIDs[i], lineage, r)
				if err := sorter.Add(key, value); err != nil {
					return err
				}
			}
			return nil
		}
		if salvage {
			err = s.salvage(ctx, tablets, how, from, file.DataFile, skip, add)
		} else {
			err = s.readOwn(ctx, how, from, file.DataFile, skip, add)
		}
		if err != nil {
			return nil, err
		}
	}
	return write(newSortedRecords(sorter, settings.Codec, how.extra))
}

func (s *Storage) sorting(settings Settings) extsort.Config {
	return extsort.Config{TempDir: s.TempDir, MemoryBytes: settings.SortBytes}
}

// lineageAt returns row i's id, for column 0, or the sequence number of its last change.
func lineageAt(inherited lake.Lineage, found fileRows, column, i int) int64 {
	switch {
	case found.extra == nil:
		return noLineage
	case found.extra[column].IsValid(i):
		return found.extra[column].(*array.Int64).Value(i)
	case !inherited.Known:
		return noLineage
	case column == 0:
		return inherited.FirstRow + int64(found.positions[i])
	}
	return inherited.Sequence
}

func appendRecord(dst []byte, id ids.RowID, lineage []int64, r []byte) []byte {
	dst = binary.LittleEndian.AppendUint64(dst, uint64(id))
	for _, value := range lineage {
		dst = binary.LittleEndian.AppendUint64(dst, uint64(value))
	}
	return append(dst, r...)
}

// sortedRecords is what appendRecord made, sorted. It shows the records whose keys start with prefix.
type sortedRecords struct {
	*extsort.Cursor
	prefix  []byte
	decoder *row.Decoder
	lineage int
	schema  *arrow.Schema
	// valid says that the cursor is at a record.
	valid bool
}

func newSortedRecords(sorter *extsort.Sorter, codec *row.Codec, lineage []schema.Field) *sortedRecords {
	s := &sortedRecords{
		Cursor: sorter.Sorted(), decoder: codec.NewDecoder(codec.Schema.Fields),
		lineage: len(lineage), schema: schema.ArrowSchema(slices.Concat(codec.Schema.Fields, lineage)),
	}
	s.valid = s.Next()
	return s
}

func (s *sortedRecords) more() bool { return s.valid && bytes.HasPrefix(s.Key, s.prefix) }

func (s *sortedRecords) take(most int, rowIDs *[]ids.RowID) arrow.RecordBatch {
	var rows row.Arena
	defer rows.Reset()
	builders := make([]*array.Int64Builder, s.lineage)
	for i := range builders {
		builders[i] = array.NewInt64Builder(memory.DefaultAllocator)
	}
	for ; s.more() && len(rows.Rows) < most && !rows.Full(); s.valid = s.Next() {
		record := s.Value
		*rowIDs, record = append(*rowIDs, ids.RowID(binary.LittleEndian.Uint64(record))), record[8:]
		for _, builder := range builders {
			if value := int64(binary.LittleEndian.Uint64(record)); value == noLineage {
				builder.AppendNull()
			} else {
				builder.Append(value)
			}
			record = record[8:]
		}
		rows.Add(record)
	}
	decoded := s.decoder.Decode(rows.Rows)
	defer decoded.Release()
	columns := slices.Clone(decoded.Columns())
	for _, builder := range builders {
		columns = append(columns, builder.NewArray())
	}
	return array.NewRecordBatch(s.schema, columns, decoded.NumRows())
}

// orderedRows is rows in key order, with their lineage columns.
type orderedRows interface {
	more() bool
	// take returns from one to most rows, and appends their RowIds.
	take(most int, rowIDs *[]ids.RowID) arrow.RecordBatch
	// Err says why the rows ended early.
	Err() error
}

// runWriter turns ordered rows into data files.
type runWriter struct {
	*Storage
	settings Settings
	lineage  []schema.Field
}

// write stores rows as files that do not overlap.
func (w runWriter) write(ctx context.Context, rows orderedRows, bucket int, partition []schema.Value, fileRows int) (files []ownFile, err error) {
	own := w.settings.Codec.Schema
	columns := &schema.Schema{ID: own.ID, Fields: slices.Concat(own.Fields, w.lineage)}
	spec := lake.NewFile{Columns: columns, Bucket: bucket, Partition: partition, RowGroupRows: w.settings.RowGroupRows, Zstd: w.settings.Zstd, Sorted: true}
	var run ids.FileID
	for rows.more() {
		rowIDs := make([]ids.RowID, 0, fileRows)
		file, err := lake.WriteFile(ctx, w.Store, w.Lake, spec, func(yield func(arrow.RecordBatch) bool) {
			for going := true; going && rows.more() && len(rowIDs) < fileRows; {
				going = yield(rows.take(fileRows-len(rowIDs), &rowIDs))
			}
		})
		if err != nil {
			return nil, err
		}
		id := ids.FileID(w.Env.Uint64())
		if err := w.SSTs().Write(ctx, id, rowIDs); err != nil {
			return nil, err
		}
		run = cmp.Or(run, id)
		files = append(files, ownFile{file, fileManifest{ID: id, Path: file.Path, Rows: file.Rows, Schema: own.ID, Run: run}})
	}
	return files, rows.Err()
}

func (s *Storage) rewriteAll(ctx context.Context, tablets Tablets, from *Readable, settings Settings, groups [][]candidate, effort Effort) ([]ownFile, error) {
	settings.SortBytes /= min(settings.Compaction.Parallelism, max(len(groups), 1))
	return concatInParallel(ctx, len(groups), settings.Compaction.Parallelism, func(ctx context.Context, i int) ([]ownFile, error) {
		return s.rewrite(ctx, tablets, from, settings, groups[i], effort == Repair)
	})
}
