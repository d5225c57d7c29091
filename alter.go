package tarn

import (
	"context"

	"github.com/tarn-db/tarn/internal/catalog"
	"github.com/tarn-db/tarn/internal/errs"
	"github.com/tarn-db/tarn/internal/schema"
)

// The methods here change a table while writes and reads go on. A change is
// durable when its call returns, rewrites no data, and reaches the lake table
// with the next round.

// AddColumn adds a column after the others. The rows that exist have its Default, or null.
func (t *Table) AddColumn(ctx context.Context, column Column) error {
	typ, err := schema.ParseType(column.Type)
	if err != nil {
		return errs.Invalidf("column %q: %w", column.Name, err)
	}
	return t.table.Alter(ctx, catalog.AddColumns(catalog.NewColumn{
		Field: schema.Field{Name: column.Name, Type: typ, Required: column.Required}, DefaultText: column.Default, Function: column.Aggregate,
	}))
}

// DropColumn removes a column that is not in the key, the version or a partition.
func (t *Table) DropColumn(ctx context.Context, name string) error {
	return t.table.Alter(ctx, catalog.DropColumn(name))
}

// RenameColumn gives any column another name.
func (t *Table) RenameColumn(ctx context.Context, name, newName string) error {
	return t.table.Alter(ctx, catalog.RenameColumn(name, newName))
}

// WidenColumn changes an int to a long, a float to a double, or a decimal to one with more digits.
func (t *Table) WidenColumn(ctx context.Context, name, newType string) error {
	typ, err := schema.ParseType(newType)
	if err != nil {
		return err
	}
	return t.table.Alter(ctx, catalog.WidenColumn(name, typ))
}

// SetOptions sets these table options, and leaves the others.
func (t *Table) SetOptions(ctx context.Context, options map[string]string) error {
	return t.table.Alter(ctx, catalog.SetOptions(options))
}

// Truncate deletes every row, whatever the merge engine and delete.behavior say,
// and returns how many there were. Other calls wait for it. It is atomic, across buckets and crashes too.
func (t *Table) Truncate(ctx context.Context) (int64, error) { return t.table.Truncate(ctx) }
