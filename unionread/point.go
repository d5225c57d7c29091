package unionread

import (
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/expr"
)

// Wanted says what a read needs to have leased.
type Wanted struct {
	// Past picks a retained snapshot in place of the readable one.
	Past
	// Buckets are those whose changelog is read too.
	Buckets []int
	// At is the id of a pin, whose read point takes the place of the present one. That has every bucket.
	At string
}

// ErrPinAndLake refuses a read that asks for two moments.
var ErrPinAndLake = errs.Invalidf("a read at a pin cannot also be lake-only, or of a past snapshot or time. Leave one of them out")

// Point is one moment of a table (R18): a leased snapshot, and how far each wanted bucket had come.
type Point struct {
	Snapshot ids.SnapshotID `wire:"snapshot_id"`
	// SchemaID names the columns that the table had.
	SchemaID int
	Ends     map[int]ids.Offset `wire:"end_offsets"`
}

// Want returns what a query needs. It goes by the table's columns only to leave out buckets, and leaves a bad query to NewPlan.
func Want(table Table, query api.Query) Wanted {
	wanted := Wanted{Past: PastOf(query), At: query.At}
	if query.LakeOnly || !wanted.IsZero() || query.At != "" || query.Limit == api.NoRows {
		return wanted
	}
	p := &Plan{table: table}
	if filter, err := expr.Parse(query.Where, table.Columns); err == nil {
		p.filter = filter
	}
	wanted.Buckets = p.buckets()
	return wanted
}
