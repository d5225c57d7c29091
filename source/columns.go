package source

import "github.com/tarn-db/tarn/internal/data/schema"

// Columns is a table's columns as a write sees them. Their ids count from 1, in the table's order.
type Columns struct {
	Fields []schema.Field
	// Key and Version are ids. Version is 0 unless the table is versioned.
	Key     []int
	Version int
	// Aggregates says that the table takes a retracted row out of its sums.
	Aggregates bool
	// Evolved says that Fields has columns or types that the table does not have yet.
	Evolved bool
}

// Add appends columns that the table lacks.
func (c *Columns) Add(added ...schema.Field) {
	for _, f := range added {
		f.ID = len(c.Fields) + 1
		c.Fields = append(c.Fields, f)
		c.Evolved = true
	}
}
