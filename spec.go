package tarn

import (
	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

// TableSpec says what table to create. Schema and Key are required.
type TableSpec struct {
	// Schema gives the columns. Each gets the Iceberg type that holds its Arrow type without loss.
	Schema *arrow.Schema
	// Key names the columns of the primary key, which then cannot be null.
	Key []string
	// Buckets is how many tablets share the keys. The default is one.
	Buckets int
	// BucketKey is the key column that picks a row's bucket. The default is the first.
	BucketKey string
	// PartitionBy lays out the lake's files, by terms such as "region", "day(ts)"
	// and "truncate(2, name)". A key is still unique across partitions.
	PartitionBy []string
	// Merge says what a write does to a key that has a row: "last", the default,
	// replaces it; "first" keeps it; "versioned:COLUMN" replaces it unless the
	// write's version is lower; "aggregate" combines the two, column by column.
	Merge string
	// Aggregates gives columns their aggregate functions, such as "sum". The default is "last_non_null".
	Aggregates map[string]string
	// Format is the lake format: "iceberg", the default, or "paimon".
	Format string
	// Options sets table options, such as "parquet.row-group-rows".
	Options map[string]string
}

func (s TableSpec) convert() (*tarnv1.TableSpec, error) {
	if s.Schema == nil {
		return nil, errs.Invalidf("a table needs a schema")
	} else if s.Buckets != int(int32(s.Buckets)) {
		return nil, errs.Invalidf("a table cannot have %d buckets", s.Buckets)
	}
	fields, err := conform.Fields(s.Schema)
	if err != nil {
		return nil, err
	}
	spec := &tarnv1.TableSpec{
		Key: s.Key, Buckets: int32(s.Buckets), BucketKey: s.BucketKey, PartitionBy: s.PartitionBy, Merge: s.Merge, Format: s.Format, Options: s.Options,
	}
	columns := schema.Schema{}
	columns.Fields, _ = schema.AssignIDs(fields, 0)
	for _, f := range fields {
		spec.Columns = append(spec.Columns, &tarnv1.Column{Name: f.Name, Type: f.Type.String(), Required: f.Required})
	}
	for name, function := range s.Aggregates {
		f, err := columns.Find(name)
		if err != nil {
			return nil, errs.Invalidf("in the aggregate functions, %w", err)
		}
		column := spec.Columns[columns.Index(f.ID)]
		if column.Aggregate != "" || function == "" {
			return nil, errs.Invalidf("column %q needs one aggregate function", f.Name)
		}
		column.Aggregate = function
	}
	return spec, nil
}

// ParseSchema reads columns with Iceberg's type names, as in
// "id long, price decimal(15,2) not null, tags list<string>".
func ParseSchema(text string) (*arrow.Schema, error) {
	fields, err := schema.ParseColumns(text)
	if err != nil {
		return nil, err
	}
	return schema.ArrowSchema(fields), nil
}

// Description is what a table is.
type Description struct {
	Name        string   `json:"name"`
	Columns     []Column `json:"columns"`
	Key         []string `json:"key"`
	Buckets     int      `json:"buckets"`
	BucketKey   string   `json:"bucket_key"`
	PartitionBy []string `json:"partition_by"`
	Merge       string   `json:"merge"`
	Format      string   `json:"format"`
	// Options has every option, as set or by default.
	Options map[string]string `json:"options"`
	// FormerColumns maps each name that a column has given up to its name now, or to "" if it was dropped.
	FormerColumns map[string]string `json:"-"`
}

// Column is one column of a table. Type is spelled as [ParseSchema] reads it.
type Column struct {
	Name     string `json:"name"`
	Type     string `json:"type"`
	Required bool   `json:"required"`
	// Default, as text, is the value of older rows, and of new ones that a partial write leaves it out of.
	Default *string `json:"default,omitempty"`
	// Aggregate is the column's function in a table that aggregates.
	Aggregate string `json:"aggregate,omitempty"`
}

func describe(name string, spec *tarnv1.TableSpec) Description {
	description := Description{
		Name: name, Key: spec.GetKey(), Buckets: int(spec.GetBuckets()), BucketKey: spec.GetBucketKey(),
		PartitionBy: append([]string{}, spec.GetPartitionBy()...), Merge: spec.GetMerge(), Format: spec.GetFormat(), Options: spec.GetOptions(),
	}
	for _, c := range spec.GetColumns() {
		description.Columns = append(description.Columns, Column{
			Name: c.GetName(), Type: c.GetType(), Required: c.GetRequired(), Default: c.DefaultValue, Aggregate: c.GetAggregate(),
		})
	}
	return description
}
