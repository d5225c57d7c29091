package introspect

import (
	"bytes"
	"context"
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/rowpos"
	"github.com/tarn-db/tarn/snapshot"
	"github.com/tarn-db/tarn/tablet"
)

// TraceKey finds a key in the KV, and by itself in the data files, so that it also finds versions that are masked.
func (in *Inspector) TraceKey(ctx context.Context, key []any) (trace api.KeyTrace, err error) {
	ctx, term, leave, err := in.table.Lead(ctx)
	if err != nil {
		return trace, err
	}
	defer leave(&err)
	readable, release := in.table.Snapshot.Leases.Lease()
	defer release()
	v := in.table.Version()
	asked, err := v.Probe(key)
	if err != nil {
		return trace, err
	}
	trace.Bucket, trace.SnapshotID = v.BucketOf(asked), int64(readable.ID)
	trace.Tiered = uint64(readable.Bases[trace.Bucket].Tiered)
	stored, err := term.At(trace.Bucket).Trace(ctx, v.Codec.AppendKey(nil, asked))
	trace.Row, trace.Tombstone = stored.Row, stored.Tombstone
	if err != nil || readable.ID == ids.NoSnapshot {
		return trace, err
	}
	files, err := in.table.Lake.Files(ctx, readable.ID, v.Schema())
	if err != nil {
		return trace, err
	}
	search := keySearch{fields: v.KeyFields()}
	for _, column := range v.Codec.KeyColumns() {
		search.values = append(search.values, v.Codec.Value(asked, column))
	}
	for _, file := range files {
		if file.Bucket != trace.Bucket || !search.within(func(f schema.Field) schema.Stats { return file.Stats[f.ID] }) {
			continue
		}
		rows, err := in.traceInFile(ctx, readable, file, search)
		if err != nil {
			return trace, err
		}
		trace.LakeRows = append(trace.LakeRows, rows...)
	}
	return trace, nil
}

func (in *Inspector) traceInFile(ctx context.Context, readable *snapshot.Readable, file lake.DataFile, search keySearch) (rows []api.LakeRow, _ error) {
	reader, err := lake.OpenFile(ctx, in.table.Store, file)
	if err != nil {
		return nil, err
	}
	defer func() { _ = reader.Close() }()
	positions, err := search.positions(ctx, reader)
	if err != nil {
		return nil, fmt.Errorf("data file %s: %w", file.Path, err)
	} else if len(positions) == 0 {
		return nil, nil
	}
	rowIDs, err := in.table.Snapshot.Leases.RowIDs(ctx, readable.ID, file.Path)
	if err != nil {
		return nil, err
	}
	committed, err := in.table.Lake.ReadDeletes(ctx, file)
	if err != nil {
		return nil, err
	}
	id, _, _ := readable.File(file.Path)
	masks, err := in.table.Anyone().At(file.Bucket).View(ctx, readable.Bases[file.Bucket], []ids.FileID{id}, tablet.Now)
	for _, at := range positions {
		found := api.LakeRow{File: file.Path, Position: int64(at), InLakeDV: masks.Lake[id] != nil && masks.Lake[id].Contains(at)}
		if rowIDs[at] != rowpos.NoRowID {
			found.RowID = new(uint64(rowIDs[at]))
		}
		if committed.Contains(at) {
			found.DeletionVector = file.Deletes.Path
		}
		rows = append(rows, found)
	}
	return rows, err
}

// keySearch is a value for each key column.
type keySearch struct {
	fields []schema.Field
	values []schema.Value
}

// within reports whether rows with these statistics may have the key.
func (s keySearch) within(statsOf func(schema.Field) schema.Stats) bool {
	for i, f := range s.fields {
		stats := statsOf(f)
		if stats.Min != nil && schema.Compare(s.values[i], stats.Min) < 0 || stats.Max != nil && schema.Compare(s.values[i], stats.Max) > 0 {
			return false
		}
	}
	return true
}

func (s keySearch) positions(ctx context.Context, file *lake.FileReader) (positions []uint32, _ error) {
	wanted := make([][]byte, len(s.fields))
	for i, f := range s.fields {
		wanted[i] = text.Append(nil, f.Type, s.values[i])
	}
	var spelled []byte
	matches := func(batch arrow.RecordBatch, row int) bool {
		for i, f := range s.fields {
			spelled = text.AppendAt(spelled[:0], f.Type, batch.Column(i), row)
			if !bytes.Equal(spelled, wanted[i]) {
				return false
			}
		}
		return true
	}
	for group, span := range file.RowGroups() {
		if !s.within(func(f schema.Field) schema.Stats { return file.Stats(group, f) }) {
			continue
		}
		next := uint32(span.FirstRow)
		err := file.Read(group, s.fields, nil, func(batch arrow.RecordBatch) error {
			defer batch.Release()
			for row := range int(batch.NumRows()) {
				if matches(batch, row) {
					positions = append(positions, next)
				}
				next++
			}
			return ctx.Err()
		})
		if err != nil {
			return nil, err
		}
	}
	return positions, nil
}
