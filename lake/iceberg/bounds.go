package iceberg

import (
	"slices"

	ice "github.com/apache/iceberg-go"

	"github.com/tarn-db/tarn/internal/schema"
)

// This file keeps the partition bounds in a manifest list from hiding rows.

// uuidLevel returns the place of the partition whose values are UUIDs, or -1. Check allows one at most.
func (c *codec) uuidLevel() int {
	return slices.IndexFunc(c.partitionTypes, func(t schema.Type) bool { return t.Kind == schema.UUID })
}

// splitByUUIDSign parts the rows of a manifest so that each part can have
// bounds that suit every engine: see schema.PortableUUIDBounds.
func (c *codec) splitByUUIDSign(rows []row) [][]row {
	level := c.uuidLevel()
	parts := make([][]row, 2)
	for _, r := range rows {
		sign := 0
		if level >= 0 && r.file.Partition[level] != nil {
			sign = int(r.file.Partition[level].(string)[0] >> 7)
		}
		parts[sign] = append(parts[sign], r)
	}
	return slices.DeleteFunc(parts, func(part []row) bool { return part == nil })
}

// mendBounds corrects the bounds that iceberg-go gave a new manifest.
func (c *codec) mendBounds(m ice.ManifestFile) ice.ManifestFile {
	summaries := m.Partitions()
	for i := range summaries {
		s := &summaries[i]
		if s.LowerBound == nil || s.UpperBound == nil {
			continue
		}
		// The empty string comes as a nil slice, which would be written as null: "no values".
		*s.LowerBound, *s.UpperBound = append([]byte{}, *s.LowerBound...), append([]byte{}, *s.UpperBound...)
		if level := i - (len(summaries) - len(c.partitionTypes)); level >= 0 && level == c.uuidLevel() {
			if lower, upper := schema.PortableUUIDBounds(string(*s.LowerBound), string(*s.UpperBound)); lower != nil {
				*s.LowerBound, *s.UpperBound = []byte(lower.(string)), []byte(upper.(string))
			}
		}
	}
	return ice.NewManifestFile(m.Version(), m.FilePath(), m.Length(), m.PartitionSpecID(), m.SnapshotID()).
		Content(m.ManifestContent()).SequenceNum(m.SequenceNum(), m.MinSequenceNum()).Partitions(summaries).
		AddedFiles(m.AddedDataFiles()).ExistingFiles(m.ExistingDataFiles()).DeletedFiles(m.DeletedDataFiles()).
		AddedRows(m.AddedRows()).ExistingRows(m.ExistingRows()).DeletedRows(m.DeletedRows()).Build()
}
