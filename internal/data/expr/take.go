package expr

import (
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/base/bufpool"
)

// Take returns a new batch with these rows, which ascend.
func Take(batch arrow.RecordBatch, rows []int32) arrow.RecordBatch {
	columns := make([]arrow.Array, batch.NumCols())
	for i := range columns {
		data := take(batch.Column(i).Data(), 0, rows)
		columns[i] = array.MakeFromData(data)
		data.Release()
		defer columns[i].Release()
	}
	return array.NewRecordBatch(batch.Schema(), columns, int64(len(rows)))
}

func getInt32s(n int) []int32 { return arrow.GetData[int32](bufpool.Get(4 * n)) }
func putInt32s(s []int32)     { bufpool.Put(arrow.GetBytes(s)) }

// matchingRows lists the places of the count ones in matches.
func matchingRows(matches []byte, count int) []int32 {
	// Every row is written and only a match is kept, so nothing branches on the data.
	rows, n := getInt32s(count+1), 0
	for i, match := range matches {
		rows[n] = int32(i)
		n += int(match)
	}
	return rows[:count]
}

// take copies the values at shift+row, for each of rows, into pooled buffers.
func take(data arrow.ArrayData, shift int, rows []int32) arrow.ArrayData {
	first := data.Offset() + shift
	buffers, nulls := []*memory.Buffer{nil}, 0
	if mayHaveNulls(data) {
		buffers[0] = takeBits(bitVector{bufferOf(data, 0), first}, rows)
		nulls = len(rows) - bitutil.CountSetBits(buffers[0].Bytes(), 0, len(rows))
	}
	var children []arrow.ArrayData
	switch data.DataType().ID() {
	case arrow.BOOL:
		buffers = append(buffers, takeBits(bitVector{bufferOf(data, 1), first}, rows))
	case arrow.STRING, arrow.BINARY:
		offsets, text := takeStrings(data, first, rows)
		buffers = append(buffers, offsets, text)
	case arrow.LIST, arrow.MAP:
		offsets, elements := takeLists(data, first, rows)
		buffers, children = append(buffers, offsets), append(children, elements)
	case arrow.STRUCT:
		for _, member := range data.Children() {
			children = append(children, take(member, first, rows))
		}
	default:
		buffers = append(buffers, takeFixed(data, first, rows))
	}
	taken := array.NewData(data.DataType(), len(rows), buffers, children, nulls, 0)
	for _, buffer := range buffers {
		if buffer != nil {
			buffer.Release()
		}
	}
	for _, child := range children {
		child.Release()
	}
	return taken
}

func takeBits(bits bitVector, rows []int32) *memory.Buffer {
	taken := bufpool.Get((len(rows) + 7) / 8)
	clear(taken)
	for i, row := range rows {
		taken[uint(i)/8] |= bits.at(int(row)) << (uint(i) % 8)
	}
	return bufpool.Buffer(taken)
}

func takeFixed(data arrow.ArrayData, first int, rows []int32) *memory.Buffer {
	width := byteWidth(data.DataType())
	values, taken := bufferOf(data, 1), bufpool.Get(len(rows)*width)
	switch data.DataType().ID() {
	case arrow.INT32, arrow.DATE32, arrow.FLOAT32:
		takeNumbers[int32](taken, values, first, rows)
	case arrow.INT64, arrow.TIME64, arrow.TIMESTAMP, arrow.FLOAT64:
		takeNumbers[int64](taken, values, first, rows)
	case arrow.DECIMAL128:
		takeNumbers[decimal128.Num](taken, values, first, rows)
	default:
		for i, row := range rows {
			copy(taken[i*width:], values[(first+int(row))*width:][:width])
		}
	}
	return bufpool.Buffer(taken)
}

func takeNumbers[T number](taken, values []byte, first int, rows []int32) {
	to, from := arrow.GetData[T](taken), arrow.GetData[T](values)
	for i, row := range rows {
		to[i] = from[first+int(row)]
	}
}

// takeOffsets returns the array's offsets from first on, and those of the taken rows.
func takeOffsets(data arrow.ArrayData, first int, rows []int32) (from, to []int32) {
	to = getInt32s(len(rows) + 1)
	to[0] = 0
	if len(rows) == 0 {
		return nil, to
	}
	from = arrow.GetData[int32](bufferOf(data, 1))[first:]
	var end int32
	for i, row := range rows {
		end += from[row+1] - from[row]
		to[i+1] = end
	}
	return from, to
}

func takeStrings(data arrow.ArrayData, first int, rows []int32) (offsets, text *memory.Buffer) {
	from, to := takeOffsets(data, first, rows)
	values, taken := bufferOf(data, 2), bufpool.Get(int(to[len(rows)]))
	for i, row := range rows {
		copy(taken[to[i]:], values[from[row]:from[row+1]])
	}
	return bufpool.Buffer(arrow.GetBytes(to)), bufpool.Buffer(taken)
}

func takeLists(data arrow.ArrayData, first int, rows []int32) (offsets *memory.Buffer, elements arrow.ArrayData) {
	from, to := takeOffsets(data, first, rows)
	elementRows := getInt32s(int(to[len(rows)]))
	defer putInt32s(elementRows)
	for i, row := range rows {
		for j := range to[i+1] - to[i] {
			elementRows[to[i]+j] = from[row] + j
		}
	}
	return bufpool.Buffer(arrow.GetBytes(to)), take(data.Children()[0], 0, elementRows)
}
