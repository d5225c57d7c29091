// Package catalog says which tables exist and what each is. A definition is
// Tarn's own record, so another engine's change to the lake table cannot alter it.
package catalog

import (
	"cmp"
	"maps"
	"path"
	"slices"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/merge"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// MaxBuckets limits a table's buckets.
const MaxBuckets = 1024

// Definition is one version of a table. It is not changed once stored.
type Definition struct {
	// Version counts the table's definitions from 0.
	Version   int    `json:"version"`
	Namespace string `json:"namespace"`
	Table     string `json:"table"`
	UUID      string `json:"uuid"`
	Format    string `json:"format"`
	// Schemas has every schema that the table has had, the one with id i at place i.
	Schemas     []*schema.Schema   `json:"schemas"`
	LastFieldID int                `json:"last_field_id"`
	Key         []int              `json:"key"`
	BucketKey   int                `json:"bucket_key"`
	Buckets     int                `json:"buckets"`
	Partitions  []schema.Partition `json:"partitions,omitempty"`
	Merge       merge.Config       `json:"merge"`
	Options     map[string]string  `json:"options,omitempty"`
	// Catalog is the one that keeps the lake table, or nil for the table's own folder.
	Catalog *api.Catalog `json:"catalog,omitempty"`
	Hosting Hosting      `json:"hosting,omitzero"`
	// Creating means that Catalog has yet to take the table. Dropped is set too, so that what a crash leaves is removed.
	Creating bool `json:"creating,omitempty"`
	// Epoch counts the coordinators that the table has had in a cluster.
	Epoch uint64 `json:"epoch,omitempty"`
	// Paused stops background rounds and maintenance.
	Paused bool `json:"paused,omitempty"`
	// Proposal is set while a transaction that changes the columns may not have ended. Nothing else is changed meanwhile.
	Proposal *Proposal `json:"proposal,omitempty"`
	// Truncating means that an earlier release has begun a truncate, which must finish before the table is used.
	Truncating bool `json:"truncating,omitempty"`
	// Recovering means that a recovery has begun to replace files, and must finish before the table is used.
	Recovering bool `json:"recovering,omitempty"`
	// Dropped means that only the table's files remain to be removed.
	Dropped bool `json:"dropped,omitempty"`
}

// Proposal is the columns that a table has from the moment that an attempt commits, if it does.
type Proposal struct {
	Attempt     uint64           `json:"attempt"`
	Schemas     []*schema.Schema `json:"schemas"`
	LastFieldID int              `json:"last_field_id"`
	Merge       merge.Config     `json:"merge"`
}

// Proposing returns the next definition, in which an attempt proposes the columns of another.
func (d *Definition) Proposing(attempt uint64, evolved *Definition) *Definition {
	next := d.Next()
	next.Proposal = &Proposal{attempt, evolved.Schemas, evolved.LastFieldID, evolved.Merge}
	return next
}

// Concluded returns the next definition, which has no proposal. If that has committed, it has its columns.
func (d *Definition) Concluded(committed bool) *Definition {
	next := d.Next()
	next.Proposal = nil
	if p := d.Proposal; committed {
		next.Schemas, next.LastFieldID, next.Merge = p.Schemas, p.LastFieldID, p.Merge
	}
	return next
}

// Define checks what a user asks for, and returns the first definition of that table. It ignores spec.Name.
func Define(name Name, uuid string, spec api.Description) (*Definition, error) {
	var fields []schema.Field
	for _, given := range spec.Columns {
		column, err := parseColumn(given)
		if err != nil {
			return nil, err
		} else if column.DefaultText != nil {
			return nil, errs.Invalidf("column %q has a default, which only an added column can have", column.Name)
		}
		fields = append(fields, column.Field)
	}
	if err := schema.Check(fields); err != nil {
		return nil, err
	}
	d := &Definition{
		Namespace: name.Namespace, Table: name.Table, UUID: uuid,
		Format: cmp.Or(spec.Format, "iceberg"), Buckets: cmp.Or(spec.Buckets, 1), Options: maps.Clone(spec.Options),
	}
	columns := &schema.Schema{}
	columns.Fields, d.LastFieldID = schema.AssignIDs(fields, 0)
	d.Schemas = []*schema.Schema{columns}
	if err := d.defineKey(spec); err != nil {
		return nil, err
	}
	if d.Buckets < 1 || d.Buckets > MaxBuckets {
		return nil, errs.Invalidf("a table has 1 to %d buckets, not %d", MaxBuckets, d.Buckets)
	}
	if err := cmp.Or(d.defineMerge(spec), d.definePartitions(spec.PartitionBy)); err != nil {
		return nil, err
	}
	_, err := d.ParseOptions()
	return d, err
}

func (d *Definition) defineKey(spec api.Description) error {
	if len(spec.Key) == 0 {
		return errs.Invalidf("a table needs a primary key")
	}
	columns := d.Schema()
	for _, name := range spec.Key {
		f, err := columns.Find(name)
		switch {
		case err != nil:
			return errs.Invalidf("in the key, %w", err)
		case slices.Contains(d.Key, f.ID):
			return errs.Invalidf("column %q is in the key twice", f.Name)
		case f.Type.Floating():
			return errs.Invalidf("key column %q is a %s, whose values are not exact. Use a decimal, a long or a string", f.Name, f.Type)
		case f.Type.Nested():
			return errs.Invalidf("key column %q is a %s, and a key cannot be nested", f.Name, f.Type.Kind)
		}
		columns.Fields[columns.Index(f.ID)].Required = true
		d.Key = append(d.Key, f.ID)
	}
	bucketKey, err := columns.Find(cmp.Or(spec.BucketKey, spec.Key[0]))
	if err != nil {
		return errs.Invalidf("in the bucket key, %w", err)
	}
	d.BucketKey = bucketKey.ID
	if !slices.Contains(d.Key, d.BucketKey) {
		return errs.Invalidf("bucket key %q must be a column of the primary key", bucketKey.Name)
	}
	return nil
}

// Name returns the table's name.
func (d *Definition) Name() Name { return Name{d.Namespace, d.Table} }

// Schema returns the newest schema.
func (d *Definition) Schema() *schema.Schema { return d.Schemas[len(d.Schemas)-1] }

// Field returns the column with this id, which the newest schema must have.
func (d *Definition) Field(id int) schema.Field { return d.Schema().Fields[d.Schema().Index(id)] }

// KeyFields returns the key's columns, in key order.
func (d *Definition) KeyFields() []schema.Field {
	fields := make([]schema.Field, len(d.Key))
	for i, id := range d.Key {
		fields[i] = d.Field(id)
	}
	return fields
}

// CheckBucket refuses a bucket that the table does not have.
func (d *Definition) CheckBucket(bucket int) error {
	if bucket < 0 || bucket >= d.Buckets {
		return errs.Invalidf("table %s has no bucket %d: its buckets are 0 to %d", d.Name(), bucket, d.Buckets-1)
	}
	return nil
}

// Layout returns what the lake format needs to know.
func (d *Definition) Layout() Layout {
	return Layout{
		Namespace: d.Namespace, Name: d.Table, UUID: d.UUID, OwnDir: path.Join(Dir(d.Name()), "lake"),
		Key: d.Key, BucketKey: d.BucketKey, Buckets: d.Buckets, Partitions: d.Partitions, Options: d.LakeOptions(), Hosting: d.Hosting,
	}
}

// Next returns a copy that is to be stored as the following version.
func (d *Definition) Next() *Definition {
	next := *d
	next.Version++
	next.Schemas, next.Options = slices.Clone(d.Schemas), maps.Clone(d.Options)
	next.Merge.Functions = maps.Clone(d.Merge.Functions)
	return &next
}
