package iceberg

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	ice "github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

// object is a JSON object.
type object = map[string]any

// restChange is a CommitTableRequest that takes one version of a table to the next.
type restChange struct {
	Identifier   object              `json:"identifier"`
	Requirements []table.Requirement `json:"requirements"`
	Updates      []any               `json:"updates"`
}

// requireAsIn starts a commit that requires the table to be as base in all that Tarn's commits depend on.
func requireAsIn(base *metadata, noTags bool) restChange {
	c := restChange{Updates: []any{}, Requirements: []table.Requirement{
		table.AssertTableUUID(base.TableUUID()), table.AssertCurrentSchemaID(base.CurrentSchema().ID),
		table.AssertDefaultSpecID(base.DefaultPartitionSpec()), table.AssertLastAssignedPartitionID(lastPartitionID(base)),
	}}
	c.requireRef(base, table.MainBranch)
	if !noTags {
		c.requireRef(base, tarnTag)
	}
	return c
}

func (c *restChange) requireRef(base *metadata, name string) {
	var was *int64
	if s := base.SnapshotByName(name); s != nil {
		was = &s.SnapshotID
	}
	c.Requirements = append(c.Requirements, table.AssertRefSnapshotID(name, was))
}

// describeChange returns the commit that makes next of base. It also requires every branch or tag that it moves to be as in base.
func describeChange(base, next *metadata, noTags bool) restChange {
	c := requireAsIn(base, noTags)
	if next.Version() != base.Version() {
		c.add(table.NewUpgradeFormatVersionUpdate(next.Version()))
	}
	if next.Location() != base.Location() {
		c.add(table.NewSetLocationUpdate(next.Location()))
	}
	c.changeLayout(base, next)
	before, after := maps.Collect(base.Refs()), maps.Collect(next.Refs())
	properties := maps.Clone(next.Properties())
	if noTags {
		// Each commit says gc.enabled=false again, in case someone has changed it.
		maps.Copy(properties, tagProperties(after))
		for _, refs := range []map[string]table.SnapshotRef{before, after} {
			maps.DeleteFunc(refs, func(name string, _ table.SnapshotRef) bool { return isOwnTag(name) })
		}
	}
	c.changeProperties(base.Properties(), properties)
	for _, s := range next.oldestFirst() {
		if base.SnapshotByID(s.SnapshotID) == nil {
			c.add(table.NewAddSnapshotUpdate(&s))
		}
	}
	c.changeRefs(base, before, after)
	c.changeStatistics(base, next)
	if expired := lost(base.Snapshots(), next.Snapshots(), func(s table.Snapshot) int64 { return s.SnapshotID }); expired != nil {
		c.add(table.NewRemoveSnapshotsUpdate(expired, false))
	}
	if unused := lost(base.Schemas(), next.Schemas(), func(s *ice.Schema) int { return s.ID }); unused != nil {
		c.add(table.NewRemoveSchemasUpdate(unused))
	}
	if unused := lost(base.PartitionSpecs(), next.PartitionSpecs(), func(s ice.PartitionSpec) int { return s.ID() }); unused != nil {
		c.add(table.NewRemoveSpecUpdate(unused))
	}
	return c
}

// lost returns the ids that are in before and not in after.
func lost[T any, ID comparable](before, after []T, idOf func(T) ID) (ids []ID) {
	stays := map[ID]bool{}
	for _, item := range after {
		stays[idOf(item)] = true
	}
	for _, item := range before {
		if !stays[idOf(item)] {
			ids = append(ids, idOf(item))
		}
	}
	return ids
}

// changeStatistics is for other engines' commits that Tarn passes on.
func (c *restChange) changeStatistics(base, next *metadata) {
	before, after := slices.Collect(base.Statistics()), slices.Collect(next.Statistics())
	for _, id := range lost(before, after, func(s table.StatisticsFile) int64 { return s.SnapshotID }) {
		c.add(table.NewRemoveStatisticsUpdate(id))
	}
	for _, s := range after {
		if !slices.ContainsFunc(before, func(old table.StatisticsFile) bool { return old.StatisticsPath == s.StatisticsPath }) {
			c.add(table.NewSetStatisticsUpdate(s))
		}
	}
	partsBefore, partsAfter := slices.Collect(base.PartitionStatistics()), slices.Collect(next.PartitionStatistics())
	for _, id := range lost(partsBefore, partsAfter, func(s table.PartitionStatisticsFile) int64 { return s.SnapshotID }) {
		c.add(table.NewRemovePartitionStatisticsUpdate(id))
	}
	for _, s := range partsAfter {
		if !slices.Contains(partsBefore, s) {
			c.add(table.NewSetPartitionStatisticsUpdate(s))
		}
	}
}

func (c *restChange) add(update any) { c.Updates = append(c.Updates, update) }

func (c *restChange) changeLayout(base, next *metadata) {
	for _, s := range next.Schemas() {
		if !slices.ContainsFunc(base.Schemas(), func(old *ice.Schema) bool { return old.ID == s.ID }) {
			c.Requirements = append(c.Requirements, table.AssertLastAssignedFieldID(base.LastColumnID()))
			c.add(object{"action": table.UpdateAddSchema, "schema": s, "last-column-id": next.LastColumnID()})
		}
	}
	// The catalog numbers a new schema itself. If it chooses another id than ours, this fails.
	if id := next.CurrentSchema().ID; id != base.CurrentSchema().ID {
		c.add(table.NewSetCurrentSchemaUpdate(id))
	}
	if id := next.DefaultPartitionSpec(); id != base.DefaultPartitionSpec() {
		c.add(table.NewSetDefaultSpecUpdate(id))
	}
	if order := next.SortOrder(); order.OrderID() != base.DefaultSortOrder() {
		c.add(table.NewAddSortOrderUpdate(&order))
		c.add(table.NewSetDefaultSortOrderUpdate(lastAdded))
	}
}

func (c *restChange) changeProperties(before, after ice.Properties) {
	set, removed := maps.Clone(after), maps.Clone(before)
	maps.DeleteFunc(set, func(name, value string) bool { old, had := before[name]; return had && old == value })
	maps.DeleteFunc(removed, func(name, _ string) bool { _, stays := after[name]; return stays })
	if len(set) > 0 {
		c.add(table.NewSetPropertiesUpdate(set))
	}
	if len(removed) > 0 {
		c.add(table.NewRemovePropertiesUpdate(slices.Sorted(maps.Keys(removed))))
	}
}

func (c *restChange) changeRefs(base *metadata, before, after map[string]table.SnapshotRef) {
	names := slices.Concat(slices.Collect(maps.Keys(before)), slices.Collect(maps.Keys(after)))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		old, had := before[name]
		ref, has := after[name]
		if had == has && old.Equals(ref) {
			continue
		} else if name != table.MainBranch && name != tarnTag {
			c.requireRef(base, name)
		}
		if has {
			c.add(table.NewSetSnapshotRefUpdate(name, ref.SnapshotID, ref.SnapshotRefType,
				orZero(ref.MaxRefAgeMs), orZero(ref.MaxSnapshotAgeMs), orZero(ref.MinSnapshotsToKeep)))
		} else {
			c.add(table.NewRemoveSnapshotRefUpdate(name))
		}
	}
}

func orZero[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}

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
