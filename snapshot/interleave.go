package snapshot

import (
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/base/bufpool"
)

// sourceRow is a row of one of the sources.
type sourceRow struct{ Source, Row int32 }

// interleave returns the picked rows, under 2 GB in all, of sources that share a
// schema. Their columns have a table's types, none of them nested.
func interleave(sources []arrow.RecordBatch, picks []sourceRow) arrow.RecordBatch {
	columns, parts := make([]arrow.Array, sources[0].NumCols()), make([]arrow.ArrayData, len(sources))
	for column := range columns {
		for i, source := range sources {
			parts[i] = source.Column(column).Data()
		}
		columns[column] = pickColumn(parts, picks)
		defer columns[column].Release()
	}
	return array.NewRecordBatch(sources[0].Schema(), columns, int64(len(picks)))
}

// batchBytes returns the memory of a batch whose columns are not nested.
func batchBytes(batch arrow.RecordBatch) (size int) {
	for _, column := range batch.Columns() {
		size += int(column.Data().SizeInBytes())
	}
	return size
}

// assemble returns an array of these buffers, the first of which is its validity, or nil.
func assemble(t arrow.DataType, n int, buffers ...*memory.Buffer) arrow.Array {
	nulls := 0
	if buffers[0] != nil {
		nulls = n - bitutil.CountSetBits(buffers[0].Bytes(), 0, n)
	}
	data := array.NewData(t, n, buffers, nil, nulls, 0)
	defer data.Release()
	return array.MakeFromData(data)
}

func pickColumn(parts []arrow.ArrayData, picks []sourceRow) arrow.Array {
	var contents [][]byte
	t, isFixed := parts[0].DataType().(arrow.FixedWidthDataType)
	switch {
	case !isFixed:
		contents = pickVariable(parts, picks)
	case t.BitWidth() == 1:
		contents = [][]byte{pickBits(parts, 1, picks)}
	default:
		contents = [][]byte{pickFixed(parts, t.Bytes(), picks)}
	}
	buffers := []*memory.Buffer{nil}
	for _, part := range parts {
		if part.NullN() != 0 && buffers[0] == nil {
			buffers[0] = bufpool.Buffer(pickBits(parts, 0, picks))
			defer buffers[0].Release()
		}
	}
	for _, content := range contents {
		buffers = append(buffers, bufpool.Buffer(content))
		defer buffers[len(buffers)-1].Release()
	}
	return assemble(parts[0].DataType(), len(picks), buffers...)
}

func bytesOf(part arrow.ArrayData, buffer int) []byte {
	if b := part.Buffers()[buffer]; b != nil {
		return b.Bytes()
	}
	return nil
}

// pickBits takes a missing bitmap to have every bit set.
func pickBits(parts []arrow.ArrayData, buffer int, picks []sourceRow) []byte {
	out := bufpool.Get((len(picks) + 7) / 8)
	clear(out)
	bitmaps, offsets := make([][]byte, len(parts)), make([]int, len(parts))
	for i, part := range parts {
		bitmaps[i], offsets[i] = bytesOf(part, buffer), part.Offset()
	}
	for i, p := range picks {
		if bitmap := bitmaps[p.Source]; len(bitmap) == 0 || bitutil.BitIsSet(bitmap, offsets[p.Source]+int(p.Row)) {
			bitutil.SetBit(out, i)
		}
	}
	return out
}

func pickFixed(parts []arrow.ArrayData, width int, picks []sourceRow) []byte {
	out, values := bufpool.Get(len(picks)*width), make([][]byte, len(parts))
	for i, part := range parts {
		values[i] = bytesOf(part, 1)[part.Offset()*width:]
	}
	switch width {
	case 4:
		for i, p := range picks {
			*(*[4]byte)(out[4*i:]) = [4]byte(values[p.Source][4*int(p.Row):])
		}
	case 8:
		for i, p := range picks {
			*(*[8]byte)(out[8*i:]) = [8]byte(values[p.Source][8*int(p.Row):])
		}
	case 16:
		for i, p := range picks {
			*(*[16]byte)(out[16*i:]) = [16]byte(values[p.Source][16*int(p.Row):])
		}
	default:
		for i, p := range picks {
			copy(out[width*i:][:width], values[p.Source][width*int(p.Row):])
		}
	}
	return out
}

func pickVariable(parts []arrow.ArrayData, picks []sourceRow) [][]byte {
	offsets, values := make([][]int32, len(parts)), make([][]byte, len(parts))
	for i, part := range parts {
		offsets[i], values[i] = arrow.GetOffsets[int32](part, 1), bytesOf(part, 2)
	}
	bounds := bufpool.Get(arrow.Int32SizeBytes * (len(picks) + 1))
	ends, end := arrow.GetData[int32](bounds), int32(0)
	ends[0] = 0
	for i, p := range picks {
		own := offsets[p.Source][p.Row:]
		end += own[1] - own[0]
		ends[i+1] = end
	}
	// A short value is copied with what follows it, which the next overwrites.
	const word = 16
	out := bufpool.Get(int(end) + word)
	for i, p := range picks {
		value, size := values[p.Source][offsets[p.Source][p.Row]:], ends[i+1]-ends[i]
		if size <= word && len(value) >= word {
			*(*[word]byte)(out[ends[i]:]) = [word]byte(value)
		} else {
			copy(out[ends[i]:], value[:size])
		}
	}
	return [][]byte{bounds, out[:end]}
}
