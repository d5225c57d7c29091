package merge

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/RoaringBitmap/roaring/v2/roaring64"
)

var errNotRoaring = errors.New("the value is not a Roaring bitmap in the portable format")

// bitmap is what the two widths of Roaring bitmap share.
type bitmap[B any] interface {
	ReadFrom(io.Reader) (int64, error)
	Validate() error
	Or(B)
	GetCardinality() uint64
	RunOptimize()
	ToBytes() ([]byte, error)
}

// bitmap32 hides the optional argument of ReadFrom.
type bitmap32 struct{ *roaring.Bitmap }

func (b bitmap32) ReadFrom(r io.Reader) (int64, error) { return b.Bitmap.ReadFrom(r) }
func (b bitmap32) Or(other bitmap32)                   { b.Bitmap.Or(other.Bitmap) }

func unionRoaring32(stored, incoming []byte, _ bool) ([]byte, error) {
	return union(func() bitmap32 { return bitmap32{roaring.New()} }, stored, incoming)
}

func unionRoaring64(stored, incoming []byte, _ bool) ([]byte, error) {
	for _, value := range [][]byte{stored, incoming} {
		// The library allocates for the count that a value claims, before it reads any further.
		if value != nil && (len(value) < 8 || binary.LittleEndian.Uint64(value) > uint64(len(value))) {
			return nil, errNotRoaring
		}
	}
	return union(roaring64.New, stored, incoming)
}

// union keeps the stored bytes if nothing is added, so that the row counts as unchanged.
func union[B bitmap[B]](empty func() B, stored, incoming []byte) ([]byte, error) {
	if incoming == nil {
		return stored, nil
	}
	parse := func(value []byte) (B, error) {
		b := empty()
		if n, err := b.ReadFrom(bytes.NewReader(value)); err != nil || n != int64(len(value)) || b.Validate() != nil {
			return b, errNotRoaring
		}
		return b, nil
	}
	added, err := parse(incoming)
	if err != nil || stored == nil {
		return incoming, err
	}
	all, err := parse(stored)
	if err != nil {
		return nil, err
	}
	before := all.GetCardinality()
	all.Or(added)
	if all.GetCardinality() == before {
		return stored, nil
	}
	all.RunOptimize()
	return all.ToBytes()
}
