// Package dvblob reads and writes deletion vectors, which Iceberg and Paimon frame alike:
//
//	length of what the checksum covers   4 bytes, big-endian
//	magic                                4
//	positions                            narrow or wide, as the magic says
//	CRC-32 from the magic on             4, big-endian
//
// Narrow positions are a portable 32-bit Roaring bitmap. Wide ones are a count (8 bytes,
// little-endian) of such bitmaps, each after the high half of its positions (4, little-endian).
// Tarn's positions have 32 bits, so only the bitmap with the high half 0 has any.
package dvblob

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
)

// Width is a way to store positions. Its value is its magic.
type Width string

// The widths. Iceberg has only the wide one.
const (
	Narrow Width = "\x5e\x43\xf2\xd0"
	Wide   Width = "\xd1\xd3\x39\x64"
)

// FrameBytes is what the length and the checksum take.
const FrameBytes = 8

// UnknownRows stands for the count of a vector that is decoded without its manifest.
const UnknownRows = -1

// Encode returns a framed deletion vector.
func Encode(positions *roaring.Bitmap, width Width) ([]byte, error) {
	positions = positions.Clone()
	positions.RunOptimize()
	blob := append(make([]byte, 4), width...)
	if width == Wide {
		blob = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint64(blob, 1), 0)
	}
	buffer := bytes.NewBuffer(blob)
	buffer.Grow(int(positions.GetSerializedSizeInBytes()) + 4)
	if _, err := positions.WriteTo(buffer); err != nil {
		return nil, err
	}
	blob = buffer.Bytes()
	binary.BigEndian.PutUint32(blob, uint32(len(blob)-4))
	return binary.BigEndian.AppendUint32(blob, crc32.ChecksumIEEE(blob[4:])), nil
}

// Decode checks a framed deletion vector of either width against what is known of its file.
func Decode(blob []byte, file lake.DataFile) (positions *roaring.Bitmap, err error) {
	defer func() {
		// Roaring trusts its input.
		if cause := recover(); cause != nil {
			positions, err = nil, fmt.Errorf("%v", cause)
		}
	}()
	if len(blob) < FrameBytes+len(Wide)+8 || int64(binary.BigEndian.Uint32(blob)) != int64(len(blob)-FrameBytes) {
		return nil, errors.New("its length is wrong")
	}
	covered, checksum := blob[4:len(blob)-4], binary.BigEndian.Uint32(blob[len(blob)-4:])
	width, body := Width(covered[:len(Wide)]), covered[len(Wide):]
	if width != Narrow && width != Wide {
		return nil, errors.New("its magic number is wrong")
	}
	if crc32.ChecksumIEEE(covered) != checksum {
		return nil, errors.New("its checksum is wrong")
	}
	positions, err = decodePositions(body, width)
	switch {
	case err != nil:
		return nil, err
	case file.Deletes.Rows != UnknownRows && int64(positions.GetCardinality()) != file.Deletes.Rows:
		return nil, fmt.Errorf("it masks %d rows, and its manifest says %d", positions.GetCardinality(), file.Deletes.Rows)
	case !positions.IsEmpty() && int64(positions.Maximum()) >= file.Rows:
		return nil, fmt.Errorf("it masks position %d of %d rows", positions.Maximum(), file.Rows)
	case !isWellFormed(positions):
		return nil, errors.New("its positions are not a sorted set")
	}
	return positions, nil
}

func decodePositions(body []byte, width Width) (*roaring.Bitmap, error) {
	positions, count := roaring.New(), uint64(1)
	if width == Wide {
		count, body = binary.LittleEndian.Uint64(body), body[8:]
	}
	r := bytes.NewReader(body)
	for i := range count {
		var high uint32
		if width == Wide {
			if err := binary.Read(r, binary.LittleEndian, &high); err != nil {
				return nil, fmt.Errorf("its bitmaps end early: %w", err)
			}
		}
		low := roaring.New()
		if _, err := low.ReadFrom(r); err != nil {
			return nil, err
		}
		if i == 0 && high == 0 {
			positions = low
		} else if !low.IsEmpty() {
			return nil, errors.New("it masks a position beyond any file's rows")
		}
	}
	if r.Len() > 0 {
		return nil, errors.New("bytes follow its bitmaps")
	}
	return positions, nil
}

// isWellFormed reports whether a bitmap holds what its headers say, in order.
// Roaring's own Validate takes time quadratic in a container's runs.
func isWellFormed(b *roaring.Bitmap) bool {
	var batch [1024]uint32
	previous, count, positions := int64(-1), uint64(0), b.ManyIterator()
	for n := positions.NextMany(batch[:]); n > 0; n = positions.NextMany(batch[:]) {
		for _, p := range batch[:n] {
			if int64(p) <= previous {
				return false
			}
			previous = int64(p)
		}
		count += uint64(n)
	}
	return count == b.GetCardinality() && (count == 0 || previous == int64(b.Maximum()))
}

// Read implements lake.Table.ReadDeletes. A narrow vector's Bytes leave out its frame, as in Paimon's manifests.
func Read(ctx context.Context, s store.Store, file lake.DataFile) (*roaring.Bitmap, error) {
	vector := file.Deletes
	if vector.Path == "" {
		return roaring.New(), nil
	} else if vector.Resolved != nil {
		return vector.Resolved.Clone(), nil
	}
	object, err := store.OpenLocation(ctx, s, vector.Path)
	if err != nil {
		return nil, lake.MissingIsCorrupt(vector.Path, err)
	}
	defer func() { _ = object.Close() }()
	damaged := func(cause error) error {
		return errs.Corruptf("the deletion vector at byte %d of %s, for %s, is damaged: %w", vector.Offset, vector.Path, file.Path, cause)
	}
	if vector.Offset < 0 || vector.Bytes < 0 || vector.Bytes > object.Size()-vector.Offset {
		return nil, damaged(fmt.Errorf("its %d bytes lie outside the file's %d", vector.Bytes, object.Size()))
	}
	blob := make([]byte, min(vector.Bytes+FrameBytes, object.Size()-vector.Offset))
	if _, err := io.ReadFull(io.NewSectionReader(object, vector.Offset, int64(len(blob))), blob); err != nil {
		return nil, fmt.Errorf("read %s: %w", vector.Path, err)
	}
	if len(blob) < FrameBytes || Width(blob[4:FrameBytes]) != Narrow {
		blob = blob[:vector.Bytes]
	}
	positions, err := Decode(blob, file)
	if err != nil {
		return nil, damaged(err)
	}
	return positions, nil
}
