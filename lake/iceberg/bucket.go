package iceberg

import (
	"encoding/binary"
	"math"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/twmb/murmur3"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake"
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
	return murmur3.Sum32(lake.EncodeDecimal(&buffer, n))
}
