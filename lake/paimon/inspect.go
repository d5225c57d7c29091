package paimon

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/internal/dvblob"
)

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
