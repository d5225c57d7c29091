package catalog

import (
	"slices"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/merge"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
)

// FromSpec returns a spec with its columns named and typed as text, which is how Define and the wire take it.
func FromSpec(s api.TableSpec) (api.Description, error) {
	d := api.Description{Key: s.Key, Buckets: s.Buckets, BucketKey: s.BucketKey, PartitionBy: s.PartitionBy, Merge: s.Merge, Format: s.Format, Options: s.Options}
	if s.Schema == nil {
		return d, errs.Invalidf("a table needs a schema")
	} else if s.Buckets != int(int32(s.Buckets)) {
		return d, errs.Invalidf("a table cannot have %d buckets", s.Buckets)
	}
	fields, err := conform.Fields(s.Schema)
	if err != nil {
		return d, err
	}
	columns := schema.Schema{}
	columns.Fields, _ = schema.AssignIDs(fields, 0)
	for _, f := range fields {
		d.Columns = append(d.Columns, api.Column{Name: f.Name, Type: f.Type.String(), Required: f.Required})
	}
	for name, function := range s.Aggregates {
		f, err := columns.Find(name)
		if err != nil {
			return d, errs.Invalidf("in the aggregate functions, %w", err)
		}
		column := &d.Columns[columns.Index(f.ID)]
		if column.Aggregate != "" || function == "" {
			return d, errs.Invalidf("column %q needs one aggregate function", f.Name)
		}
		column.Aggregate = function
	}
	return d, nil
}

func parseColumn(c api.Column) (NewColumn, error) {
	typ, err := schema.ParseType(c.Type)
	if err != nil {
		return NewColumn{}, errs.Invalidf("column %q: %w", c.Name, err)
	}
	return NewColumn{Field: schema.Field{Name: c.Name, Type: typ, Required: c.Required}, DefaultText: c.Default, Function: c.Aggregate}, nil
}

// Describe returns the table as users see it, without FormerColumns.
func (d *Definition) Describe() api.Description {
	described := api.Description{
		Name: d.Name().String(), Key: schema.Names(d.KeyFields()), Buckets: d.Buckets, BucketKey: d.Field(d.BucketKey).Name,
		PartitionBy: d.PartitionTerms(), Merge: d.MergeText(), Format: d.Format, Options: d.AllOptions(),
	}
	for _, f := range d.Schema().Fields {
		column := api.Column{Name: f.Name, Type: f.Type.String(), Required: f.Required}
		if f.Default != nil {
			column.Default = new(string(text.Append(nil, f.Type, f.DefaultValue())))
		}
		if d.Merge.Kind == merge.Aggregate && !slices.Contains(d.Key, f.ID) {
			column.Aggregate = string(d.Merge.Function(f.ID))
		}
		described.Columns = append(described.Columns, column)
	}
	return described
}

// FormerColumns maps each name that a column has given up to its name now, or to "" if it was dropped.
func (d *Definition) FormerColumns() map[string]string {
	current, former := map[int]string{}, map[string]string{}
	for _, f := range d.Schema().Fields {
		current[f.ID] = f.Name
	}
	for _, s := range d.Schemas {
		for _, f := range s.Fields {
			if current[f.ID] != f.Name {
				former[f.Name] = current[f.ID]
			}
		}
	}
	if len(former) == 0 {
		return nil
	}
	return former
}
