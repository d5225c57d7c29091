// Package kv is a tablet's map from primary key to RowId. The rows themselves
// stay in the changelog: small values keep the tree's compactions cheap.
package kv

import (
	"bytes"
	"encoding/binary"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// Entry is what the KV holds for a key: a row, a tombstone, or, as the zero value, nothing.
type Entry struct {
	RowID     ids.RowID
	Ref       changelog.Ref
	Tombstone *Tombstone
}

// Tombstone is a delete that the merge engine asked to be shown again.
type Tombstone struct {
	Row  []byte
	Time time.Time
}

// Live reports whether the key has a row.
func (e Entry) Live() bool { return e.Ref.Bytes > 0 }

const usualEntryBytes = 16

// appendTo writes a tombstone as an entry for a row of no bytes, followed by its time and its row.
func (e Entry) appendTo(dst []byte) []byte {
	dst = binary.LittleEndian.AppendUint32(dst, e.Ref.Checksum)
	dst = binary.AppendUvarint(dst, uint64(e.RowID))
	dst = binary.AppendUvarint(dst, uint64(e.Ref.Segment))
	dst = binary.AppendUvarint(dst, uint64(e.Ref.At))
	dst = binary.AppendUvarint(dst, uint64(e.Ref.Bytes))
	if e.Tombstone != nil {
		dst = append(binary.LittleEndian.AppendUint64(dst, uint64(e.Tombstone.Time.UnixMicro())), e.Tombstone.Row...)
	}
	return dst
}

var errBadEntry = errs.Corruptf("an entry does not parse")

func parseEntry(src []byte) (Entry, error) {
	if len(src) < 4 {
		return Entry{}, errBadEntry
	}
	var numbers [4]uint64
	rest := src[4:]
	for i := range numbers {
		var n int
		if numbers[i], n = binary.Uvarint(rest); n <= 0 {
			return Entry{}, errBadEntry
		}
		rest = rest[n:]
	}
	if len(rest) > 8 {
		deleted := time.UnixMicro(int64(binary.LittleEndian.Uint64(rest)))
		return Entry{Tombstone: &Tombstone{Row: bytes.Clone(rest[8:]), Time: deleted}}, nil
	}
	return Entry{RowID: ids.RowID(numbers[0]), Ref: changelog.Ref{
		Segment: uint32(numbers[1]), At: uint32(numbers[2]), Bytes: uint32(numbers[3]),
		Checksum: binary.LittleEndian.Uint32(src),
	}}, nil
}
