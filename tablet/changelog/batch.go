// Package changelog is one tablet's log of changes. It is also the write-ahead
// log, and holds the rows that the KV points at. docs/formats.md has its layout.
package changelog

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
)

// Op is the kind of a record.
type Op byte

// The kinds of record. Each takes one offset.
const (
	Insert Op = iota
	UpdateBefore
	UpdateAfter
	Delete
)

func (op Op) String() string { return [...]string{"+I", "-U", "+U", "-D"}[op] }

// Retracts reports whether the record ends a row version rather than making one.
func (op Op) Retracts() bool { return op&1 == 1 }

// Batch is the records of one write, which are appended and read as a whole.
// It may have none, and only carry a writer's sequence number or tombstones.
type Batch struct {
	Base ids.Offset
	Time time.Time
	Ops  []Op
	// Rows has the row of each +I and +U.
	Rows [][]byte
	// Retracted and Images have the RowId and the row of each -U and -D.
	Retracted []ids.RowID
	Images    [][]byte

	Writer   string
	Sequence uint64
	// Position is how far the writer has read its input. Only the writer interprets it.
	Position []byte
	// Tombstones are rows that stand for their deleted keys after this batch.
	// Revived are the earlier tombstones whose keys it wrote again.
	Tombstones, Revived [][]byte
	// Emptied ends a truncate: no row is left, and every tombstone is dropped.
	Emptied bool

	// rowsAt is where Rows starts in the log, once the batch is in it.
	rowsAt Ref
}

// End returns the offset after the batch's last record.
func (b *Batch) End() ids.Offset { return b.Base + ids.Offset(len(b.Ops)) }

// Blank reports whether the batch holds nothing, and so need not be appended.
func (b *Batch) Blank() bool {
	return len(b.Ops)+len(b.Tombstones) == 0 && b.Writer == "" && !b.Emptied
}

// Ref locates a row in the log.
type Ref struct {
	Segment, At, Bytes uint32
	Checksum           uint32
}

// Refs returns where each of Rows lies. The batch must have been appended or read.
func (b *Batch) Refs() []Ref {
	refs := make([]Ref, len(b.Rows))
	end := b.rowsAt.At
	for i, r := range b.Rows {
		end += uint32(row.PrefixedSize(len(r)))
		refs[i] = Ref{b.rowsAt.Segment, end - uint32(len(r)), uint32(len(r)), checksummed.Checksum(r)}
	}
	return refs
}

const emptiedFlag = 1

// appendIndex writes everything but the rows and images.
func (b *Batch) appendIndex(dst []byte) []byte {
	var flags byte
	if b.Emptied {
		flags = emptiedFlag
	}
	le := binary.LittleEndian
	dst = le.AppendUint64(append(dst, flags), uint64(b.Time.UnixMicro()))
	dst = le.AppendUint64(dst, b.Sequence)
	for _, op := range b.Ops {
		dst = append(dst, byte(op))
	}
	for _, id := range b.Retracted {
		dst = le.AppendUint64(dst, uint64(id))
	}
	dst = le.AppendUint32(dst, uint32(len(b.Tombstones)))
	dst = row.AppendPrefixed(row.AppendPrefixed(dst, []byte(b.Writer)), b.Position)
	return appendRows(appendRows(dst, b.Tombstones), b.Revived)
}

// readIndex undoes appendIndex, and reports whether src was well formed.
func (b *Batch) readIndex(src []byte, records int) bool {
	const fixedBytes = 17
	if len(src) < fixedBytes+records {
		return false
	}
	le := binary.LittleEndian
	b.Emptied = src[0]&emptiedFlag != 0
	b.Time, b.Sequence = time.UnixMicro(int64(le.Uint64(src[1:]))), le.Uint64(src[9:])
	ops, rest := src[fixedBytes:fixedBytes+records], src[fixedBytes+records:]
	b.Ops, b.Retracted = slices.Grow(b.Ops[:0], records), slices.Grow(b.Retracted[:0], min(records, len(rest)/8))
	for _, code := range ops {
		op := Op(code)
		if op > Delete || op.Retracts() && len(rest) < 8 {
			return false
		}
		b.Ops = append(b.Ops, op)
		if op.Retracts() {
			b.Retracted, rest = append(b.Retracted, ids.RowID(le.Uint64(rest))), rest[8:]
		}
	}
	if len(rest) < 4 {
		return false
	}
	tombstones := uint64(le.Uint32(rest))
	list, ok := row.SplitPrefixed(nil, rest[4:])
	if !ok || uint64(len(list)) < 2+tombstones {
		return false
	}
	b.Writer, b.Position, b.Tombstones, b.Revived = string(list[0]), list[1], list[2:2+tombstones], list[2+tombstones:]
	return true
}

func appendRows(dst []byte, rows [][]byte) []byte {
	for _, r := range rows {
		dst = row.AppendPrefixed(dst, r)
	}
	return dst
}

func rowsSize(rows [][]byte) int {
	size := 0
	for _, r := range rows {
		size += row.PrefixedSize(len(r))
	}
	return size
}
