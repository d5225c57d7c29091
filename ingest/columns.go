package ingest

import (
	"context"
	"slices"
	"strings"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/conform"
	"github.com/tarn-db/tarn/internal/input"
	"github.com/tarn-db/tarn/internal/schema"
)

// columns is a table's columns, numbered for one read of some files.
type columns struct {
	fields []schema.Field
	// all, key and version are ids. version is empty unless the table is versioned.
	all, key, version []int
}

func columnsOf(table *tarn.Table) (c columns, err error) {
	if c.fields, err = conform.Fields(table.Schema()); err != nil {
		return c, err
	}
	description := table.Describe()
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

// addNew appends the input's columns that the table lacks.
func (c *columns) addNew(ctx context.Context, files *input.Input) error {
	inferred, err := files.Infer(ctx)
	known := c.fields
	for _, f := range inferred {
		if _, unknown := conform.Match([]string{f.Name}, known); unknown != nil {
			f.ID = len(c.fields) + 1
			c.fields, c.all = append(c.fields, f), append(c.all, f.ID)
		}
	}
	return err
}

// want says which columns a load reads.
func (c *columns) want(options tarn.LoadOptions) input.Want {
	switch {
	case options.Delete:
		for _, id := range c.version {
			c.fields[id-1].Required = false
		}
		return input.Want{Required: c.key, Only: c.key, Optional: c.version}
	case options.Partial:
		return input.Want{Required: slices.Concat(c.key, c.version), MarkAbsent: true}
	}
	return input.Want{Required: c.all}
}
