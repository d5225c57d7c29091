package main

import (
	"fmt"
	"hash/crc32"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/base/stream"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum sums a hash of each whole row. It ignores their order, and a row can be taken out again.
// It checks results where no peer has to compute the same, and needs no dump.
type checksum struct {
	Rows int64  `json:"rows"`
	Sum  uint64 `json:"sum"`
}

func (s checksum) plus(other checksum) checksum {
	return checksum{s.Rows + other.Rows, s.Sum + other.Sum}
}

func (s checksum) minus(other checksum) checksum {
	return checksum{s.Rows - other.Rows, s.Sum - other.Sum}
}

func (s checksum) match(other string, want checksum) error {
	return agree("Tarn", fmt.Sprint(s), other, fmt.Sprint(want))
}

func (s *checksum) add(batch arrow.RecordBatch) error {
	hashes := make([]uint64, batch.NumRows())
	for _, column := range batch.Columns() {
		value, err := bytesOf(column)
		if err != nil {
			return err
		}
		for i, hash := range hashes {
			if column.IsValid(i) {
				hash += 1 + uint64(crc32.Checksum(value(i), castagnoli))
			}
			hash *= 0x9e3779b97f4a7c15
			hashes[i] = hash ^ hash>>32
		}
	}
	for _, hash := range hashes {
		s.Rows, s.Sum = s.Rows+1, s.Sum+hash
	}
	return nil
}

func bytesOf(column arrow.Array) (func(int) []byte, error) {
	switch column := column.(type) {
	case array.ExtensionArray:
		return bytesOf(column.Storage())
	case *array.String:
		offsets, text := column.ValueOffsets(), column.ValueBytes()
		return func(i int) []byte { return text[offsets[i]-offsets[0] : offsets[i+1]-offsets[0]] }, nil
	}
	values, width, err := fixedValues(column)
	return func(i int) []byte { return values[i*width:][:width] }, err
}

func fixedValues(column arrow.Array) (values []byte, width int, _ error) {
	fixed, ok := column.DataType().(arrow.FixedWidthDataType)
	if !ok || fixed.BitWidth()%8 != 0 || fixed.ID() == arrow.DICTIONARY {
		return nil, 0, fmt.Errorf("the benchmark has no column of type %s", column.DataType())
	}
	return column.Data().Buffers()[1].Bytes()[column.Data().Offset()*fixed.Bytes():], fixed.Bytes(), nil
}

func checksumOf(rows array.RecordReader) (sum checksum) {
	check(stream.Each(rows, sum.add))
	return sum
}
