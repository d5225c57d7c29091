package iceberg

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/apache/iceberg-go/table"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/lake"
)

func (t *lakeTable) Expire(ctx context.Context, guard lake.Guard, expiry lake.Expiry) error {
	base, err := t.load(ctx)
	if err != nil {
		return err
	}
	if base.location != expiry.Base.MetadataLocation {
		return fmt.Errorf("%w: its metadata is in %s, not %s", lake.ErrConflict, base.location, expiry.Base.MetadataLocation)
	}
	if err := t.checkWritable(base); err != nil {
		return err
	}
	if outside, is := t.catalog.versionKeeper.(*restCatalog); is && expiry.Fence {
		return outside.fence(ctx, guard, base)
	}
	gone := map[int64]bool{}
	for _, id := range expiry.Snapshots {
		gone[int64(id)] = true
	}
	refs := maps.Collect(base.Refs())
	maps.DeleteFunc(refs, func(name string, _ table.SnapshotRef) bool { return isPinTag(name) })
	for _, pin := range expiry.Pins {
		if id := int64(pin); base.SnapshotByID(id) != nil {
			refs[pinTag(id)] = tagOn(id)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(refs)) {
		if id := refs[name].SnapshotID; gone[id] {
			return errs.Invalidf("snapshot %d cannot expire, since the %s %s names it", id, refs[name].SnapshotRefType, name)
		}
	}
	// iceberg-go's builder would take the time from the system's clock, and skips a commit that changes nothing.
	next, err := base.with(map[string]any{
		"refs":                 refs,
		"snapshots":            without(slices.Values(base.Snapshots()), func(s table.Snapshot) bool { return gone[s.SnapshotID] }),
		"statistics":           without(base.Statistics(), func(s table.StatisticsFile) bool { return gone[s.SnapshotID] }),
		"partition-statistics": without(base.PartitionStatistics(), func(s table.PartitionStatisticsFile) bool { return gone[s.SnapshotID] }),
		"snapshot-log":         snapshotLogWithout(base, gone),
		"metadata-log":         t.metadataLogWithout(base, expiry.Metadata),
		"last-updated-ms":      max(t.env.Now().UnixMilli(), base.LastUpdatedMillis()),
	})
	if err != nil {
		return err
	}
	return t.catalog.swap(ctx, guard, base, next)
}

// without never returns nil, which JSON would spell as null.
func without[T any](all iter.Seq[T], drop func(T) bool) []T {
	return slices.DeleteFunc(slices.AppendSeq([]T{}, all), drop)
}

// snapshotLogWithout also drops what precedes an expired entry, as the spec says.
// Across a gap, a search by time would find a snapshot that was no longer current.
func snapshotLogWithout(base *version, gone map[int64]bool) []table.SnapshotLogEntry {
	log := []table.SnapshotLogEntry{}
	for e := range base.SnapshotLogs() {
		log = append(log, e)
		if gone[e.SnapshotID] {
			log = log[:0]
		}
	}
	return log
}

// metadataLogWithout returns the log of base's successor.
func (t *lakeTable) metadataLogWithout(base *version, keys []string) []table.MetadataLogEntry {
	log := append(slices.Collect(base.PreviousFiles()), table.MetadataLogEntry{MetadataFile: base.location, TimestampMs: base.LastUpdatedMillis()})
	log = slices.DeleteFunc(log, func(e table.MetadataLogEntry) bool {
		key, err := t.store.Key(e.MetadataFile)
		return err == nil && slices.Contains(keys, key)
	})
	limit := max(1, base.Properties().GetInt(table.MetadataPreviousVersionsMaxKey, table.MetadataPreviousVersionsMaxDefault))
	return log[max(0, len(log)-limit):]
}

// with returns a copy of the metadata in which some top-level fields have other values.
func (m *metadata) with(values map[string]any) (*metadata, error) {
	data, err := m.encode()
	if err != nil {
		return nil, err
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(data, &fields); err != nil {
		return nil, err
	}
	for name, value := range values {
		if fields[name], err = json.Marshal(value); err != nil {
			return nil, err
		}
	}
	if data, err = json.Marshal(fields); err != nil {
		return nil, err
	}
	return decodeMetadata(data)
}
