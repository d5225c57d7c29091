package iceberg

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	ice "github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

// In a catalog without tags, a property lists Tarn's. It changes in the same commit as main, so it says whether a
// round happened (R9). It pins nothing, so gc.enabled=false keeps other engines from expiring any snapshot (R12).
// Only the catalog sees that form: the rest of this package sees tags, and a table that may be collected.

// tagsProperty has a value such as "tarn=7,tarn-pin-5=5".
const tagsProperty = "tarn.tags"

// tagProperties returns the properties that stand for Tarn's tags among refs.
func tagProperties(refs map[string]table.SnapshotRef) ice.Properties {
	var tags []string
	for _, name := range slices.Sorted(maps.Keys(refs)) {
		if isOwnTag(name) {
			tags = append(tags, name+"="+strconv.FormatInt(refs[name].SnapshotID, 10))
		}
	}
	properties := ice.Properties{gcEnabledProperty: "false"}
	if tags != nil {
		properties[tagsProperty] = strings.Join(tags, ",")
	}
	return properties
}

// withTagsFromProperties undoes tagProperties. A tag whose snapshot is gone is gone too.
func (m *metadata) withTagsFromProperties() (*metadata, error) {
	if m.laterFormat != 0 {
		return m, nil
	}
	refs, properties := maps.Collect(m.Refs()), maps.Clone(m.Properties())
	for tag := range strings.SplitSeq(properties[tagsProperty], ",") {
		name, digits, _ := strings.Cut(tag, "=")
		if id, err := strconv.ParseInt(digits, 10, 64); err == nil && isOwnTag(name) && m.SnapshotByID(id) != nil {
			refs[name] = tagOn(id)
		}
	}
	delete(properties, tagsProperty)
	delete(properties, gcEnabledProperty)
	return m.with(map[string]any{"refs": refs, "properties": properties})
}
