package engine

import (
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/laketest"
)

// This file plays another engine, which knows nothing of RowIds or of Tarn's tags.

// editMetadata commits a change to the table's metadata, as JSON.
func (f *fixture) editMetadata(edit func(metadata, refs map[string]any)) {
	location := must(f.Lake.Head(ctx)).MetadataLocation
	decoder := json.NewDecoder(strings.NewReader(string(f.readFile(location))))
	decoder.UseNumber()
	var metadata map[string]any
	check(decoder.Decode(&metadata))
	refs, _ := metadata["refs"].(map[string]any)
	edit(metadata, refs)
	var version int
	must(fmt.Sscanf(path.Base(location), "v%d", &version))
	key := must(f.Shared.Store.Key(fmt.Sprintf("%s/v%d.metadata.json", path.Dir(location), version+1)))
	check(f.Shared.Store.PutIfAbsent(ctx, key, must(json.Marshal(metadata))))
}

func (f *fixture) commitOutside(commit lake.Commit) {
	d := f.Definition()
	commit.Base = must(f.Lake.Head(ctx))
	commit.Columns = d.Schemas[commit.Base.SchemaID]
	must(laketest.CommitOutside(ctx, d.Format, f.Shared.Store, f.config.Env, d.Layout(), commit))
}

// headFiles lists the files that other engines see.
func (f *fixture) headFiles() []lake.DataFile {
	return must(f.Lake.Files(ctx, must(f.Lake.Head(ctx)).Current.ID, f.Definition().Schema()))
}

func (f *fixture) lakeSchema() *schema.Schema {
	return f.Definition().Schemas[must(f.Lake.Head(ctx)).SchemaID]
}

// batchesOf reads a file without the positions in skip.
func (f *fixture) batchesOf(file lake.DataFile, skip *roaring.Bitmap, fields []schema.Field) (batches []arrow.RecordBatch) {
	reader := must(lake.OpenFile(ctx, f.Shared.Store, file))
	defer func() { check(reader.Close()) }()
	for group := range reader.RowGroups() {
		check(reader.Read(group, fields, skip, func(batch arrow.RecordBatch) error {
			batches = append(batches, batch)
			return nil
		}))
	}
	return batches
}

func (f *fixture) maskOf(file lake.DataFile) *roaring.Bitmap {
	if file.Deletes.Path == "" {
		return roaring.New()
	}
	return must(f.Lake.ReadDeletes(ctx, file)).Clone()
}

// maskWith adds to a file's deletion vector the rows that gone accepts.
func (f *fixture) maskWith(file lake.DataFile, gone func(line string) bool) *roaring.Bitmap {
	mask, position := f.maskOf(file), uint32(0)
	for _, batch := range f.batchesOf(file, nil, f.lakeSchema().Fields) {
		for _, line := range linesOf(batch) {
			if gone != nil && gone(line) {
				mask.Add(position)
			}
			position++
		}
	}
	return mask
}

func (f *fixture) writeOutside(like lake.DataFile, batches []arrow.RecordBatch) lake.DataFile {
	spec := lake.NewFile{Columns: f.lakeSchema(), Bucket: like.Bucket, Partition: like.Partition}
	return must(lake.WriteFile(ctx, f.Shared.Store, f.Lake, spec, slices.Values(batches)))
}

func withKey(keys ...string) func(string) bool {
	return func(line string) bool { return slices.Contains(keys, strings.Fields(line)[0]) }
}

// outsideDelete deletes by deletion vectors.
func (f *fixture) outsideDelete(gone func(line string) bool) {
	commit := lake.Commit{Deletes: map[string]*roaring.Bitmap{}}
	for _, file := range f.headFiles() {
		commit.Deletes[file.Path] = f.maskWith(file, gone)
	}
	f.commitOutside(commit)
}

// outsideRewrite joins each partition's files, out of key order, and leaves out the rows that gone, if any, accepts.
func (f *fixture) outsideRewrite(gone func(line string) bool) {
	var commit lake.Commit
	batches, like := map[string][]arrow.RecordBatch{}, map[string]lake.DataFile{}
	for _, file := range f.headFiles() {
		group := fmt.Sprint(file.Bucket, file.Partition)
		batches[group], like[group] = append(batches[group], f.batchesOf(file, f.maskWith(file, gone), f.lakeSchema().Fields)...), file
		commit.Removed = append(commit.Removed, file.Path)
	}
	for _, group := range slices.Sorted(maps.Keys(batches)) {
		if slices.Reverse(batches[group]); len(batches[group]) > 0 {
			commit.Added = append(commit.Added, f.writeOutside(like[group], batches[group]))
		}
	}
	f.commitOutside(commit)
}

// outsideInsert adds a file to the first bucket of a table with no partitions.
func (f *fixture) outsideInsert(rows ...string) {
	f.commitOutside(lake.Commit{Added: []lake.DataFile{f.writeOutside(lake.DataFile{}, []arrow.RecordBatch{f.Version().Decoder.Decode(f.encode(rows...))})}})
}
