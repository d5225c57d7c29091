package row

import (
	"encoding/binary"

	"github.com/tarn-db/tarn/internal/data/schema"
)

// Codec knows every schema that a table's rows were written under. It embeds
// the layout of the newest, and is not changed once made.
type Codec struct {
	*Layout
	layouts []*Layout
}

// NewCodec takes a table's schemas, the one with id i at place i, and its key's field ids.
func NewCodec(schemas []*schema.Schema, key []int) *Codec {
	c := &Codec{}
	for _, s := range schemas {
		c.Layout = newLayout(s, key)
		c.layouts = append(c.layouts, c.Layout)
	}
	return c
}

// Earlier returns the schemas before the newest, in order.
func (c *Codec) Earlier() (schemas []*schema.Schema) {
	for _, layout := range c.layouts[:len(c.layouts)-1] {
		schemas = append(schemas, layout.Schema)
	}
	return schemas
}

// Upgrade returns row under the newest schema: the same bytes, if it is already.
// Columns are matched by field id.
func (c *Codec) Upgrade(row []byte) []byte { return c.upgrade(row, false) }

func (c *Codec) upgrade(row []byte, partial bool) []byte {
	if len(c.layouts) == 1 {
		return row
	}
	id, _ := binary.Uvarint(row)
	old := c.layouts[id]
	if old == c.Layout {
		return row
	}
	oldFields := old.Split(nil, row)
	fields := make([][]byte, len(c.slots))
	// Columns keep their order from schema to schema, and new ones have higher ids.
	next := 0
	for column, f := range c.Schema.Fields {
		for next < len(oldFields) && old.Schema.Fields[next].ID < f.ID {
			next++
		}
		plain := f.Default
		if next < len(oldFields) && old.Schema.Fields[next].ID == f.ID {
			plain = oldFields[next]
		} else if partial {
			plain = Absent
		}
		if width := c.slots[column].width; plain != nil && !IsAbsent(plain) && width > len(plain) {
			plain = schema.AppendPlain(nil, f.Type, schema.FromPlain(f.Type, plain))
		}
		fields[column] = plain
	}
	return c.Join(fields)
}

// UpgradeAll replaces each row by its Upgrade.
func (c *Codec) UpgradeAll(rows [][]byte) {
	if len(c.layouts) > 1 {
		for i, row := range rows {
			rows[i] = c.Upgrade(row)
		}
	}
}

// UpgradePartial is UpgradeAll for rows that leave newer columns as they are.
func (c *Codec) UpgradePartial(rows [][]byte) {
	for i, row := range rows {
		rows[i] = c.upgrade(row, true)
	}
}

// KnowsAll reports whether no row is of a newer schema than the codec.
func (c *Codec) KnowsAll(rows [][]byte) bool {
	for _, row := range rows {
		if id, _ := binary.Uvarint(row); id >= uint64(len(c.layouts)) {
			return false
		}
	}
	return true
}
