package iceberg

import (
	"encoding/binary"
	"math"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/twmb/murmur3"

	"github.com/tarn-db/tarn/internal/data/schema"
)

func (*format) Bucketer(key schema.Type, buckets int) func(plain []byte) int {
	if buckets <= 1 {
		return func([]byte) int { return 0 }
	}
	hash, n := hasher(key), uint32(buckets)
	return func(plain []byte) int { return int(hash(plain) & math.MaxInt32 % n) }
}

// hasher returns the spec's 32-bit hash. Widening a column changes no value's hash.
func hasher(key schema.Type) func(plain []byte) uint32 {
	switch key.Kind {
	case schema.Int, schema.Long, schema.Date:
		return hashInteger
	case schema.Decimal:
		return hashDecimal
	default:
		return murmur3.Sum32
	}
}

func hashInteger(plain []byte) uint32 {
	var long [8]byte
	binary.LittleEndian.PutUint64(long[:], uint64(schema.PlainInt(plain)))
	return murmur3.Sum32(long[:])
}

func hashDecimal(plain []byte) uint32 {
	n := decimal128.FromI64(schema.PlainInt(plain))
	if len(plain) > 8 {
		n = decimal128.New(schema.PlainInt(plain[8:]), n.LowBits())
	}
	var buffer [16]byte
	return murmur3.Sum32(shortestBigEndian(&buffer, n))
}

// shortestBigEndian returns the part of buffer that holds n in two's complement.
func shortestBigEndian(buffer *[16]byte, n decimal128.Num) []byte {
	binary.BigEndian.PutUint64(buffer[:], uint64(n.HighBits()))
	binary.BigEndian.PutUint64(buffer[8:], n.LowBits())
	b := buffer[:]
	for len(b) > 1 && b[0] == signByte(b[1]) {
		b = b[1:]
	}
	return b
}

// signByte returns the byte that extends a number whose first byte is b.
func signByte(b byte) byte { return byte(int8(b) >> 7) }
