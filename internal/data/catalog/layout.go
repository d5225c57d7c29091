package catalog

import (
	"slices"

	"github.com/tarn-db/tarn/internal/data/merge"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// Layout is what a lake table keeps for its whole life. Columns are named by field id.
type Layout struct {
	Namespace, Name string
	// UUID tells this table from another that had its name.
	UUID string
	// OwnDir is a folder of the store, outside the table's, in which the format may keep files of Tarn's (R15).
	OwnDir     string
	Key        []int
	BucketKey  int
	Buckets    int
	Partitions []schema.Partition
	// Options are those that Create gives the table. Later ones come with a Commit.
	Options LakeOptions
	Hosting Hosting
}

// LakeOptions are the table's options that its format records. A zero field asks for no change.
type LakeOptions struct {
	// FormatVersion is Iceberg's. A commit raises the table's to it, and never lowers that.
	FormatVersion int
	// Compression is the codec of new Parquet files: "snappy" or "zstd".
	Compression string
}

// Hosting is what someone else's catalog decided about a table when it took it. It holds no secret.
type Hosting struct {
	// Location is the table's folder, if that is not the one that Format.Dir has in the lake.
	Location string `json:"location,omitempty"`
	// Vended is set if the catalog gives out credentials for Location.
	Vended bool `json:"vended,omitempty"`
	// NoTags is set if table properties take the place of Tarn's tags.
	NoTags bool `json:"no_tags,omitempty"`
	// PartitionFieldIDs has the bucket's and then the partitions' ids, if they are not the usual ones.
	PartitionFieldIDs []int `json:"partition_field_ids,omitempty"`
}

// Established is a new table as its catalog has it.
type Established struct {
	UUID string
	// FieldIDs gives the catalog's id for that of each field, at any depth.
	FieldIDs    map[int]int
	LastFieldID int
	Hosting     Hosting
}

// Established returns what follows a definition that is Creating: the table under the UUID and the field ids that its catalog gave it.
func (d *Definition) Established(made Established) *Definition {
	next, ids := d.Next(), made.FieldIDs
	next.Creating, next.Dropped = false, false
	next.UUID, next.LastFieldID, next.Hosting = made.UUID, made.LastFieldID, made.Hosting
	next.Schemas = []*schema.Schema{{Fields: renumbered(d.Schema().Fields, ids)}}
	next.BucketKey, next.Merge.Version = ids[d.BucketKey], ids[d.Merge.Version]
	next.Key, next.Partitions = slices.Clone(d.Key), slices.Clone(d.Partitions)
	for i, id := range d.Key {
		next.Key[i] = ids[id]
	}
	for i, p := range d.Partitions {
		next.Partitions[i].FieldID = ids[p.FieldID]
	}
	if d.Merge.Functions != nil {
		next.Merge.Functions = map[int]merge.Function{}
	}
	for id, function := range d.Merge.Functions {
		next.Merge.Functions[ids[id]] = function
	}
	return next
}

func renumbered(fields []schema.Field, ids map[int]int) []schema.Field {
	fields = slices.Clone(fields)
	for i, f := range fields {
		fields[i].ID, fields[i].Type.Fields = ids[f.ID], renumbered(f.Type.Fields, ids)
	}
	return fields
}
