package unionread

import (
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/expr"
)

// Wanted says what a read needs to have leased.
type Wanted struct {
	// Past picks a retained snapshot in place of the readable one.
	Past
	// Buckets are those whose changelog is read too.
	Buckets []int
}

// Point is one moment of a table (R18): a leased snapshot, and how far each wanted bucket had come.
type Point struct {
	Snapshot ids.SnapshotID `wire:"snapshot_id"`
	// SchemaID names the columns that the table had.
	SchemaID int
	Ends     map[int]ids.Offset `wire:"end_offsets"`
}

// Want returns what a query needs. It goes by the table's columns only to leave out buckets, and leaves a bad query to NewPlan.
func Want(table Table, query api.Query) Wanted {
	wanted := Wanted{Past: PastOf(query)}
	if query.LakeOnly || !wanted.IsZero() || query.Limit == api.NoRows {
		return wanted
	}
	p := &Plan{table: table}
	if filter, err := expr.Parse(query.Where, table.Columns); err == nil {
		p.filter = filter
	}
	wanted.Buckets = p.buckets()
	return wanted
}
