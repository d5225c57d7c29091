// Package dv holds the masks that turn a lake snapshot and a changelog tail
// into the current table. It does no I/O. It is a part of the engine, not a stable API.
package dv

import (
	"encoding/binary"
	"errors"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/base/radix"
)

// LogDV holds the RowIds of the changelog tail that the tail itself has
// retracted. The zero value is empty.
type LogDV struct{ retracted *roaring64.Bitmap }

// ParseLogDV undoes Bytes.
func ParseLogDV(portable []byte) (LogDV, error) {
	retracted := roaring64.New()
	// The library allocates for the count that the bytes claim, before it reads any further.
	if len(portable) >= 8 && binary.LittleEndian.Uint64(portable) > uint64(len(portable)) {
		return LogDV{}, errors.New("it is not a 64-bit Roaring bitmap")
	}
	if len(portable) > 0 {
		if err := retracted.UnmarshalBinary(portable); err != nil {
			return LogDV{}, err
		}
	}
	return LogDV{retracted}, retracted.Validate()
}

func (m LogDV) bitmap() *roaring64.Bitmap {
	if m.retracted == nil {
		return roaring64.New()
	}
	return m.retracted
}

// Bytes returns the mask in Roaring's portable 64-bit form.
func (m LogDV) Bytes() ([]byte, error) { return m.bitmap().ToBytes() }

// Contains reports whether a row of the tail is masked.
func (m LogDV) Contains(id ids.RowID) bool {
	return m.retracted != nil && m.retracted.Contains(uint64(id))
}

// Count returns how many rows are masked.
func (m LogDV) Count() int64 { return int64(m.bitmap().GetCardinality()) }

// Covers reports whether m masks every row that other does.
func (m LogDV) Covers(other LogDV) bool {
	return m.retracted == other.retracted || int64(m.bitmap().AndCardinality(other.bitmap())) == other.Count()
}

// RowIDs lists the masked rows in order.
func (m LogDV) RowIDs() []uint64 { return m.bitmap().ToArray() }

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

// LakeDV masks rows of one snapshot's data files, by position.
// Every file in it belongs to that snapshot, and no bitmap is empty.
type LakeDV map[ids.FileID]*roaring.Bitmap

// Count returns how many rows are masked.
func (m LakeDV) Count() int64 {
	var n uint64
	for _, positions := range m {
		n += positions.GetCardinality()
	}
	return int64(n)
}

// Only returns the masks of the planned files. No files means no masks (R5).
func (m LakeDV) Only(planned []ids.FileID) LakeDV {
	kept := LakeDV{}
	for _, file := range planned {
		if positions := m[file]; positions != nil {
			kept[file] = positions
		}
	}
	return kept
}

// Union returns the positions in either mask, changing neither. Either may be nil.
func Union(a, b *roaring.Bitmap) *roaring.Bitmap {
	switch {
	case b == nil || b.IsEmpty():
		return a
	case a == nil || a.IsEmpty():
		return b
	}
	return roaring.Or(a, b)
}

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

// Masks is what the changelog range [Start, End) has retracted, where Start is
// a snapshot's offset. Its bitmaps are never changed, so views share them.
type Masks struct {
	Start, End ids.Offset
	Log        LogDV
	Lake       LakeDV
	// TailRows counts the rows that the range made, masked ones too.
	TailRows int64
}

// At returns the masks of the empty range at offset.
func At(offset ids.Offset) Masks { return Masks{Start: offset, End: offset} }

// Before returns the masks of [m.Start, end). later must have m's Start, and only what [end, m.End) has made and retracted.
func (m Masks) Before(end ids.Offset, later Masks) Masks {
	// Each RowId is retracted once, so what the later batches mask no earlier one does.
	lake := maps.Clone(m.Lake)
	for file, positions := range later.Lake {
		lake[file] = roaring.AndNot(lake[file], positions)
		if lake[file].IsEmpty() {
			delete(lake, file)
		}
	}
	log := m.Log
	if later.Log.Count() > 0 {
		log = LogDV{roaring64.AndNot(m.Log.retracted, later.Log.retracted)}
	}
	return Masks{Start: m.Start, End: end, Log: log, Lake: lake, TailRows: m.TailRows - later.TailRows}
}

// PendingDeletes gathers the retractions that follow some Masks, so that they
// can be looked up together.
type PendingDeletes struct {
	retracted []radix.Item
	made      int64
	end       ids.Offset
}

// Add takes the next batch of the changelog: its end, how many rows it made and what it retracted.
func (p *PendingDeletes) Add(end ids.Offset, made int, retracted []ids.RowID) {
	p.end = end
	p.made += int64(made)
	p.retracted = slices.Grow(p.retracted, len(retracted))
	for _, id := range retracted {
		p.retracted = append(p.retracted, radix.Item{Key: uint64(id)})
	}
}

// Len returns how many retractions wait.
func (p *PendingDeletes) Len() int { return len(p.retracted) }

// Locator finds sorted RowIds in a snapshot's files.
type Locator func(sorted []ids.RowID) (LakeDV, error)

// Resolve returns m extended over the pending batches, and empties p.
func (p *PendingDeletes) Resolve(m Masks, locate Locator) (Masks, error) {
	radix.Sort(p.retracted)
	inLake := make([]ids.RowID, 0, len(p.retracted))
	var inLog []uint64
	for _, item := range p.retracted {
		if item.Key < uint64(m.Start) {
			inLake = append(inLake, ids.RowID(item.Key))
		} else {
			inLog = append(inLog, item.Key)
		}
	}
	if len(inLake) > 0 {
		located, err := locate(inLake)
		if err != nil {
			return Masks{}, err
		}
		merged := make(LakeDV, len(m.Lake)+len(located))
		maps.Copy(merged, m.Lake)
		for file, positions := range located {
			merged[file] = Union(merged[file], positions)
		}
		m.Lake = merged
	}
	if len(inLog) > 0 {
		m.Log = LogDV{m.Log.bitmap().Clone()}
		m.Log.retracted.AddMany(inLog)
	}
	m.End = max(m.End, p.end)
	m.TailRows += p.made
	*p = PendingDeletes{retracted: p.retracted[:0]}
	return m, nil
}
