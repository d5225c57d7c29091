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

// MarshalBinary is Bytes.
func (m LogDV) MarshalBinary() ([]byte, error) { return m.Bytes() }

// UnmarshalBinary is ParseLogDV.
func (m *LogDV) UnmarshalBinary(portable []byte) (err error) {
	*m, err = ParseLogDV(portable)
	return err
}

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
