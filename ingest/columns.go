package ingest

import (
	"context"
	"slices"
	"strings"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/ingest/input"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/source"
	"github.com/tarn-db/tarn/source/debezium"
)

// columns is a table's columns, numbered from 1.
type columns struct {
	source.Columns
	mapping *debezium.Mapping
}

func columnsOf(table *tarn.Table) (c columns, err error) {
	if c.Fields, err = conform.Fields(table.Schema()); err != nil {
		return c, err
	}
	description := table.Describe()
	c.Aggregates = description.Merge == "aggregate"
	for i := range c.Fields {
		f := &c.Fields[i]
		f.ID = i + 1
		if slices.Contains(description.Key, f.Name) {
			c.Key = append(c.Key, f.ID)
		}
		if version, versioned := strings.CutPrefix(description.Merge, "versioned:"); versioned && version == f.Name {
			c.Version = f.ID
		}
	}
	return c, nil
}

// columnsFor returns the columns that the table has once the files are loaded.
func (f *Files) columnsFor(ctx context.Context, table *tarn.Table, options tarn.LoadOptions) (columns, error) {
	c, err := columnsOf(table)
	switch {
	case err != nil || options.Delete:
	case f.options.Changes != nil && f.options.Changes.Debezium:
		err = f.followSource(ctx, table, &c, options)
	case options.Evolve:
		var added []schema.Field
		added, err = f.input.NewColumns(ctx, c.Fields)
		c.Add(added...)
	}
	return c, err
}

// read says which columns a load reads, and how.
func (c *columns) read(changes *ChangeFormat, options tarn.LoadOptions) input.Read {
	read := input.Read{Columns: c.Columns}
	switch want := &read.Want; {
	case changes != nil:
		read.Changes = &input.Changes{Positioned: options.Source != "", Partial: options.Partial, Mapping: c.mapping}
	case options.Delete:
		want.Required, want.Only = c.Key, c.Key
		if c.Version != 0 {
			c.Fields[c.Version-1].Required = false
			want.Optional = []int{c.Version}
		}
	case options.Partial:
		want.Required, want.MarkAbsent = append(slices.Clone(c.Key), c.Version), true
	default:
		for _, f := range c.Fields {
			want.Required = append(want.Required, f.ID)
		}
	}
	return read
}
