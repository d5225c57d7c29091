// Package chunk encodes and decodes the pages of one Parquet column chunk.
//
// Both directions work on Values, which has Parquet's levels and Arrow's layout
// of values. Like Arrow, the package assumes a little-endian machine.
package chunk

import (
	"encoding/binary"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/parquet-go/parquet-go/format"

	"github.com/tarn-db/tarn/internal/data/schema"
)

const decimalWidth = 16

// Column is a leaf of a file's schema, and the type that it has in memory.
type Column struct {
	Physical format.Type
	// Length is the size of a FixedLenByteArray.
	Length int
	// MaxDef is the definition level of a value that is present.
	MaxDef, MaxRep uint8
	// Type may be wider than what is stored. The zero Type leaves values as stored.
	Type schema.Type
}

// Width returns the size of a value in memory, or 0 if it varies.
func (c Column) Width() int {
	switch c.Type.Kind {
	case "":
		return c.storedWidth()
	case schema.Decimal:
		return decimalWidth
	default:
		return c.Type.PlainWidth()
	}
}

// storedWidth returns the size of a value in a page, or 0 if it varies.
// It counts a boolean as one byte: they are packed last and unpacked first.
func (c Column) storedWidth() int {
	switch c.Physical {
	case format.Boolean:
		return 1
	case format.Int32, format.Float:
		return 4
	case format.Int64, format.Double:
		return 8
	case format.Int96:
		return 12
	case format.FixedLenByteArray:
		return c.Length
	default:
		return 0
	}
}

// converts reports whether a value in memory differs from its stored form.
func (c Column) converts() bool {
	return c.Type.Kind == schema.Decimal || c.Width() != c.storedWidth()
}

// load turns stored values of a fixed width into their form in memory.
func (c Column) load(dst, stored []byte) {
	switch {
	case !c.converts():
		copy(dst, stored)
	case c.Type.Kind == schema.Long:
		cast(view[int64](dst), view[int32](stored))
	case c.Type.Kind == schema.Double:
		cast(view[float64](dst), view[float32](stored))
	case c.Physical == format.Int32:
		toDecimals(view[[2]int64](dst), view[int32](stored))
	case c.Physical == format.Int64:
		toDecimals(view[[2]int64](dst), view[int64](stored))
	default:
		fromBigEndian(view[decimal128.Num](dst), stored, c.Length)
	}
}

// store is the inverse of load for decimals that fit the column's precision.
func (c Column) store(stored, decimals []byte) {
	switch c.Physical {
	case format.Int32:
		fromDecimals(view[int32](stored), view[[2]int64](decimals))
	case format.Int64:
		fromDecimals(view[int64](stored), view[[2]int64](decimals))
	default:
		toBigEndian(stored, view[decimal128.Num](decimals), c.Length)
	}
}

func cast[To, From int32 | int64 | float32 | float64](dst []To, src []From) {
	dst = dst[:len(src)]
	for i, v := range src {
		dst[i] = To(v)
	}
}

func toDecimals[T int32 | int64](dst [][2]int64, src []T) {
	dst = dst[:len(src)]
	for i, v := range src {
		dst[i] = [2]int64{int64(v), int64(v) >> 63}
	}
}

func fromDecimals[T int32 | int64](dst []T, src [][2]int64) {
	dst = dst[:len(src)]
	for i := range src {
		dst[i] = T(src[i][0])
	}
}

func fromBigEndian(dst []decimal128.Num, src []byte, width int) {
	be, unused := binary.BigEndian, uint(8*(decimalWidth-width))
	for i := range dst {
		// The value is read into the top of 128 bits, and shifted down with its sign.
		word := src[i*width:]
		if len(word) < decimalWidth {
			var last [decimalWidth]byte
			copy(last[:], word)
			word = last[:]
		}
		high, low := int64(be.Uint64(word)), be.Uint64(word[8:])
		if unused >= 64 {
			dst[i] = decimal128.FromI64(high >> (unused - 64))
		} else {
			dst[i] = decimal128.New(high>>unused, low>>unused|uint64(high)<<(64-unused))
		}
	}
}

func toBigEndian(dst []byte, src []decimal128.Num, width int) {
	var word [decimalWidth]byte
	for i, v := range src {
		binary.BigEndian.PutUint64(word[:], uint64(v.HighBits()))
		binary.BigEndian.PutUint64(word[8:], v.LowBits())
		copy(dst[i*width:], word[decimalWidth-width:])
	}
}
