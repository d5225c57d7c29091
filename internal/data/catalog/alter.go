package catalog

import (
	"maps"
	"slices"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
)

// Alteration changes a definition that Next has just made.
type Alteration func(*Definition) error

// Alter returns the definition that follows d by this change.
func (d *Definition) Alter(change Alteration) (*Definition, error) {
	next := d.Next()
	if err := change(next); err != nil {
		return nil, err
	}
	if err := schema.Check(next.Schema().Fields); err != nil {
		return nil, err
	}
	if _, err := next.ParseOptions(); err != nil {
		return nil, err
	}
	// Someone else's catalog may have refused the upgrade, which only the lake table can tell.
	if d.Catalog == nil {
		if err := next.CheckFormatVersion(d.LakeOptions().FormatVersion); err != nil {
			return nil, err
		}
	}
	return next, nil
}

// CheckFormatVersion refuses a definition that asks for less than the version that the table has reached.
func (d *Definition) CheckFormatVersion(reached int) error {
	if d.LakeOptions().FormatVersion < reached {
		return errs.Invalidf("option %s is %d, and Iceberg cannot lower it. Create another table with the version that you need, and load it from this one", formatVersion, reached)
	}
	return nil
}

// newSchema starts the next schema as a copy of the newest.
func (d *Definition) newSchema() *schema.Schema {
	next := &schema.Schema{ID: len(d.Schemas), Fields: slices.Clone(d.Schema().Fields)}
	d.Schemas = append(d.Schemas, next)
	return next
}

// NewColumn is a column to add.
type NewColumn struct {
	schema.Field
	// DefaultText is the value of the rows that exist, and of new rows that lack the column. Nil means null.
	DefaultText *string
	// Function is empty for the default aggregate function.
	Function string
}

// AddColumns puts columns after the others. Their ids are new, so a column that was dropped does not come back.
func AddColumns(columns ...NewColumn) Alteration {
	return func(d *Definition) error {
		next := d.newSchema()
		for _, column := range columns {
			if existing, err := next.Find(column.Name); err == nil {
				return errs.Invalidf("there is already a column %q", existing.Name)
			}
			f, err := column.withDefault()
			if err != nil {
				return err
			}
			var numbered []schema.Field
			numbered, d.LastFieldID = schema.AssignIDs([]schema.Field{f}, d.LastFieldID)
			next.Fields = append(next.Fields, numbered[0])
			if column.Function != "" {
				if err := d.setFunction(numbered[0], column.Function); err != nil {
					return err
				}
			}
		}
		return nil
	}
}

func (c NewColumn) withDefault() (schema.Field, error) {
	f := c.Field
	switch {
	case c.DefaultText == nil && f.Required:
		return f, errs.Invalidf("column %q has no value in the rows that exist: let it be null, or give it a default", f.Name)
	case c.DefaultText == nil:
		return f, nil
	case f.Type.Nested():
		return f, errs.Invalidf("column %q is a %s, which cannot have a default", f.Name, f.Type.Kind)
	}
	value, err := text.Parse(f.Type, *c.DefaultText)
	if err != nil {
		return f, errs.Invalidf("the default of column %q: %w", f.Name, err)
	}
	f.Default = schema.AppendPlain([]byte{}, f.Type, value)
	return f, nil
}

// onColumn changes the named column in a new schema.
func onColumn(name string, change func(d *Definition, next *schema.Schema, column int) error) Alteration {
	return func(d *Definition) error {
		f, err := d.Schema().Find(name)
		if err != nil {
			return err
		}
		next := d.newSchema()
		return change(d, next, next.Index(f.ID))
	}
}

// DropColumn hides a column. Files keep its values until they are rewritten.
func DropColumn(name string) Alteration {
	return onColumn(name, func(d *Definition, next *schema.Schema, column int) error {
		switch f := next.Fields[column]; {
		case slices.Contains(d.Key, f.ID):
			return errs.Invalidf("column %q is in the primary key, and cannot be dropped", f.Name)
		case d.Merge.Version == f.ID:
			return errs.Invalidf("column %q is the merge engine's version, and cannot be dropped", f.Name)
		case slices.ContainsFunc(d.Partitions, func(p schema.Partition) bool { return p.FieldID == f.ID }):
			return errs.Invalidf("the table is partitioned by column %q, so it cannot be dropped", f.Name)
		default:
			delete(d.Merge.Functions, f.ID)
		}
		next.Fields = slices.Delete(next.Fields, column, column+1)
		return nil
	})
}

// RenameColumn gives a column another name.
func RenameColumn(name, newName string) Alteration {
	return onColumn(name, func(_ *Definition, next *schema.Schema, column int) error {
		if other, err := next.Find(newName); err == nil && other.ID != next.Fields[column].ID {
			return errs.Invalidf("there is already a column %q", other.Name)
		}
		next.Fields[column].Name = newName
		return nil
	})
}

// WidenColumn changes a column to a type that holds all its values.
func WidenColumn(name string, to schema.Type) Alteration {
	return onColumn(name, func(_ *Definition, next *schema.Schema, column int) error {
		f := &next.Fields[column]
		if !conform.Widens(f.Type, to) {
			return errs.Invalidf("column %q cannot go from %s to %s. An int widens to a long, a float to a double, "+
				"and a decimal to more digits at the same scale", f.Name, f.Type, to)
		}
		if f.Default != nil {
			f.Default = schema.AppendPlain(nil, to, f.DefaultValue())
		}
		f.Type = to
		return nil
	})
}

// SetOptions sets some options and leaves the rest.
func SetOptions(options map[string]string) Alteration {
	return func(d *Definition) error {
		if d.Options == nil {
			d.Options = map[string]string{}
		}
		maps.Copy(d.Options, options)
		return nil
	}
}

// ParseAlteration returns the change that a user asks for.
func ParseAlteration(asked api.Alteration) (Alteration, error) {
	switch asked.Kind {
	case api.AddColumn:
		column, err := parseColumn(asked.Column)
		return AddColumns(column), err
	case api.DropColumn:
		return DropColumn(asked.Column.Name), nil
	case api.RenameColumn:
		return RenameColumn(asked.Column.Name, asked.NewName), nil
	case api.WidenColumn:
		wider, err := schema.ParseType(asked.Column.Type)
		return WidenColumn(asked.Column.Name, wider), err
	case api.SetOptions:
		return SetOptions(asked.Options), nil
	}
	return nil, errs.Invalidf("the request has no change")
}
