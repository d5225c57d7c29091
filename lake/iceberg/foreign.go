package iceberg

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	ice "github.com/apache/iceberg-go"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake"
)

// foreignFile is a data file or a delete file, under any partition spec.
type foreignFile struct {
	lake.DataFile
	stored ice.DataFile
	// scope is equal for files of one spec and partition. It is empty if the spec has no fields.
	scope string
}

func (f *foreignFile) sequence() int64 { return f.Lineage.Sequence }

// mask returns the positions deleted so far, to which the delete file by is about to add.
func (f *foreignFile) mask(by string) *roaring.Bitmap {
	if f.Deletes.Resolved == nil {
		f.Deletes = lake.DeletionVector{Path: by, Resolved: roaring.New()}
	}
	return f.Deletes.Resolved
}

// foreignContents are the files of a snapshot that Files refuses, for holding what Tarn never writes.
type foreignContents struct {
	*lakeTable
	version *version
	columns *schema.Schema
	// data is in the order of the manifests.
	data, deletes []*foreignFile
	byPath        map[string]*foreignFile
}

func (t *lakeTable) Foreign(ctx context.Context, id ids.SnapshotID, columns *schema.Schema) (files []lake.DataFile, objection string, err error) {
	if files, err = t.Files(ctx, id, columns); errors.Is(err, errs.ErrStopped) {
		objection = err.Error()
		files, err = t.resolveForeign(ctx, id, columns)
	}
	if err != nil {
		return nil, "", err
	}
	for _, f := range files {
		if err := t.checkInside(f.Path, cmp.Or(f.Deletes.Path, f.Path)); err != nil {
			return nil, "", err
		}
	}
	slices.SortStableFunc(files, func(a, b lake.DataFile) int { return cmp.Compare(a.Lineage.Sequence, b.Lineage.Sequence) })
	return files, objection, nil
}

func (t *lakeTable) checkInside(locations ...string) error {
	for _, location := range locations {
		if _, err := t.store.Key(location); err != nil {
			return errs.Stoppedf("%w", err)
		}
	}
	return nil
}

func (t *lakeTable) resolveForeign(ctx context.Context, id ids.SnapshotID, columns *schema.Schema) ([]lake.DataFile, error) {
	v, err := t.load(ctx)
	if err != nil {
		return nil, err
	}
	held := &foreignContents{lakeTable: t, version: v, columns: columns, byPath: map[string]*foreignFile{}}
	if err := held.read(ctx, id); err != nil {
		return nil, err
	}
	if err := held.applyDeletes(ctx); err != nil {
		return nil, err
	}
	files := make([]lake.DataFile, len(held.data))
	for i, f := range held.data {
		files[i] = f.DataFile
		if f.Deletes.Resolved != nil {
			files[i].Deletes.Rows = int64(f.Deletes.Resolved.GetCardinality())
		}
	}
	return files, nil
}

func (h *foreignContents) read(ctx context.Context, id ids.SnapshotID) error {
	c, err := newCodec(h.layout, h.columns)
	if err != nil {
		return err
	}
	snapshot, err := h.version.snapshot(id)
	if err != nil {
		return err
	}
	list, err := h.readManifestList(ctx, snapshot)
	if err != nil {
		return err
	}
	for _, listed := range list {
		spec := h.version.PartitionSpecByID(int(listed.PartitionSpecID()))
		if spec == nil {
			return errs.Corruptf("%s lacks partition spec %d, which %s needs", h.version.location, listed.PartitionSpecID(), listed.FilePath())
		}
		if err := h.readEntries(ctx, listed, func(e ice.ManifestEntry) error { return h.add(c, spec, e) }); err != nil {
			return err
		}
	}
	return nil
}

func (h *foreignContents) add(c *codec, spec *ice.PartitionSpec, e ice.ManifestEntry) error {
	d := e.DataFile()
	if err := cmp.Or(checkReadable(d), h.checkInside(d.FilePath())); err != nil {
		return err
	}
	f := &foreignFile{DataFile: c.decodeFile(e), scope: scopeOf(spec, d.Partition())}
	if d.ContentType() != ice.EntryContentData {
		f.stored = d
		h.deletes = append(h.deletes, f)
		return nil
	}
	if f.Rows < 0 || f.Rows > math.MaxUint32 {
		return errs.Stoppedf("Tarn cannot use %s: it has %d rows", f.Path, f.Rows)
	}
	if c.decodePartition(&f.DataFile, d.Partition()); !isLayoutSpec(h.layout, spec) || c.checkFile(f.DataFile) != nil {
		f.Bucket, f.Partition = -1, nil
	}
	// Of a file that is listed twice, the newer listing shows every row that the older does.
	if listed := h.byPath[f.Path]; listed == nil {
		h.data, h.byPath[f.Path] = append(h.data, f), f
	} else if listed.sequence() < f.sequence() {
		*listed = *f
	}
	return nil
}

func scopeOf(spec *ice.PartitionSpec, partition map[int]any) string {
	if spec.IsUnpartitioned() {
		return ""
	}
	values := []schema.Value{spec.ID()}
	for _, field := range spec.Fields() {
		values = append(values, fromPartitionValue(partition[field.FieldID]))
	}
	return fmt.Sprintf("%#v", values)
}
