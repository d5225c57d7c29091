package iceberg

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	ice "github.com/apache/iceberg-go"

	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
)

var plainTransforms = map[schema.Transform]ice.Transform{
	schema.Identity: ice.IdentityTransform{},
	schema.Year:     ice.YearTransform{},
	schema.Month:    ice.MonthTransform{},
	schema.Day:      ice.DayTransform{},
	schema.Hour:     ice.HourTransform{},
}

// toIcebergTransform returns nil for an unknown transform.
func toIcebergTransform(p schema.Partition) ice.Transform {
	if p.Transform == schema.Truncate {
		return ice.TruncateTransform{Width: p.Width}
	}
	return plainTransforms[p.Transform]
}

// partitionFieldID returns the id of the field at a place in the layout's spec.
func partitionFieldID(layout catalog.Layout, place int) int {
	if given := layout.Hosting.PartitionFieldIDs; place < len(given) {
		return given[place]
	}
	return ice.PartitionDataIDStart + place
}

// layoutSpec returns the oldest of a table's specs that places rows as the layout does, or nil.
func layoutSpec(layout catalog.Layout, m *metadata) *ice.PartitionSpec {
	for _, spec := range m.PartitionSpecs() {
		if isLayoutSpec(layout, &spec) {
			return &spec
		}
	}
	return nil
}

// specFields returns a layout's partition fields without names: the bucket if
// there are several, then the partitions.
func specFields(layout catalog.Layout) []ice.PartitionField {
	var fields []ice.PartitionField
	add := func(source int, transform ice.Transform) {
		id := partitionFieldID(layout, len(fields))
		fields = append(fields, ice.PartitionField{SourceIDs: []int{source}, FieldID: id, Transform: transform})
	}
	if layout.Buckets > 1 {
		add(layout.BucketKey, ice.BucketTransform{NumBuckets: layout.Buckets})
	}
	for _, p := range layout.Partitions {
		add(p.FieldID, toIcebergTransform(p))
	}
	return fields
}

// nameSuffix ends the name of each partition field. Java cannot load a table in
// which a column has the name of another column's partition field, in any spec
// that the table ever had. So these names stay as they are, and end in something
// that no present or future column has by chance.
func nameSuffix(layout catalog.Layout) string {
	return fmt.Sprintf("_%08x", crc32.ChecksumIEEE([]byte(layout.UUID)))
}

// newSpec names the fields as Avro requires, such as order_id_bucket_5f3a09c1.
func newSpec(layout catalog.Layout, columns *schema.Schema) ice.PartitionSpec {
	fields := specFields(layout)
	taken := map[string]bool{}
	for i, f := range fields {
		name := strings.ToLower(slug(columns.Fields[columns.Index(f.SourceID())].Name, ""))
		if name[0] <= '9' {
			name = "_" + name
		}
		if transform, _, _ := strings.Cut(f.Transform.String(), "["); transform != string(schema.Identity) {
			name += "_" + transform
		}
		for taken[name] {
			name += "_"
		}
		taken[name] = true
		fields[i].Name = name + nameSuffix(layout)
	}
	return ice.NewPartitionSpec(fields...)
}

// isLayoutSpec reports whether spec places rows as the layout does.
func isLayoutSpec(layout catalog.Layout, spec *ice.PartitionSpec) bool {
	if spec == nil {
		return false
	}
	want := specFields(layout)
	if spec.NumFields() != len(want) {
		return false
	}
	for i, f := range spec.Fields() {
		if f.FieldID != want[i].FieldID || !slices.Equal(f.SourceIDs, want[i].SourceIDs) || !f.Transform.Equals(want[i].Transform) {
			return false
		}
	}
	return true
}

func describeSpec(spec *ice.PartitionSpec, s *ice.Schema) string {
	if spec.NumFields() == 0 {
		return "none"
	}
	var parts []string
	for _, f := range spec.Fields() {
		name, _ := s.FindColumnName(f.SourceID())
		parts = append(parts, fmt.Sprintf("%s(%s)", f.Transform, name))
	}
	return strings.Join(parts, ", ")
}
