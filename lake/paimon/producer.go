package paimon

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strconv"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
)

// maxManifestEntries bounds the cost of removing one file.
const maxManifestEntries = 1024

// producer writes the files of one snapshot.
type producer struct {
	*table
	schema *tableSchema
	// id is the one that the snapshot will have.
	id      int64
	written []string
}

// namePrefix says which snapshot a file was written for, so that Expire can tell that a commit is under way.
func namePrefix(kind avroFile, id int64) string {
	return kind.prefix + "for" + strconv.FormatInt(id, 10) + "-"
}

func writeRecords[T any](ctx context.Context, p *producer, kind avroFile, records []T) (name string, size int64, err error) {
	id := lake.FileUUID(p.env)
	data, err := encodeRecords(kind, id, records)
	if err != nil {
		return "", 0, err
	}
	name = namePrefix(kind, p.id) + id.String() + checksumSuffix(data)
	key := p.key(manifestDir, name)
	p.written = append(p.written, key)
	return name, int64(len(data)), store.Write(ctx, p.store, key, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// discard removes what was written for a snapshot that is known not to exist. gc finds any that stay.
func (p *producer) discard(ctx context.Context) {
	for _, key := range p.written {
		_ = p.store.Delete(context.WithoutCancel(ctx), key)
	}
}

// writeLists returns a snapshot whose files are those of now, without leaving and with arriving.
//
// Its base has no deleting entry. Some readers drop a file that any entry deletes, even if
// a later one adds it again, and a restored snapshot's files come back like that.
func (p *producer) writeLists(ctx context.Context, now contents, leaving, arriving []*entry) (s *snapshot, err error) {
	s = &snapshot{ID: p.id, SchemaID: p.schema.ID}
	staying := make(map[*entry]bool, len(now.live))
	for _, e := range now.live {
		staying[e], s.Rows = true, s.Rows+e.File.Rows
	}
	var delta []*entry
	for _, e := range leaving {
		delta, s.DeltaRows = append(delta, e.deleting()), s.DeltaRows-e.File.Rows
	}
	for _, e := range arriving {
		delta, s.DeltaRows = append(delta, e), s.DeltaRows+e.File.Rows
	}
	s.Rows += s.DeltaRows
	kept, carried := planBase(now.manifests, staying)
	if s.Base, s.BaseBytes, err = p.writeList(ctx, kept, carried); err != nil {
		return nil, err
	}
	s.Delta, s.DeltaBytes, err = p.writeList(ctx, nil, delta)
	return s, err
}

// planBase returns the manifests that can be used again, and the entries to write anew: those
// that stay of the other manifests, and all of the smallest ones once there are enough to merge.
// Those at least double in size each time, so an entry is rewritten only a few times.
func planBase(manifests []*manifest, staying map[*entry]bool) (kept []listedManifest, carried []*entry) {
	var whole []*manifest
	for _, m := range manifests {
		if stays := slices.DeleteFunc(slices.Clone(m.entries), func(e *entry) bool { return !staying[e] }); len(stays) < len(m.entries) {
			carried = append(carried, stays...)
		} else {
			whole = append(whole, m)
		}
	}
	slices.SortStableFunc(whole, func(a, b *manifest) int { return cmp.Compare(len(a.entries), len(b.entries)) })
	merged, size := 0, len(carried)
	for ; merged < len(whole) && (size == 0 || len(whole[merged].entries) <= size) && len(whole[merged].entries) < maxManifestEntries/2; merged++ {
		size += len(whole[merged].entries)
	}
	for i, m := range whole {
		if i < merged && size > len(m.entries) {
			carried = append(carried, m.entries...)
		} else {
			kept = append(kept, m.listed)
		}
	}
	return kept, carried
}

// writeList lists kept, and new manifests for entries.
func (p *producer) writeList(ctx context.Context, kept []listedManifest, entries []*entry) (name string, size int64, err error) {
	for some := range slices.Chunk(entries, maxManifestEntries) {
		listed, err := p.writeManifest(ctx, some)
		if err != nil {
			return "", 0, err
		}
		kept = append(kept, listed)
	}
	return writeRecords(ctx, p, listFile, kept)
}

func (p *producer) writeManifest(ctx context.Context, entries []*entry) (m listedManifest, err error) {
	first := entries[0]
	m = listedManifest{
		Version: manifestVersion, MinBucket: new(first.Bucket), MaxBucket: new(first.Bucket), MinLevel: new(first.File.Level), MaxLevel: new(first.File.Level),
	}
	records, bounds := make([]storedEntry, len(entries)), map[int]schema.Stats{}
	for i, e := range entries {
		records[i] = e.storedEntry
		if e.Kind == added {
			m.Added++
		} else {
			m.Deleted++
		}
		*m.MinBucket, *m.MaxBucket = min(*m.MinBucket, e.Bucket), max(*m.MaxBucket, e.Bucket)
		*m.MinLevel, *m.MaxLevel, m.SchemaID = min(*m.MinLevel, e.File.Level), max(*m.MaxLevel, e.File.Level), max(m.SchemaID, e.File.SchemaID)
	}
	for level, f := range p.schema.partition {
		byValue := func(a, b *entry) int { return schema.Compare(a.file.Partition[level], b.file.Partition[level]) }
		lowest, highest := slices.MinFunc(entries, byValue), slices.MaxFunc(entries, byValue)
		bounds[f.ID] = schema.Stats{Min: lowest.file.Partition[level], Max: highest.file.Partition[level], Counted: true}
	}
	m.Partitions = encodeStats(p.schema.partition, bounds)
	m.Name, m.Bytes, err = writeRecords(ctx, p, manifestFile, records)
	return m, err
}
