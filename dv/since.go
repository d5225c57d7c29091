package dv

import (
	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/tarn-db/tarn/internal/base/ids"
)

// From returns the part of the mask that is at or above offset.
func (m LogDV) From(offset ids.Offset) LogDV {
	retracted := m.bitmap().Clone()
	retracted.RemoveRange(0, uint64(offset))
	return LogDV{retracted}
}

// Since lists, in order, the rows that m masks and older does not.
func (m LogDV) Since(older LogDV) []ids.RowID {
	added := roaring64.AndNot(m.bitmap(), older.bitmap())
	rowIDs := make([]ids.RowID, 0, added.GetCardinality())
	for each := added.Iterator(); each.HasNext(); {
		rowIDs = append(rowIDs, ids.RowID(each.Next()))
	}
	return rowIDs
}
