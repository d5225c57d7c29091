package snapshot

import (
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// partitioner works out which partition of the lake a row belongs to.
type partitioner struct {
	layout  *row.Layout
	levels  []schema.Partition
	columns []int
	plain   []byte
}

func newPartitioner(layout *row.Layout, levels []schema.Partition) *partitioner {
	p := &partitioner{layout: layout, levels: levels, plain: []byte{}}
	for _, level := range levels {
		p.columns = append(p.columns, layout.Schema.Index(level.FieldID))
	}
	return p
}

func (p *partitioner) source(level int) schema.Type {
	return p.layout.Schema.Fields[p.columns[level]].Type
}

func (p *partitioner) value(r []byte, level int) schema.Value {
	return p.levels[level].Apply(p.source(level), p.layout.Value(r, p.columns[level]))
}

func (p *partitioner) values(r []byte) []schema.Value {
	var values []schema.Value
	for level := range p.levels {
		values = append(values, p.value(r, level))
	}
	return values
}

// appendKey appends bytes that are equal for rows of one partition, and start no other's.
func (p *partitioner) appendKey(dst, r []byte) []byte {
	for level, partition := range p.levels {
		v := p.value(r, level)
		if v == nil {
			dst = append(dst, 0)
			continue
		}
		t := partition.ResultType(p.source(level))
		p.plain = schema.AppendPlain(p.plain[:0], t, v)
		dst = row.AppendOrdered(append(dst, 1), t.Kind, p.plain)
	}
	return dst
}
