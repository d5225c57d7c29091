package iceberg

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
)

// Tarn's tags: one on its newest snapshot, and one for each pin.
const (
	tarnTag   = "tarn"
	pinPrefix = "tarn-pin-"
	// Without an age of its own, a tag would expire by the table's history.expire.max-ref-age-ms.
	tagAgeMs int64 = math.MaxInt64
)

func pinTag(id int64) string { return pinPrefix + strconv.FormatInt(id, 10) }

func tagOn(id int64) table.SnapshotRef {
	return table.SnapshotRef{SnapshotID: id, SnapshotRefType: table.TagRef, MaxRefAgeMs: new(tagAgeMs)}
}

func isOwnTag(name string) bool { return name == tarnTag || isPinTag(name) }

func isPinTag(name string) bool {
	id, _ := strconv.ParseInt(strings.TrimPrefix(name, pinPrefix), 10, 64)
	return name == pinTag(id)
}

func (t *lakeTable) Head(ctx context.Context) (lake.Head, error) {
	v, err := t.load(ctx)
	if err != nil {
		return lake.Head{}, err
	}
	return t.head(v)
}

func (t *lakeTable) Snapshots(ctx context.Context) ([]lake.Snapshot, error) {
	v, err := t.load(ctx)
	if err != nil {
		return nil, err
	}
	stored := v.oldestFirst()
	snapshots := make([]lake.Snapshot, len(stored))
	for i := range stored {
		snapshots[i] = describe(&stored[i])
	}
	return snapshots, nil
}

func (t *lakeTable) Timeline(ctx context.Context) ([]lake.Snapshot, error) {
	v, err := t.load(ctx)
	if err != nil {
		return nil, err
	}
	var timeline []lake.Snapshot
	for e := range v.SnapshotLogs() {
		s := describe(v.SnapshotByID(e.SnapshotID))
		s.Time = time.UnixMilli(e.TimestampMs)
		timeline = append(timeline, s)
		if s.ID == ids.NoSnapshot {
			timeline = nil
		}
	}
	return timeline, nil
}

func (m *metadata) oldestFirst() []table.Snapshot {
	return slices.SortedStableFunc(slices.Values(m.Snapshots()), func(a, b table.Snapshot) int {
		return cmp.Compare(a.SequenceNumber, b.SequenceNumber)
	})
}

// ancestry yields s and then its ancestors, as far as they are retained.
func (m *metadata) ancestry(s *table.Snapshot) iter.Seq[*table.Snapshot] {
	return func(yield func(*table.Snapshot) bool) {
		for s != nil && yield(s) && s.ParentSnapshotID != nil {
			parent := m.SnapshotByID(*s.ParentSnapshotID)
			if parent != nil && parent.SequenceNumber >= s.SequenceNumber {
				return // Damaged metadata could lead in a circle.
			}
			s = parent
		}
	}
}

// rolledBack reports whether the current snapshot is known not to descend from Tarn's.
func (m *metadata) rolledBack() bool {
	own, oldest := m.SnapshotByName(tarnTag), m.CurrentSnapshot()
	if own == nil || oldest == nil {
		return own != nil
	}
	for oldest = range m.ancestry(oldest) {
		if oldest.SequenceNumber <= own.SequenceNumber {
			return oldest.SnapshotID != own.SnapshotID
		}
	}
	// The chain ends above Tarn's snapshot. Even a missing parent id proves nothing, since
	// PyIceberg's expiry clears it. But the chain can go on only through an expired snapshot.
	expired := oldest.SequenceNumber - own.SequenceNumber - 1
	for _, s := range m.Snapshots() {
		if own.SequenceNumber < s.SequenceNumber && s.SequenceNumber < oldest.SequenceNumber {
			expired--
		}
	}
	return expired <= 0
}

func (t *lakeTable) load(ctx context.Context) (*version, error) {
	v, err := t.catalog.load(ctx)
	if err != nil {
		return nil, err
	}
	return v, t.checkOwn(v)
}

func (t *lakeTable) checkOwn(v *version) error {
	if id, _ := uuid.Parse(t.layout.UUID); v.TableUUID() != id {
		return errs.Corruptf("%s belongs to another table: its UUID is %s, and that of %s.%s is %s",
			v.location, v.TableUUID(), t.layout.Namespace, t.layout.Name, t.layout.UUID)
	}
	if key, err := t.store.Key(strings.TrimSuffix(v.Location(), "/")); err != nil || key != t.dir {
		return &lake.MovedError{From: store.WithoutScheme(v.Location()), To: t.store.Location(t.dir)}
	}
	return nil
}

func (t *lakeTable) head(v *version) (lake.Head, error) {
	if head := v.described.Load(); head != nil {
		return *head, nil
	}
	schemaID, err := strconv.Atoi(v.Properties()[schemaIDProperty])
	if err != nil {
		return lake.Head{}, errs.Corruptf("%s has lost the table property %s", v.location, schemaIDProperty)
	}
	var pins []ids.SnapshotID
	for name, ref := range v.Refs() {
		if name == pinTag(ref.SnapshotID) {
			pins = append(pins, ids.SnapshotID(ref.SnapshotID))
		}
	}
	slices.Sort(pins)
	head := lake.Head{
		RolledBack:       v.rolledBack(),
		Pins:             pins,
		Current:          describe(v.CurrentSnapshot()),
		Tarn:             describe(v.SnapshotByName(tarnTag)),
		SchemaID:         schemaID,
		LastFieldID:      v.LastColumnID(),
		FormatVersion:    v.Version(),
		Altered:          t.alterations(v),
		MetadataLocation: v.location,
	}
	v.described.Store(&head)
	return head, nil
}

func (t *lakeTable) alterations(v *version) string {
	var changes []string
	if stored := cmp.Or(v.laterFormat, v.Version()); stored < oldestVersion || stored > newestVersion {
		changes = append(changes, fmt.Sprintf("the format version was changed to %d", stored))
	}
	changes = append(changes, schemaChanges(v.tarnSchema(), v.CurrentSchema())...)
	if spec := v.PartitionSpec(); !isLayoutSpec(t.layout, &spec) {
		changes = append(changes, "the partitioning was changed to "+describeSpec(&spec, v.CurrentSchema()))
	}
	return strings.Join(changes, "; ")
}

func describe(s *table.Snapshot) lake.Snapshot {
	if s == nil {
		return lake.Snapshot{}
	}
	described := lake.Snapshot{ID: ids.SnapshotID(s.SnapshotID), Time: time.UnixMilli(s.TimestampMs)}
	if s.ParentSnapshotID != nil {
		described.Parent = ids.SnapshotID(*s.ParentSnapshotID)
	}
	if s.Summary != nil {
		described.Operation, described.Properties = string(s.Summary.Operation), maps.Clone(s.Summary.Properties)
	}
	return described
}
