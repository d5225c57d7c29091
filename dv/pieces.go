package dv

import (
	"github.com/RoaringBitmap/roaring/v2"
	"github.com/RoaringBitmap/roaring/v2/roaring64"
)

// Pieces cuts a mask, which may be nil, into masks of at most n positions.
func Pieces(mask *roaring.Bitmap, n int) (pieces []*roaring.Bitmap) {
	if mask == nil {
		return nil
	} else if mask.GetCardinality() <= uint64(n) {
		return []*roaring.Bitmap{mask}
	}
	for iter, values := mask.ManyIterator(), make([]uint32, n); ; {
		taken := iter.NextMany(values)
		if taken == 0 {
			return pieces
		}
		pieces = append(pieces, roaring.BitmapOf(values[:taken]...))
	}
}

// Pieces cuts the mask into masks of 1 to n RowIds.
func (m LogDV) Pieces(n int) (pieces []LogDV) {
	for iter, values := m.bitmap().ManyIterator(), make([]uint64, min(m.Count(), int64(n))); len(values) > 0; {
		taken := iter.NextMany(values)
		if taken == 0 {
			break
		}
		pieces = append(pieces, LogDV{roaring64.BitmapOf(values[:taken]...)})
	}
	return pieces
}

// Union returns the RowIds in either mask, changing neither.
func (m LogDV) Union(other LogDV) LogDV {
	if m.retracted == nil {
		return other
	} else if other.Count() == 0 {
		return m
	}
	return LogDV{roaring64.Or(m.retracted, other.retracted)}
}
