package paimon

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/internal/dvblob"
)

// vectorFileVersion is the first byte of an index file. The deletion vectors follow it.
const vectorFileVersion = 1

func (t *table) ReadDeletes(ctx context.Context, file lake.DataFile) (*roaring.Bitmap, error) {
	return dvblob.Read(ctx, t.store, file)
}

// writeIndexes returns the indexes of the files in next, given those that they had and their
// new masks. Paimon has one index file for a tree, so one new mask rewrites all of that tree's.
func (p *producer) writeIndexes(ctx context.Context, next []*entry, old []storedIndex, changed map[string]*roaring.Bitmap) (indexes []storedIndex, err error) {
	vectors, before := p.vectors(old), map[tree][]storedIndex{}
	for _, index := range old {
		before[index.tree()] = append(before[index.tree()], index)
	}
	var trees []tree
	masked, touched := map[tree][]*entry{}, map[tree]bool{}
	for _, e := range next {
		mask, isNew := changed[e.file.Path]
		touched[e.tree()] = touched[e.tree()] || isNew
		if isNew && (mask == nil || mask.IsEmpty()) || !isNew && vectors[e.fileName()].Rows == 0 {
			continue
		}
		if masked[e.tree()] == nil {
			trees = append(trees, e.tree())
		}
		masked[e.tree()] = append(masked[e.tree()], e)
	}
	for _, tr := range trees {
		if kept := before[tr]; !touched[tr] && len(kept) == 1 && len(kept[0].Vectors) == len(masked[tr]) {
			indexes = append(indexes, kept[0])
			continue
		}
		index, err := p.writeIndex(ctx, masked[tr], func(e *entry) (*roaring.Bitmap, error) {
			if mask := changed[e.file.Path]; mask != nil {
				return mask, nil
			}
			file := e.file
			file.Deletes = vectors[e.fileName()]
			return p.ReadDeletes(ctx, file)
		})
		if err != nil {
			return nil, err
		}
		indexes = append(indexes, index)
	}
	return indexes, nil
}

func (p *producer) writeIndex(ctx context.Context, files []*entry, maskOf func(*entry) (*roaring.Bitmap, error)) (storedIndex, error) {
	index := storedIndex{
		Version: indexVersion, Partition: files[0].Partition, Bucket: files[0].Bucket, Type: vectorsIndex,
		Name: "index-" + lake.FileUUID(p.env).String() + "-0", Count: int64(len(files)),
	}
	key := p.key(indexDir, index.Name)
	p.written = append(p.written, key)
	err := store.Write(ctx, p.store, key, func(w io.Writer) error {
		index.Bytes = 1
		_, err := w.Write([]byte{vectorFileVersion})
		for i := 0; i < len(files) && err == nil; i++ {
			err = index.appendVector(w, files[i], maskOf)
		}
		return err
	})
	return index, err
}

// appendVector writes a data file's deletion vector at the end of the index file, and records where it lies.
func (index *storedIndex) appendVector(w io.Writer, file *entry, maskOf func(*entry) (*roaring.Bitmap, error)) error {
	mask, err := maskOf(file)
	if err != nil {
		return err
	}
	blob, err := dvblob.Encode(mask, dvblob.Narrow)
	if err != nil {
		return err
	}
	index.Vectors = append(index.Vectors, &storedVector{
		DataFile: file.File.Name, Offset: int32(index.Bytes), Bytes: int32(len(blob) - dvblob.FrameBytes), Rows: new(int64(mask.GetCardinality())),
	})
	if index.Bytes += int64(len(blob)); index.Bytes > math.MaxInt32 {
		return fmt.Errorf("the deletion vectors of bucket %d outgrow the 2 GB of a Paimon index file. Compact the table", index.Bucket)
	}
	_, err = w.Write(blob)
	return err
}

const lengthBytes = 4

// IsIndexFile reports whether a file starts as one of deletion vectors does.
func IsIndexFile(start []byte) bool {
	const magicAt = 1 + lengthBytes
	if len(start) < magicAt+len(dvblob.Narrow) || start[0] != vectorFileVersion {
		return false
	}
	width := dvblob.Width(start[magicAt : magicAt+len(dvblob.Narrow)])
	return width == dvblob.Narrow || width == dvblob.Wide
}

// InspectIndexFile visits each deletion vector. Only an index manifest says which data file each is for.
func InspectIndexFile(r io.ReaderAt, size int64, visit func(at int64, positions *roaring.Bitmap)) error {
	for at := int64(1); at < size; {
		var length [lengthBytes]byte
		_, err := r.ReadAt(length[:], at)
		end := at + dvblob.FrameBytes + int64(binary.BigEndian.Uint32(length[:]))
		if end > size {
			return fmt.Errorf("the deletion vector at byte %d ends after the file", at)
		}
		blob := make([]byte, end-at)
		if err == nil {
			_, err = io.ReadFull(io.NewSectionReader(r, at, end-at), blob)
		}
		if err != nil {
			return err
		}
		positions, err := dvblob.Decode(blob, lake.DataFile{Rows: math.MaxInt64, Deletes: lake.DeletionVector{Rows: dvblob.UnknownRows}})
		if err != nil {
			return fmt.Errorf("the deletion vector at byte %d: %w", at, err)
		}
		visit(at, positions)
		at = end
	}
	return nil
}
