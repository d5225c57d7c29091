package iceberg

import (
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	ice "github.com/apache/iceberg-go"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake"
)

// metadataColumns are Iceberg's own. Spark refuses to select a table's column of such a name.
var metadataColumns = []string{
	"_file", "_pos", "_deleted", "_spec_id", "_partition", "_row_id", "_last_updated_sequence_number",
}

func (*format) Check(layout catalog.Layout, columns *schema.Schema) error {
	if err := lake.CheckLayout(layout, columns); err != nil {
		return err
	}
	if err := checkFields(columns.Fields, map[int]bool{}); err != nil {
		return err
	}
	for _, f := range columns.Fields {
		if slices.Contains(metadataColumns, f.Name) {
			return errs.Invalidf("column %q has a name that Iceberg reserves, and Spark could not read it. Give it another", f.Name)
		}
		if suffix := nameSuffix(layout); strings.HasSuffix(strings.ToLower(f.Name), suffix) {
			return errs.Invalidf("column %q ends in %s, which marks this table's partition fields", f.Name, suffix)
		}
	}
	if f := columns.Fields[columns.Index(layout.BucketKey)]; layout.Buckets > 1 && f.Type.Kind == schema.Boolean {
		return errs.Invalidf("Iceberg cannot hash the boolean column %q into buckets. Choose another bucket key", f.Name)
	}
	if err := checkPartitions(layout.Partitions, columns); err != nil {
		return err
	}
	if _, err := ice.IndexByName(toIcebergSchema(layout, columns)); err != nil {
		return errs.Invalidf("Iceberg joins nested names with dots, and could not tell two columns apart: %w", err)
	}
	return nil
}

// CheckChange allows every change that Tarn can make.
func (*format) CheckChange(catalog.Layout, *schema.Schema, *schema.Schema) error { return nil }

func checkFields(fields []schema.Field, seen map[int]bool) error {
	for _, f := range fields {
		if f.ID < 1 || ice.IsReservedFieldID(f.ID) || seen[f.ID] {
			return errs.Invalidf("column %q needs a field id of its own, not %d", f.Name, f.ID)
		}
		seen[f.ID] = true
		if f.Default != nil && !isStorableDefault(f) {
			return errs.Invalidf("column %q: Iceberg's metadata cannot hold this default for a %s", f.Name, f.Type)
		}
		if err := checkFields(f.Type.Fields, seen); err != nil {
			return err
		}
	}
	return nil
}

// isStorableDefault reports whether a default has a JSON form that readers agree on.
func isStorableDefault(f schema.Field) bool {
	if f.Type.Nested() || !isPlainOf(f.Type, f.Default) {
		return false
	}
	switch v := f.DefaultValue().(type) {
	case float64:
		return !math.IsNaN(v) && !math.IsInf(v, 0)
	case string:
		return f.Type.Kind != schema.String || utf8.ValidString(v)
	case int64:
		if _, isTime := timeLayouts[f.Type.Kind]; isTime {
			year := toTime(f.Type.Kind, v).Year()
			return 1 <= year && year <= 9999
		}
	}
	return true
}

func checkPartitions(partitions []schema.Partition, columns *schema.Schema) error {
	for i, p := range partitions {
		f, transform := columns.Fields[columns.Index(p.FieldID)], toIcebergTransform(p)
		switch {
		case transform == nil:
			return errs.Invalidf("column %q: %q is not a partition transform", f.Name, p.Transform)
		case !transform.CanTransform(toIcebergType(f.Type)):
			return errs.Invalidf("column %q is a %s, and cannot be partitioned by %s", f.Name, f.Type, p.Transform)
		case f.Type.Kind == schema.UUID:
			return errs.Invalidf("column %q is a uuid, and PyIceberg and Spark would miss rows when they filter on a uuid partition. "+
				"Make it a string, or partition by another column", f.Name)
		case p.Transform == schema.Truncate && (p.Width < 1 || p.Width > math.MaxInt32 || outgrowsDecimal(p, f.Type)):
			return errs.Invalidf("column %q is a %s, and cannot be truncated to a width of %d", f.Name, f.Type, p.Width)
		}
		_, byTime := transform.(ice.TimeTransform)
		for _, earlier := range partitions[:i] {
			other := toIcebergTransform(earlier)
			_, otherByTime := other.(ice.TimeTransform)
			if earlier.FieldID == p.FieldID && (other.Equals(transform) || byTime && otherByTime) {
				return errs.Invalidf("column %q is partitioned by both %s and %s. Keep one", f.Name, other, transform)
			}
			if g := columns.Fields[columns.Index(earlier.FieldID)]; shareAvroName(f.Type, g.Type) {
				return errs.Invalidf("columns %q and %q: a table can have only one partition of type %s", g.Name, f.Name, f.Type.Kind)
			}
		}
	}
	return nil
}

// shareAvroName reports whether manifests would give two partition types one
// name. iceberg-go cannot write, or cannot read back, the second.
func shareAvroName(a, b schema.Type) bool {
	return a.Kind == b.Kind && a.Length == b.Length && (a.Kind == schema.Decimal || a.Kind == schema.Fixed)
}

// outgrowsDecimal reports whether rounding the lowest decimal down takes more bytes than a manifest has for it.
func outgrowsDecimal(p schema.Partition, t schema.Type) bool {
	if t.Kind != schema.Decimal {
		return false
	}
	highest := decimal128.GetMaxValue(int32(t.Precision))
	return len(encodeBound(t, p.Apply(t, highest.Negate()))) > len(encodeBound(t, highest))
}
