package snapshot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/extsort"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/kv"
)

// Recovery makes the commits that mend a damaged table. Nothing else may use the table meanwhile, so it has no lock.
type Recovery struct {
	storage *Storage
	leases  *Leases
}

// OpenDamaged is Open for a recovery. It starts from Tarn's last commit, whether or
// not that was published, and even if its round manifest is lost. stale is why
// Republish is needed.
func OpenDamaged(ctx context.Context, config Config) (t *Table, stale, err error) {
	t = Follow(config)
	published, stale := t.Storage.loadPublished(ctx)
	if err := errs.Ignore(stale, errs.ErrCorrupt); err != nil {
		return nil, nil, err
	}
	head, err := config.Lake.Head(ctx)
	if _, moved := errors.AsType[*lake.MovedError](err); moved {
		var former lake.Table
		if former, _, err = config.Lake.Former(ctx); err == nil {
			head, err = former.Head(ctx)
		}
	}
	switch {
	case stale == nil && (errors.Is(err, errs.ErrCorrupt) || err == nil && !unfinished(head, published)):
		t.Leases.start(published)
		return t, nil, nil
	case err != nil:
		return nil, nil, errors.Join(stale, err)
	}
	last := t.Storage.empty()
	if head.Tarn.ID != ids.NoSnapshot {
		if last, err = t.Storage.loadCommitted(ctx, head.Tarn); errors.Is(err, errs.ErrCorrupt) {
			last, err = t.Storage.withoutManifest(head.Tarn, err)
		}
	}
	if err != nil {
		return nil, nil, err
	}
	if stale == nil {
		stale, last.epoch = fmt.Errorf("snapshot %d was committed, and is not yet recorded as readable", last.ID), published.epoch
	}
	t.Leases.start(last)
	return t, stale, nil
}

// withoutManifest describes a snapshot by its properties alone.
func (s *Storage) withoutManifest(snap lake.Snapshot, cause error) (*Readable, error) {
	m := manifest{Round: roundOf(snap)}
	var err error
	for text := range strings.SplitSeq(snap.Properties[OffsetsProperty], ",") {
		offset, unparsed := strconv.ParseUint(text, 10, 64)
		m.Tablets, err = append(m.Tablets, tabletManifest{Tiered: ids.Offset(offset)}), errors.Join(err, unparsed)
	}
	if err != nil || len(m.Tablets) != s.Layout.Buckets {
		return nil, cause
	}
	described := newReadable(pointer{Snapshot: snap.ID, Manifest: snap.Properties[ManifestProperty]}, m)
	described.Lost = cause
	return described, nil
}

// Republish records the snapshot that OpenDamaged started from as readable.
func (rc *Recovery) Republish(ctx context.Context, term Term) error {
	return rc.leases.publish(ctx, term, rc.leases.Readable())
}

// OwnKeys returns the store keys of the record of the readable snapshot, and of its manifest.
func (rc *Recovery) OwnKeys() (pointer, manifest string) {
	return rc.storage.pointerKey(), rc.storage.manifestKey(rc.leases.Readable().name)
}

// Restarts reports whether the snapshot is one that RewriteAll committed, so that each changelog starts at its offset.
func (r *Readable) Restarts() bool { return r.manifest.Origin }

// SeedByKey is Seed for a snapshot whose RowIds are lost: it gives every row the
// RowId 0, and leaves out what damage names. Its KV is good for RewriteAll alone.
func (rc *Recovery) SeedByKey(bucket int, damage Damage) tablet.Seed {
	seed, snapshot, codec := rc.leases.Seed(bucket), rc.leases.Readable(), rc.storage.Settings().Codec
	if damage.Tombstones != nil {
		seed.Tombstones = func(context.Context, func(tablet.TombstoneRecord) error) error { return nil }
	}
	seed.Rows = func(ctx context.Context, visit func([][]byte, []ids.RowID) error) error {
		return rc.storage.eachFile(ctx, snapshot, bucket, codec, damage.Files, func(file lake.DataFile, skip *roaring.Bitmap) error {
			return rc.storage.readFile(ctx, reading{codec: codec}, file, skip, func(found fileRows) error { return visit(found.rows, make([]ids.RowID, len(found.rows))) })
		})
	}
	return seed
}

// RewriteAll commits and publishes the rows of tablets, which nothing else may use, as
// a new table under fresh offsets (R13). Each changelog must then start again.
func (rc *Recovery) RewriteAll(ctx context.Context, term Term, tablets []*tablet.Tablet) error {
	r := rc.roundFromNothing(term)
	r.next.Origin, r.rewritten = true, tablets
	for bucket, t := range tablets {
		if err := r.rewriteTablet(ctx, bucket, t); err != nil {
			return err
		}
	}
	head, err := rc.storage.Lake.Head(ctx)
	if err != nil {
		return err
	}
	return r.commitAlone(ctx, head)
}

// roundFromNothing starts a round that replaces all that the lake table has.
func (rc *Recovery) roundFromNothing(term Term) *round {
	r := &round{Storage: rc.storage, leases: rc.leases, term: term, from: rc.leases.Readable(), tableCut: tableCut{settings: rc.storage.Settings()}}
	r.commit = lake.Commit{Columns: r.settings.Codec.Schema, Restore: new(ids.NoSnapshot), Deletes: map[string]*roaring.Bitmap{}}
	r.next = manifest{Round: r.from.manifest.Round + 1, Adoptions: r.from.manifest.Adoptions + 1, Tablets: make([]tabletManifest, rc.storage.Layout.Buckets)}
	return r
}

// commitAlone leaves the tablets to catch up when they are next read.
func (r *round) commitAlone(ctx context.Context, head lake.Head) error {
	next, err := r.commitTo(ctx, head)
	if err != nil {
		return err
	}
	return r.leases.publish(ctx, r.term, next)
}

func (r *round) rewriteTablet(ctx context.Context, bucket int, t *tablet.Tablet) error {
	cursor, next, codec := t.VisibleRows()
	defer cursor.Close()
	sorter := extsort.New(r.sorting(r.settings))
	defer sorter.Close()
	partitions := newPartitioner(codec.Layout, r.Layout.Partitions)
	var key, value []byte
	var count, size int64
	err := cursor.Each(func(rows [][]byte) (err error) {
		for i := 0; i < len(rows) && err == nil; i++ {
			key, value = codec.AppendKey(partitions.appendKey(key[:0], rows[i]), rows[i]), appendRecord(value[:0], ids.RowID(next), nil, rows[i])
			next, count, size, err = next+1, count+1, size+int64(len(rows[i])), sorter.Add(key, value)
		}
		return err
	})
	if err != nil {
		return err
	}
	// Parquet takes about a third of what rows do.
	fileRows := rowsPerFile([]candidate{{DataFile: lake.DataFile{Rows: count, Bytes: size / 3}}}, r.settings.Compaction)
	w, sorted := runWriter{Storage: r.Storage, settings: r.settings}, newSortedRecords(sorter, codec, nil)
	for sorted.valid {
		first := bytes.Clone(sorted.Value[8:])
		sorted.prefix = partitions.appendKey(nil, first)
		files, err := w.write(ctx, sorted, bucket, partitions.values(first), fileRows)
		if err != nil {
			return err
		}
		for _, file := range files {
			r.add(file)
		}
	}
	share, tombstones := &r.next.Tablets[bucket], &tombstoneWriter{round: r}
	share.Tiered, share.Writers = next, map[string]kv.LastWrite{}
	err = t.WriterState(func(id string, last kv.LastWrite) { share.Writers[id] = last }, func(b tablet.TombstoneRecord) error { return tombstones.add(ctx, b) })
	err = errors.Join(err, sorted.Err(), tombstones.flush(ctx))
	share.Tombstones = tombstones.files
	return err
}

// Relocate commits the readable snapshot again under the paths that its files have in a copied or moved folder.
func (rc *Recovery) Relocate(ctx context.Context, term Term) error {
	former, here, err := rc.storage.Lake.Former(ctx)
	if err != nil {
		return err
	}
	r := rc.roundFromNothing(term)
	r.commit.Relocate = true
	if r.settings.needsBackfill(r.from.oldestSchema) {
		// The lake keeps its columns until a round has written the new default.
		head, err := former.Head(ctx)
		if err != nil {
			return err
		} else if earlier := r.settings.Codec.Earlier(); head.SchemaID >= 0 && head.SchemaID < len(earlier) {
			r.commit.Columns = earlier[head.SchemaID]
		}
	}
	files, err := former.Files(ctx, r.from.ID, r.commit.Columns)
	if err != nil {
		return err
	}
	for bucket, share := range r.from.manifest.Tablets {
		share.Files = nil
		r.next.Tablets[bucket] = share
	}
	for _, file := range files {
		listed, known := r.from.files[file.Path]
		if !known {
			return errs.Corruptf("snapshot %d does not have the files that its round manifest lists", r.from.ID)
		}
		if file.Deletes.Path != "" {
			if r.commit.Deletes[here(file.Path)], err = former.ReadDeletes(ctx, file); err != nil {
				return err
			}
		}
		file.Path, listed.Path = here(file.Path), here(file.Path)
		r.add(ownFile{file, listed.fileManifest})
	}
	return r.commitAlone(ctx, lake.Head{})
}
