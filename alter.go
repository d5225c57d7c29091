package tarn

import (
	"context"

	"github.com/tarn-db/tarn/internal/api"
)

// The methods here change a table while writes and reads go on. A change is
// durable when its call returns, and reaches the lake table with the next round.
// Only an added default makes that round rewrite data.

// AddColumn adds a column after the others. The rows that exist have its Default, or null.
func (t *Table) AddColumn(ctx context.Context, column Column) error {
	return t.alter(ctx, api.Alteration{Kind: api.AddColumn, Column: column})
}

func (t *Table) alter(ctx context.Context, change api.Alteration) error {
	current, err := t.current(ctx)
	if err != nil {
		return err
	}
	return current.Alter(ctx, change)
}

// DropColumn removes a column that is not in the key, the version or a partition.
func (t *Table) DropColumn(ctx context.Context, name string) error {
	return t.alter(ctx, api.Alteration{Kind: api.DropColumn, Column: Column{Name: name}})
}

// RenameColumn gives any column another name.
func (t *Table) RenameColumn(ctx context.Context, name, newName string) error {
	return t.alter(ctx, api.Alteration{Kind: api.RenameColumn, Column: Column{Name: name}, NewName: newName})
}

// WidenColumn changes an int to a long, a float to a double, or a decimal to one with more digits.
func (t *Table) WidenColumn(ctx context.Context, name, newType string) error {
	return t.alter(ctx, api.Alteration{Kind: api.WidenColumn, Column: Column{Name: name, Type: newType}})
}

// SetOptions sets these table options, and leaves the others.
func (t *Table) SetOptions(ctx context.Context, options map[string]string) error {
	return t.alter(ctx, api.Alteration{Kind: api.SetOptions, Options: options})
}
