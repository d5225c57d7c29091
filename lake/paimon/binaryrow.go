package paimon

import (
	"encoding/binary"
	"errors"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/twmb/murmur3"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake"
)

// Paimon hashes keys, and stores keys, partitions and bounds, as binary rows:
//
//	header   a byte for the row's kind and a null bit for each field, padded to 8 bytes
//	slots    8 bytes for each field, little-endian
//	rest     the values that fit no slot, each padded to 8 bytes
//
// The slot of a value in the rest has its offset in the high half and its size in the low one.
// A manifest puts the number of fields, 4 bytes big-endian, before a row.
const (
	slotBytes  = 8
	arityBytes = 4
	// inlineMark, with the size, is the last byte of a slot that holds a short string itself.
	inlineMark = 0x80
	hashSeed   = 42
)

func headerBytes(fields int) int { return (8 + fields + 63) / 64 * slotBytes }

// setSlot stores a plain value in the slot that starts at the byte at.
func setSlot(row []byte, at int, t schema.Type, plain []byte) []byte {
	var padding [2 * slotBytes]byte
	le, offset := binary.LittleEndian, uint64(len(row))<<32
	switch {
	case t.Kind == schema.Timestamp || t.Kind == schema.TimestampTZ:
		// The milliseconds go to the rest, and the remaining nanoseconds take the place of a size.
		micros := schema.PlainInt(plain)
		millis, remainder := micros/1000, micros%1000
		if remainder < 0 {
			millis, remainder = millis-1, remainder+1000
		}
		le.PutUint64(row[at:], offset|uint64(remainder*1000))
		return le.AppendUint64(row, uint64(millis))
	case t.Kind == schema.Decimal && len(plain) > slotBytes:
		digits := lake.EncodeDecimal(new([16]byte), decimal128.New(schema.PlainInt(plain[8:]), le.Uint64(plain)))
		le.PutUint64(row[at:], offset|uint64(len(digits)))
		return append(append(row, digits...), padding[len(digits):]...)
	case t.Kind != schema.String && t.Kind != schema.Binary:
		copy(row[at:], plain)
	case len(plain) < slotBytes:
		copy(row[at:], plain)
		row[at+slotBytes-1] = inlineMark | byte(len(plain))
	default:
		le.PutUint64(row[at:], offset|uint64(len(plain)))
		return append(append(row, plain...), padding[:-len(plain)&(slotBytes-1)]...)
	}
	return row
}

func (*format) Bucketer(key schema.Type, buckets int) func(plain []byte) int {
	if buckets <= 1 {
		return func([]byte) int { return 0 }
	}
	return func(plain []byte) int {
		var buffer [8 * slotBytes]byte
		bucket := int32(murmur3.SeedSum32(hashSeed, setSlot(buffer[:2*slotBytes], slotBytes, key, plain))) % int32(buckets)
		return int(max(bucket, -bucket))
	}
}

// encodeRow returns a row as a manifest has it. Values that are missing at the end are null.
func encodeRow(fields []schema.Field, values []schema.Value) []byte {
	header := headerBytes(len(fields))
	row := make([]byte, header+slotBytes*len(fields))
	for i, f := range fields {
		if i >= len(values) || values[i] == nil {
			row[1+i/8] |= 1 << (i % 8)
		} else {
			row = setSlot(row, header+slotBytes*i, f.Type, schema.AppendPlain(nil, f.Type, values[i]))
		}
	}
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(fields))), row...)
}

var errMalformedRow = errors.New("a key, a partition or a bound is malformed")

// decodeRow gives nil for a field that is nested, or whose type Tarn lacks.
func decodeRow(fields []schema.Field, stored []byte) (values []schema.Value, err error) {
	header := headerBytes(len(fields))
	if len(stored) < arityBytes+header+slotBytes*len(fields) || int(binary.BigEndian.Uint32(stored)) != len(fields) {
		return nil, errMalformedRow
	}
	row := stored[arityBytes:]
	for i, f := range fields {
		var v schema.Value
		if row[1+i/8]&(1<<(i%8)) == 0 && f.Type.Kind != "" && !f.Type.Nested() {
			if v = slotValue(row, row[header+slotBytes*i:][:slotBytes], f.Type); v == nil {
				return nil, errMalformedRow
			}
		}
		values = append(values, v)
	}
	return values, nil
}

// slotValue returns nil if the slot points outside the row.
func slotValue(row, slot []byte, t schema.Type) schema.Value {
	size, offset := uint64(binary.LittleEndian.Uint32(slot)), uint64(binary.LittleEndian.Uint32(slot[4:]))
	rest := row[min(offset, uint64(len(row))):]
	switch width := t.PlainWidth(); {
	case t.Kind == schema.Timestamp || t.Kind == schema.TimestampTZ:
		if len(rest) >= slotBytes {
			return schema.PlainInt(rest[:slotBytes])*1000 + int64(size/1000)
		}
	case width > slotBytes:
		if size <= uint64(len(rest)) {
			return lake.DecodeDecimal(rest[:size])
		}
	case width > 0:
		return schema.FromPlain(t, slot[:width])
	case slot[slotBytes-1]&inlineMark != 0:
		return string(slot[:slot[slotBytes-1]&(slotBytes-1)])
	case size <= uint64(len(rest)):
		return string(rest[:size])
	}
	return nil
}
