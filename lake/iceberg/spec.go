package iceberg

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	ice "github.com/apache/iceberg-go"
	"github.com/twmb/murmur3"

	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake"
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
	want := specFields(layout)
	if spec == nil || spec.NumFields() != len(want) {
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

func (*format) Bucketer(key schema.Type, buckets int) func(plain []byte) int {
	if buckets <= 1 {
		return func([]byte) int { return 0 }
	}
	hash, n := hasher(key), uint32(buckets)
	return func(plain []byte) int { return int(hash(plain) & math.MaxInt32 % n) }
}

// hasher returns the spec's 32-bit hash. Widening a column changes no value's hash.
func hasher(key schema.Type) func(plain []byte) uint32 {
	switch key.Kind {
	case schema.Int, schema.Long, schema.Date:
		return hashInteger
	case schema.Decimal:
		return hashDecimal
	default:
		return murmur3.Sum32
	}
}

func hashInteger(plain []byte) uint32 {
	var long [8]byte
	binary.LittleEndian.PutUint64(long[:], uint64(schema.PlainInt(plain)))
	return murmur3.Sum32(long[:])
}

func hashDecimal(plain []byte) uint32 {
	n := decimal128.FromI64(schema.PlainInt(plain))
	if len(plain) > 8 {
		n = decimal128.New(schema.PlainInt(plain[8:]), n.LowBits())
	}
	var buffer [16]byte
	return murmur3.Sum32(lake.EncodeDecimal(&buffer, n))
}
