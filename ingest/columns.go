package ingest

import (
	"context"
	"slices"
	"strings"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/ingest/input"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// columns is a table's columns, numbered from 1.
type columns struct {
	fields []schema.Field
	// all, key and version are ids. version is empty unless the table is versioned.
	all, key, version []int
	aggregates        bool
	// evolved says that fields has columns or types that the table does not.
	evolved bool
	mapping input.Mapping
}

func columnsOf(table *tarn.Table) (c columns, err error) {
	if c.fields, err = conform.Fields(table.Schema()); err != nil {
		return c, err
	}
	description := table.Describe()
	c.aggregates = description.Merge == "aggregate"
	for i := range c.fields {
		f := &c.fields[i]
		f.ID = i + 1
		c.all = append(c.all, f.ID)
		if slices.Contains(description.Key, f.Name) {
			c.key = append(c.key, f.ID)
		}
		if version, versioned := strings.CutPrefix(description.Merge, "versioned:"); versioned && version == f.Name {
			c.version = []int{f.ID}
		}
	}
	return c, nil
}

// columnsFor returns the columns that the table has once the files are loaded.
func (f *Files) columnsFor(ctx context.Context, table *tarn.Table, options tarn.LoadOptions) (columns, error) {
	c, err := columnsOf(table)
	switch {
	case err != nil || options.Delete:
	case f.changes != nil && f.changes.Debezium:
		err = f.followSource(ctx, table, &c, options)
	case options.Evolve:
		var added []schema.Field
		added, err = f.input.NewColumns(ctx, c.fields, func(name string) bool {
			return f.describesChange(name) || f.changes != nil && strings.EqualFold(name, f.changes.PositionColumn)
		})
		c.add(added)
	}
	return c, err
}

// add appends columns that the table lacks.
func (c *columns) add(added []schema.Field) {
	for _, f := range added {
		f.ID = len(c.fields) + 1
		c.fields, c.all, c.evolved = append(c.fields, f), append(c.all, f.ID), true
	}
}

// read says which columns a load reads, and how.
func (c *columns) read(changes *ChangeFormat, options tarn.LoadOptions) input.Read {
	read := input.Read{Table: c.fields, Want: input.Want{Required: c.all, Key: c.key}}
	switch want := &read.Want; {
	case changes != nil:
		read.Changes = &input.Changes{
			OpColumn: changes.OpColumn, PositionColumn: changes.PositionColumn,
			Placed: options.Source != "", Partial: options.Partial, Retracts: c.aggregates, Key: c.key, Mapping: c.mapping,
		}
		for _, id := range c.version {
			read.Changes.Version = id
		}
	case options.Delete:
		for _, id := range c.version {
			c.fields[id-1].Required = false
		}
		want.Required, want.Only, want.Optional = c.key, c.key, c.version
	case options.Partial:
		want.Required, want.MarkAbsent = slices.Concat(c.key, c.version), true
	}
	return read
}
