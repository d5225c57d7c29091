package row

import (
	"bytes"
	"encoding/binary"

	"github.com/tarn-db/tarn/internal/data/schema"
)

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
