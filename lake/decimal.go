package lake

import (
	"encoding/binary"

	"github.com/apache/arrow-go/v18/arrow/decimal128"

	"github.com/tarn-db/tarn/internal/data/schema"
)

// Both formats store a decimal as Java's BigInteger does: big-endian two's complement, in the fewest bytes.

// EncodeDecimal returns the part of buffer that holds n.
func EncodeDecimal(buffer *[16]byte, n decimal128.Num) []byte {
	binary.BigEndian.PutUint64(buffer[:], uint64(n.HighBits()))
	binary.BigEndian.PutUint64(buffer[8:], n.LowBits())
	b := buffer[:]
	for len(b) > 1 && b[0] == byte(int8(b[1])>>7) {
		b = b[1:]
	}
	return b
}

// DecodeDecimal returns nil unless b has from 1 to 16 bytes.
func DecodeDecimal(b []byte) schema.Value {
	if len(b) == 0 || len(b) > 16 {
		return nil
	}
	n := decimal128.FromI64(int64(int8(b[0])))
	for _, next := range b[1:] {
		n = decimal128.New(n.HighBits()<<8|int64(n.LowBits()>>56), n.LowBits()<<8|uint64(next))
	}
	return n
}
