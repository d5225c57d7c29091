package iceberg

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"

	ice "github.com/apache/iceberg-go"
)

// This file corrects what iceberg-go writes about manifests, where other engines would miss rows or fail.

// fixScale spells out a decimal's scale of 0 in the Avro header of a new manifest.
// Avro lets a writer omit it, but PyIceberg needs it. Check allows one decimal partition at most.
func fixScale(manifest []byte) []byte {
	// Avro puts a text's length before it, as a varint. JSON would escape this one, so no value holds the key.
	const key, decimal = "\x16avro.schema", `"logicalType":"decimal"`
	before, rest, _ := bytes.Cut(manifest, []byte(key))
	size, n := binary.Varint(rest)
	declared, after := rest[n:][:size], rest[n:][size:]
	if !bytes.Contains(declared, []byte(decimal)) || bytes.Contains(declared, []byte(`"scale":`)) {
		return manifest
	}
	declared = bytes.Replace(declared, []byte(decimal), []byte(decimal+`,"scale":0`), 1)
	return slices.Concat(before, []byte(key), binary.AppendVarint(nil, int64(len(declared))), declared, after)
}

// fixVersion changes the format version in a new manifest's Avro header. The fields that
// version 3 adds are optional, and null in a position delete's entry but for the one that version 2 also has.
func fixVersion(manifest []byte, from, to int) []byte {
	const pair = "\x1cformat-version\x02%d"
	return bytes.Replace(manifest, fmt.Appendf(nil, pair, from), fmt.Appendf(nil, pair, to), 1)
}

// fixListed corrects the bounds that iceberg-go gave a new manifest, and sets its format version.
func fixListed(m ice.ManifestFile, formatVersion int) ice.ManifestFile {
	summaries := m.Partitions()
	for i := range summaries {
		s := &summaries[i]
		if s.LowerBound == nil || s.UpperBound == nil {
			continue
		}
		// The empty string comes as a nil slice, which would be written as null: "no values".
		*s.LowerBound, *s.UpperBound = append([]byte{}, *s.LowerBound...), append([]byte{}, *s.UpperBound...)
	}
	return ice.NewManifestFile(formatVersion, m.FilePath(), m.Length(), m.PartitionSpecID(), m.SnapshotID()).
		Content(m.ManifestContent()).SequenceNum(m.SequenceNum(), m.MinSequenceNum()).Partitions(summaries).
		AddedFiles(m.AddedDataFiles()).ExistingFiles(m.ExistingDataFiles()).DeletedFiles(m.DeletedDataFiles()).
		AddedRows(m.AddedRows()).ExistingRows(m.ExistingRows()).DeletedRows(m.DeletedRows()).Build()
}
