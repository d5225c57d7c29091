package main

import (
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/base/bufpool"
)

// stretch is consecutive rows of one of two batches.
type stretch struct{ source, from, to int }

// interleave makes a batch of the sources' leading columns. It copies nothing if there is one stretch.
func interleave(result *arrow.Schema, sources [2]arrow.RecordBatch, stretches []stretch) (arrow.RecordBatch, error) {
	rows := 0
	for _, s := range stretches {
		rows += s.to - s.from
	}
	columns := make([]arrow.Array, result.NumFields())
	for i := range columns {
		var err error
		if s := stretches[0]; len(stretches) == 1 {
			columns[i] = array.NewSlice(sources[s.source].Column(i), int64(s.from), int64(s.to))
		} else if columns[i], err = interleaveColumn([2]arrow.Array{sources[0].Column(i), sources[1].Column(i)}, stretches, rows); err != nil {
			return nil, err
		}
		defer columns[i].Release()
	}
	return array.NewRecordBatch(result, columns, int64(rows)), nil
}

func interleaveColumn(sources [2]arrow.Array, stretches []stretch, rows int) (arrow.Array, error) {
	buffers, nulls := []*memory.Buffer{nil}, 0
	if sources[0].NullN()+sources[1].NullN() > 0 {
		buffers[0], nulls = interleaveValidity(sources, stretches, rows), array.UnknownNullCount
	}
	if sources[0].DataType().ID() == arrow.STRING {
		buffers = append(buffers, interleaveStrings(sources, stretches, rows)...)
	} else {
		values, err := interleaveFixed(sources, stretches, rows)
		if err != nil {
			return nil, err
		}
		buffers = append(buffers, values)
	}
	data := array.NewData(sources[0].DataType(), rows, buffers, nil, nulls, 0)
	defer data.Release()
	memory.ReleaseBuffers(buffers)
	return array.MakeFromData(data), nil
}

func interleaveValidity(sources [2]arrow.Array, stretches []stretch, rows int) *memory.Buffer {
	valid, at := bufpool.Get((rows+7)/8), 0
	for _, s := range stretches {
		for row := s.from; row < s.to; row, at = row+1, at+1 {
			bitutil.SetBitTo(valid, at, sources[s.source].IsValid(row))
		}
	}
	return bufpool.Buffer(valid)
}

func interleaveFixed(sources [2]arrow.Array, stretches []stretch, rows int) (_ *memory.Buffer, err error) {
	var values [2][]byte
	var width int
	for i, source := range sources {
		if values[i], width, err = fixedValues(source); err != nil {
			return nil, err
		}
	}
	out, at := bufpool.Get(rows*width), 0
	for _, s := range stretches {
		at += copy(out[at:], values[s.source][s.from*width:s.to*width])
	}
	return bufpool.Buffer(out), nil
}

func interleaveStrings(sources [2]arrow.Array, stretches []stretch, rows int) []*memory.Buffer {
	var offsets [2][]int32
	var texts [2][]byte
	for i, source := range sources {
		offsets[i], texts[i] = source.(*array.String).ValueOffsets(), source.Data().Buffers()[2].Bytes()
	}
	ends, text := arrow.GetData[int32](bufpool.Get(4*(rows+1))), bufpool.Get(len(texts[0])+len(texts[1]))
	ends[0] = 0
	rest, size := ends[1:], int32(0)
	for _, s := range stretches {
		from := offsets[s.source][s.from : s.to+1]
		shift := size - from[0]
		size += int32(copy(text[size:], texts[s.source][from[0]:from[len(from)-1]]))
		for i, end := range from[1:] {
			rest[i] = end + shift
		}
		rest = rest[len(from)-1:]
	}
	return []*memory.Buffer{bufpool.Buffer(arrow.GetBytes(ends)), bufpool.Buffer(text[:size])}
}
