// Package row encodes the rows that the changelog holds and the KV points at.
//
// A row is its schema's id as a uvarint, one null bit a column, the plain form
// of each fixed-width column, and then each other column as a uvarint length
// and its bytes. A null is zeros or empty, so under one schema equal rows have
// equal bytes. Rows are only decoded after a checksum has vouched for them.
package row

import (
	"bytes"
	"encoding/binary"

	"github.com/tarn-db/tarn/internal/data/schema"
)

// Layout places one schema's columns in a row.
type Layout struct {
	Schema *schema.Schema
	// blank is the part of a row before its variable columns, with no null bit set.
	blank    []byte
	nullsAt  int
	slots    []slot
	variable []int
	key      []int
	// longKeyAt is the byte offset of the key's first column if that is a long, and else 0.
	longKeyAt int
}

type slot struct {
	// width is 0 for a variable column.
	width int
	// at is a fixed column's byte offset, or a variable column's rank among its kind.
	at int
}

func newLayout(s *schema.Schema, keyIDs []int) *Layout {
	l := &Layout{Schema: s, blank: binary.AppendUvarint(nil, uint64(s.ID))}
	l.nullsAt = len(l.blank)
	end := l.nullsAt + (len(s.Fields)+7)/8
	for i, f := range s.Fields {
		if width := f.Type.PlainWidth(); width > 0 {
			l.slots = append(l.slots, slot{width, end})
			end += width
		} else {
			l.slots = append(l.slots, slot{0, len(l.variable)})
			l.variable = append(l.variable, i)
		}
	}
	l.blank = append(l.blank, make([]byte, end-l.nullsAt)...)
	for _, id := range keyIDs {
		l.key = append(l.key, s.Index(id))
	}
	if len(l.key) > 0 && s.Fields[l.key[0]].Type.Kind == schema.Long {
		l.longKeyAt = l.slots[l.key[0]].at
	}
	return l
}

// nullBit returns the byte and the bit that say whether a column is null.
func (l *Layout) nullBit(column int) (at int, bit byte) {
	return l.nullsAt + column>>3, 1 << (column & 7)
}

// Field returns the plain form of a column's value, or nil for null.
func (l *Layout) Field(row []byte, column int) []byte {
	if at, bit := l.nullBit(column); row[at]&bit != 0 {
		return nil
	}
	s := l.slots[column]
	if s.width > 0 {
		return row[s.at : s.at+s.width]
	}
	var start int
	end := len(l.blank)
	for range s.at + 1 {
		start, end = variableAt(row, end)
	}
	return row[start:end]
}

// Value returns the value of a column that is not nested.
func (l *Layout) Value(row []byte, column int) schema.Value {
	plain := l.Field(row, column)
	if plain == nil {
		return nil
	}
	return schema.FromPlain(l.Schema.Fields[column].Type, plain)
}

// Absent stands, in Split and Join, for a column that a partial row leaves as it
// is. Such a row is never stored. It marks the column as a null with a byte set.
var Absent = []byte{1}

// IsAbsent reports whether field is Absent itself.
func IsAbsent(field []byte) bool { return len(field) == 1 && &field[0] == &Absent[0] }

// KeyColumns returns the places of the key's columns, in key order.
func (l *Layout) KeyColumns() []int { return l.key }

// Split appends every column's Field, or Absent, to fields.
func (l *Layout) Split(fields [][]byte, row []byte) [][]byte {
	next := len(l.blank)
	for column, s := range l.slots {
		start, end := s.at, s.at+s.width
		if s.width == 0 {
			start, end = variableAt(row, next)
			next = end
		}
		switch at, bit := l.nullBit(column); {
		case row[at]&bit == 0:
			fields = append(fields, row[start:end:end])
		case start < end && row[start] != 0:
			fields = append(fields, Absent)
		default:
			fields = append(fields, nil)
		}
	}
	return fields
}

// Join undoes Split.
func (l *Layout) Join(fields [][]byte) []byte {
	size := len(l.blank)
	for _, column := range l.variable {
		size += PrefixedSize(len(fields[column]))
	}
	row := append(make([]byte, 0, size), l.blank...)
	for column, s := range l.slots {
		if fields[column] == nil || IsAbsent(fields[column]) {
			at, bit := l.nullBit(column)
			row[at] |= bit
		}
		if s.width > 0 {
			copy(row[s.at:s.at+s.width], fields[column])
		} else {
			row = AppendPrefixed(row, fields[column])
		}
	}
	return row
}

// variableAt returns the bounds of the bytes whose length is written at row[at:].
func variableAt(row []byte, at int) (start, end int) {
	length, start := 0, at
	for shift := 0; ; shift += 7 {
		b := row[start]
		start++
		length |= int(b&0x7f) << shift
		if b < 0x80 {
			return start, start + length
		}
	}
}

// AppendPrefixed appends b after its length.
func AppendPrefixed(dst, b []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(b))), b...)
}

// PrefixedSize returns how many bytes AppendPrefixed takes for n.
func PrefixedSize(n int) int {
	size := n + 1
	for ; n >= 0x80; n >>= 7 {
		size++
	}
	return size
}

// SplitPrefixed appends to list the byte strings that AppendPrefixed put in
// data. It reports false if data is not such a list.
func SplitPrefixed(list [][]byte, data []byte) ([][]byte, bool) {
	for len(data) > 0 {
		length, n := uint64(data[0]), 1
		if length >= 0x80 {
			length, n = binary.Uvarint(data)
		}
		if n <= 0 || length > uint64(len(data)-n) {
			return list, false
		}
		end := n + int(length)
		list, data = append(list, data[n:end:end]), data[end:]
	}
	return list, true
}

// CutPrefixed undoes one AppendPrefixed, and also returns what follows. It reports whether src was well formed.
func CutPrefixed(src []byte) (b, rest []byte, ok bool) {
	length, n := binary.Uvarint(src)
	if n <= 0 || length > uint64(len(src)-n) {
		return nil, nil, false
	}
	return src[n:][:length], src[n:][length:], true
}

const signBit = 1 << 63

// AppendKey appends a row's primary key, in a form whose byte order is the key's order.
func (l *Layout) AppendKey(dst, row []byte) []byte {
	return l.AppendKeyPrefix(dst, row, len(l.key))
}

// AppendKeyPrefix appends the first columns of a row's key. The result starts
// exactly those keys that have the same values in these columns.
func (l *Layout) AppendKeyPrefix(dst, row []byte, columns int) []byte {
	if l.longKeyAt > 0 && columns == 1 {
		return binary.BigEndian.AppendUint64(dst, binary.LittleEndian.Uint64(row[l.longKeyAt:])^signBit)
	}
	for _, column := range l.key[:columns] {
		dst = AppendOrdered(dst, l.Schema.Fields[column].Type.Kind, l.Field(row, column))
	}
	return dst
}

// AppendOrdered appends a plain value in a form that sorts as the value does
// (floats only group), ends itself, and stays the same when the type is widened.
func AppendOrdered(dst []byte, kind schema.Kind, plain []byte) []byte {
	be := binary.BigEndian
	switch kind {
	case schema.Long, schema.Int, schema.Date, schema.Time, schema.Timestamp, schema.TimestampTZ:
		return be.AppendUint64(dst, uint64(schema.PlainInt(plain))^signBit)
	case schema.String, schema.Binary:
		for {
			zero := bytes.IndexByte(plain, 0)
			if zero < 0 {
				return append(append(dst, plain...), 0, 1)
			}
			dst, plain = append(append(dst, plain[:zero]...), 0, 0xff), plain[zero+1:]
		}
	case schema.Decimal:
		low := schema.PlainInt(plain[:8])
		high := low >> 63
		if len(plain) == 16 {
			high = schema.PlainInt(plain[8:])
		}
		return be.AppendUint64(be.AppendUint64(dst, uint64(high)^signBit), uint64(low))
	default:
		return append(dst, plain...)
	}
}
