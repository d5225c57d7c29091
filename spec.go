package tarn

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/catalog"
	"github.com/tarn-db/tarn/internal/conform"
	"github.com/tarn-db/tarn/internal/errs"
	"github.com/tarn-db/tarn/internal/merge"
	"github.com/tarn-db/tarn/internal/schema"
	"github.com/tarn-db/tarn/internal/text"
	"github.com/tarn-db/tarn/internal/warehouse"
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
	// Format is the lake format: "iceberg", the default.
	Format string
	// Options sets table options, such as "parquet.row-group-rows".
	Options map[string]string
}

func (s TableSpec) convert() (catalog.Spec, error) {
	if s.Schema == nil {
		return catalog.Spec{}, errs.Invalidf("a table needs a schema")
	}
	columns, err := conform.Fields(s.Schema)
	return catalog.Spec{
		Columns: columns, Key: s.Key, Buckets: s.Buckets, BucketKey: s.BucketKey, Format: s.Format, Options: s.Options,
		PartitionBy: s.PartitionBy, Merge: s.Merge, Aggregates: s.Aggregates,
	}, err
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

func describe(d *catalog.Definition) Description {
	description := Description{
		Name: d.Name().String(), Key: schema.Names(d.KeyFields()), Buckets: d.Buckets, BucketKey: d.Field(d.BucketKey).Name,
		Format: d.Format, Options: d.AllOptions(), PartitionBy: d.PartitionTerms(), Merge: d.MergeText(),
	}
	for _, f := range d.Schema().Fields {
		column := Column{Name: f.Name, Type: f.Type.String(), Required: f.Required}
		if f.Default != nil {
			column.Default = new(string(text.Append(nil, f.Type, f.DefaultValue())))
		}
		if d.Merge.Kind == merge.Aggregate && !slices.Contains(d.Key, f.ID) {
			column.Aggregate = string(d.Merge.Function(f.ID))
		}
		description.Columns = append(description.Columns, column)
	}
	return description
}

// Table is an open table. It needs no closing of its own.
type Table struct{ table *warehouse.Table }

func wrapTable(table *warehouse.Table, err error) (*Table, error) {
	if err != nil {
		return nil, err
	}
	return &Table{table}, nil
}

// Describe says what the table is.
func (t *Table) Describe() Description { return describe(t.table.Definition()) }

// Schema returns the schema of the table's rows. Batches that have it are written without conversion.
func (t *Table) Schema() *arrow.Schema {
	return schema.ArrowSchema(t.table.Definition().Schema().Fields)
}
