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
	// Share is nil for a batch that is a transaction by itself.
	Share *Share
	// trailing says that the last batch up to this one that is not Blank has no record.
	trailing bool

	// rowsAt is where Rows starts in the log, once the batch is in it.
	rowsAt Ref
}

// End returns the offset after the batch's last record.
func (b *Batch) End() ids.Offset { return b.Base + ids.Offset(len(b.Ops)) }

// Blank reports whether the batch changes nothing. It may still end a transaction.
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

// ending is how a segment stands after the batch, whose frame ends at size.
func (b *Batch) ending(size int64) segmentEnd {
	return segmentEnd{size, b.Time.UnixMicro(), len(b.Ops) == 0 && (b.trailing || !b.Blank()), b.Share != nil}
}

// The flags of a batch.
const (
	emptiedFlag = 1 << iota
	sharedFlag
	timedFlag
	trailingFlag
)

func flagIf(set bool, flag byte) byte {
	if set {
		return flag
	}
	return 0
}

// shareBytes is the size of a Share without its id.
const shareBytes = 8 + 8 + 4 + 8 + segmentEndBytes

func (s *Share) appendTo(dst []byte) []byte {
	le := binary.LittleEndian
	dst = le.AppendUint64(le.AppendUint64(dst, s.Branch), s.Log)
	dst = le.AppendUint64(le.AppendUint32(dst, s.before.segment), uint64(s.before.offset))
	return row.AppendPrefixed(s.before.appendTo(dst), []byte(s.ID))
}

func cutShare(src []byte, timed bool) (_ *Share, rest []byte, ok bool) {
	if len(src) < shareBytes {
		return nil, nil, false
	}
	le := binary.LittleEndian
	id, rest, ok := row.CutPrefixed(src[shareBytes:])
	before := place{le.Uint32(src[16:]), ids.Offset(le.Uint64(src[20:])), parseSegmentEnd(src[28:])}
	return &Share{Branch: le.Uint64(src), Log: le.Uint64(src[8:]), ID: string(id), Timed: timed, before: before}, rest, ok
}

// appendIndex writes everything but the rows and images.
func (b *Batch) appendIndex(dst []byte) []byte {
	flags := flagIf(b.Emptied, emptiedFlag) | flagIf(b.Share != nil, sharedFlag) | flagIf(b.Share != nil && b.Share.Timed, timedFlag) | flagIf(b.trailing, trailingFlag)
	le := binary.LittleEndian
	dst = le.AppendUint64(append(dst, flags), uint64(b.Time.UnixMicro()))
	dst = le.AppendUint64(dst, b.Sequence)
	for _, op := range b.Ops {
		dst = append(dst, byte(op))
	}
	for _, id := range b.Retracted {
		dst = le.AppendUint64(dst, uint64(id))
	}
	if b.Share != nil {
		dst = b.Share.appendTo(dst)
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
	b.Emptied, b.trailing, b.Share = src[0]&emptiedFlag != 0, src[0]&trailingFlag != 0, nil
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
	whole := true
	if src[0]&sharedFlag != 0 {
		b.Share, rest, whole = cutShare(rest, src[0]&timedFlag != 0)
	}
	if !whole || len(rest) < 4 {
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
