package catalog

import (
	"slices"
	"strings"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/merge"
	"github.com/tarn-db/tarn/internal/data/schema"
)

var versionKinds = []schema.Kind{schema.Int, schema.Long, schema.Date, schema.Timestamp, schema.TimestampTZ}

func (d *Definition) defineMerge(spec api.Description) error {
	name, column, hasColumn := strings.Cut(spec.Merge, ":")
	d.Merge.Kind = merge.Kind(strings.ToLower(strings.TrimSpace(name)))
	switch kind := d.Merge.Kind; {
	case spec.Merge == "":
		d.Merge.Kind = merge.Last
	case kind == merge.Versioned && hasColumn:
		if err := d.defineVersion(strings.TrimSpace(column)); err != nil {
			return err
		}
	case hasColumn || kind != merge.Last && kind != merge.First && kind != merge.Aggregate:
		return errs.Invalidf("%q is not a merge engine. Use last, first, versioned:COLUMN or aggregate", spec.Merge)
	}
	for i, column := range spec.Columns {
		if column.Aggregate == "" {
			continue
		}
		if err := d.setFunction(d.Schema().Fields[i], column.Aggregate); err != nil {
			return err
		}
	}
	return nil
}

func (d *Definition) defineVersion(name string) error {
	columns := d.Schema()
	f, err := columns.Find(name)
	switch {
	case err != nil:
		return errs.Invalidf("in the merge engine, %w", err)
	case slices.Contains(d.Key, f.ID):
		return errs.Invalidf("version column %q is in the key, so no row would ever replace another", f.Name)
	case !slices.Contains(versionKinds, f.Type.Kind):
		return errs.Invalidf("version column %q is a %s, and must be an integer, a date or a timestamp", f.Name, f.Type)
	}
	columns.Fields[columns.Index(f.ID)].Required = true
	d.Merge.Version = f.ID
	return nil
}

func (d *Definition) setFunction(f schema.Field, name string) error {
	switch _, taken := d.Merge.Functions[f.ID]; {
	case d.Merge.Kind != merge.Aggregate:
		return errs.Invalidf("column %q has an aggregate function, which needs the merge engine aggregate, not %s", f.Name, d.Merge.Kind)
	case slices.Contains(d.Key, f.ID):
		return errs.Invalidf("column %q is in the key, and cannot be aggregated", f.Name)
	case taken:
		return errs.Invalidf("column %q has two aggregate functions", f.Name)
	}
	function, err := merge.ParseFunction(name, f)
	if err != nil {
		return err
	}
	if d.Merge.Functions == nil {
		d.Merge.Functions = map[int]merge.Function{}
	}
	d.Merge.Functions[f.ID] = function
	return nil
}

// MergeText returns the engine as api.TableSpec.Merge spells it.
func (d *Definition) MergeText() string {
	if d.Merge.Kind == merge.Versioned {
		return string(merge.Versioned) + ":" + d.Field(d.Merge.Version).Name
	}
	return string(d.Merge.Kind)
}
