// Package kv is a tablet's map from primary key to RowId. The rows themselves
// stay in the changelog: small values keep the tree's compactions cheap.
package kv

import (
	"encoding/binary"

	"github.com/tarn-db/tarn/internal/changelog"
	"github.com/tarn-db/tarn/internal/errs"
	"github.com/tarn-db/tarn/internal/ids"
)

// Entry is what the KV holds for a key. The zero value means no row.
type Entry struct {
	RowID ids.RowID
	Ref   changelog.Ref
}

// Live reports whether the key has a row.
func (e Entry) Live() bool { return e.Ref.Bytes > 0 }

func (e Entry) appendTo(dst []byte) []byte {
	dst = binary.LittleEndian.AppendUint32(dst, e.Ref.Checksum)
	dst = binary.AppendUvarint(dst, uint64(e.RowID))
	dst = binary.AppendUvarint(dst, uint64(e.Ref.Segment))
	dst = binary.AppendUvarint(dst, uint64(e.Ref.At))
	return binary.AppendUvarint(dst, uint64(e.Ref.Bytes))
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
	return Entry{ids.RowID(numbers[0]), changelog.Ref{
		Segment: uint32(numbers[1]), At: uint32(numbers[2]), Bytes: uint32(numbers[3]),
		Checksum: binary.LittleEndian.Uint32(src),
	}}, nil
}
