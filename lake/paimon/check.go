package paimon

import (
	"slices"
	"strings"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake"
)

var reservedNames = []string{sequenceField.Name, kindField.Name, "_LEVEL", "_ROW_ID", "ROWKIND"}

// lacking has the types that Paimon lacks, and what to use instead.
var lacking = map[schema.Kind]string{
	schema.UUID:  "Paimon has no uuid. Make it a string",
	schema.Fixed: "Paimon stores no bytes of a fixed length. Make it a binary",
	schema.Time:  "Paimon stores times in milliseconds, and Tarn's have microseconds. Make it a long or a string",
}

func (*format) Check(layout catalog.Layout, columns *schema.Schema) error {
	if err := lake.CheckLayout(layout, columns); err != nil {
		return err
	}
	if layout.Namespace == "sys" {
		return errs.Invalidf("Paimon keeps the namespace sys for its system tables")
	}
	for _, f := range columns.Fields {
		if name := strings.ToUpper(f.Name); slices.Contains(reservedNames, name) || strings.HasPrefix(name, keyPrefix) {
			return errs.Invalidf("column %q has a name that Paimon reserves. Give it another", f.Name)
		}
		if reason := lacks(f.Type); reason != "" {
			return errs.Invalidf("column %q is a %s, and %s", f.Name, f.Type, reason)
		}
	}
	if err := checkBucketKey(layout, columns); err != nil {
		return err
	}
	return checkPartitions(layout, columns)
}

func lacks(t schema.Type) string {
	for _, part := range t.Fields {
		if reason := lacks(part.Type); reason != "" {
			return reason
		}
	}
	return lacking[t.Kind]
}

func checkBucketKey(layout catalog.Layout, columns *schema.Schema) error {
	if layout.Buckets == 1 {
		return nil
	}
	name := fieldOf(columns, layout.BucketKey).Name
	if isPartition(layout, layout.BucketKey) {
		return errs.Invalidf("Paimon cannot hash the partition column %q into buckets. Choose another bucket key", name)
	} else if strings.Contains(name, ",") || name != strings.TrimSpace(name) {
		return errs.Invalidf("Paimon would misread the name of the bucket key %q, for its comma or its spaces", name)
	}
	return nil
}

func checkPartitions(layout catalog.Layout, columns *schema.Schema) error {
	for i, p := range layout.Partitions {
		switch f := fieldOf(columns, p.FieldID); {
		case p.Transform != schema.Identity:
			return errs.Invalidf("Paimon partitions by a column's own values, and has no %s(%s). Add a column that holds that", p.Transform, f.Name)
		case !slices.Contains(layout.Key, f.ID):
			return errs.Invalidf("Paimon needs the partition column %q to be in the primary key", f.Name)
		case f.Type.Kind == schema.Binary:
			return errs.Invalidf("Paimon cannot name a folder after the binary column %q. Partition by another", f.Name)
		case slices.Contains(layout.Partitions[:i], p):
			return errs.Invalidf("the table is partitioned by column %q twice", f.Name)
		}
	}
	if len(sortKey(layout, columns)) == 0 {
		return errs.Invalidf("Paimon needs a key column that is not a partition column")
	}
	return nil
}

func (*format) CheckChange(layout catalog.Layout, from, to *schema.Schema) error {
	for _, f := range to.Fields {
		if from.Index(f.ID) < 0 {
			continue
		}
		switch old := fieldOf(from, f.ID); {
		case slices.Contains(layout.Key, f.ID) && old.Type.String() != f.Type.String():
			return errs.Invalidf("Paimon cannot change the type of the key column %q, which its hashes and manifests depend on", f.Name)
		case isPartition(layout, f.ID) && old.Name != f.Name:
			return errs.Invalidf("Paimon cannot rename the partition column %q, which its folders are named after", old.Name)
		}
	}
	return nil
}

func fieldOf(columns *schema.Schema, id int) schema.Field { return columns.Fields[columns.Index(id)] }

func isPartition(layout catalog.Layout, id int) bool {
	return slices.ContainsFunc(layout.Partitions, func(p schema.Partition) bool { return p.FieldID == id })
}

// sortKey is the key without the partition columns, which Paimon calls the trimmed key.
func sortKey(layout catalog.Layout, columns *schema.Schema) (fields []schema.Field) {
	for _, id := range layout.Key {
		if !isPartition(layout, id) {
			fields = append(fields, fieldOf(columns, id))
		}
	}
	return fields
}

func partitionFields(layout catalog.Layout, columns *schema.Schema) (fields []schema.Field) {
	for _, p := range layout.Partitions {
		fields = append(fields, fieldOf(columns, p.FieldID))
	}
	return fields
}
