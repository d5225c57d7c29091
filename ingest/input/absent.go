package input

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// A gap is the rows [from, to) of a batch, which lack the table's column at.
type gap struct{ at, from, to int }

// mayLack reports whether a row can do without a column that cannot be null.
func (p *plan) mayLack(at int) bool { return p.want.MarkAbsent && !p.requires(p.table[at]) }

func (p *plan) inPath(f *file, at int) bool {
	return slices.ContainsFunc(f.partitions, func(part partition) bool { return p.place(part.name) == at })
}

// absentColumn returns the values of schema.AbsentField for a batch of count rows.
func (p *plan) absentColumn(gaps []gap, count int) arrow.Array {
	columns, width := make([]int, len(p.table)), 0
	for at, present := range p.present {
		if columns[at] = width; present {
			width++
		}
	}
	stride := (width + 7) / 8
	bits := make([]byte, count*stride)
	for _, g := range gaps {
		for row := g.from; row < g.to; row++ {
			bitutil.SetBit(bits[row*stride:], columns[g.at])
		}
	}
	builder := array.NewBinaryBuilder(memory.DefaultAllocator, arrow.BinaryTypes.Binary)
	defer builder.Release()
	for row := range count {
		builder.Append(bits[row*stride:][:stride])
	}
	return builder.NewArray()
}
