package catalog

import (
	"slices"

	"github.com/tarn-db/tarn/internal/data/merge"
	"github.com/tarn-db/tarn/internal/data/schema"
)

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
