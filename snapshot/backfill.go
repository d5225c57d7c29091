package snapshot

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake"
)

// Many readers take a column that a file lacks for null, whatever its default. So a backfill
// rewrites those files, and the lake table gains the column in the commit that brings them in.

// unfilled returns the columns with a default that a file of this schema lacks, and must be given.
func (s Settings) unfilled(schemaID int) (columns []schema.Field) {
	if !s.Backfill || schemaID >= s.Codec.Schema.ID {
		return nil
	}
	written := s.Codec.Earlier()[max(schemaID, 0)]
	for _, f := range s.Codec.Schema.Fields {
		if f.Default != nil && written.Index(f.ID) < 0 {
			columns = append(columns, f)
		}
	}
	return columns
}

func (s Settings) needsBackfill(schemaID int) bool { return len(s.unfilled(schemaID)) > 0 }

// schemaFilledIn returns the id of the table's schema if another engine's file has each column with a default, and else 0.
// An engine that has run since before such a column was added leaves it out of what it rewrites.
func (d *difference) schemaFilledIn(ctx context.Context, file lake.DataFile) (int, error) {
	columns := d.settings.Codec.Schema
	if !slices.ContainsFunc(columns.Fields, func(f schema.Field) bool { return f.Default != nil }) {
		return columns.ID, nil
	}
	reader, err := lake.OpenFile(ctx, d.Store, file)
	if err != nil {
		return 0, err
	}
	defer func() { _ = reader.Close() }()
	if slices.ContainsFunc(columns.Fields, func(f schema.Field) bool { return f.Default != nil && !reader.Has(f.ID) }) {
		return 0, nil
	}
	return columns.ID, nil
}

// filledColumns returns the columns that every reader gets right from a snapshot's files.
func (s Settings) filledColumns(snapshot *Readable) *schema.Schema {
	hidden := &schema.Schema{Fields: s.unfilled(snapshot.oldestSchema)}
	if len(hidden.Fields) == 0 {
		return s.Codec.Schema
	}
	shown := slices.DeleteFunc(slices.Clone(s.Codec.Schema.Fields), func(f schema.Field) bool { return hidden.Index(f.ID) >= 0 })
	return &schema.Schema{ID: s.Codec.Schema.ID, Fields: shown}
}

// backfill rewrites the files that lack a default. It returns nil if there are none.
func (r *round) backfill(ctx context.Context) (*compaction, error) {
	if !r.settings.needsBackfill(r.from.oldestSchema) && len(r.adopted) == 0 {
		return nil, nil
	}
	files, err := r.baseFiles(ctx)
	if err != nil {
		return nil, err
	}
	// The rewrite looks up RowIds by path, also in the files that this round adopts.
	source := *r.from
	source.files = maps.Clone(r.from.files)
	for _, file := range r.adopted {
		source.files[file.Path] = bucketFile{file.listed, file.Bucket}
	}
	job := &compaction{from: r.from, inputs: map[string]bool{}, kind: backfilling}
	var stale []candidate
	for _, file := range files {
		if listed := source.files[file.Path]; r.settings.needsBackfill(listed.Schema) {
			stale, job.inputs[file.Path] = append(stale, candidate{DataFile: file, run: listed.Run}), true
		}
	}
	if len(stale) == 0 {
		return nil, nil
	}
	groups := backfillGroups(stale, r.settings.Compaction)
	job.outputs, err = r.rewriteAll(ctx, r.term, &source, r.settings, groups, Full)
	if errors.Is(err, errs.ErrCorrupt) {
		// A repair needs a round, so a damaged file must not hold rounds up.
		job.outputs, err = r.rewriteAll(ctx, r.term, &source, r.settings, groups, Repair)
	}
	return job, err
}

// backfillGroups keeps each group to about a file's worth, so that a backfill needs little room to sort.
func backfillGroups(files []candidate, policy CompactionPolicy) (groups [][]candidate) {
	for _, partition := range partitionsOf(files) {
		for len(partition) > 0 {
			n, bytes := 1, partition[0].liveBytes()
			for ; n < len(partition) && bytes+partition[n].liveBytes() <= policy.TargetBytes; n++ {
				bytes += partition[n].liveBytes()
			}
			groups, partition = append(groups, partition[:n]), partition[n:]
		}
	}
	return groups
}
