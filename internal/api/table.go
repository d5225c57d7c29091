// Package api holds the values that Tarn's calls take and return. The engine, the client and the
// root package, which aliases them, all use these very types. Only package wire converts them.
package api

import "github.com/apache/arrow-go/v18/arrow"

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

// Description is what a table is.
type Description struct {
	Name        string   `json:"name" wire:"-"`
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
	FormerColumns map[string]string `json:"-" wire:"-"`
}

// Column is one column of a table. Type is spelled as ParseSchema reads it.
type Column struct {
	Name     string `json:"name"`
	Type     string `json:"type"`
	Required bool   `json:"required"`
	// Default, as text, is the value of older rows, and of new ones that a partial write leaves it out of.
	Default *string `json:"default,omitempty" wire:"default_value"`
	// Aggregate is the column's function in a table that aggregates.
	Aggregate string `json:"aggregate,omitempty"`
}

// Alteration is one change to a table's columns or options.
type Alteration struct {
	Kind AlterationKind
	// Column is the whole column for AddColumn, its Name and new Type for WidenColumn, and else only its Name.
	Column  Column
	NewName string
	Options map[string]string
}

// AlterationKind says which fields of an Alteration matter.
type AlterationKind int

// The kinds of alteration.
const (
	AddColumn AlterationKind = iota + 1
	DropColumn
	RenameColumn
	WidenColumn
	SetOptions
)
