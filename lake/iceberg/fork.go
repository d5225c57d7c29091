package iceberg

import (
	"context"
	"maps"
	"path"
	"strconv"

	"github.com/apache/iceberg-go/table"

	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/lake"
)

// unknownSchemaID is none of Tarn's, so the next commit installs its own.
const unknownSchemaID = -1

// fork writes only in its own folder.
type fork struct{ *lakeTable }

func (t *lakeTable) Fork(ctx context.Context, from ids.SnapshotID, dir string) (lake.Fork, error) {
	v, snapshot, err := t.findSnapshot(ctx, from)
	if err != nil {
		return nil, err
	}
	properties, fields := maps.Clone(v.Properties()), onlySnapshot(snapshot)
	properties[gcEnabledProperty] = "false"
	// The head may have a later schema than the snapshot, or another engine's. Before any snapshot, the table had its first.
	schemaID := new(0)
	if snapshot != nil {
		schemaID = snapshot.SchemaID
	}
	if schemaID != nil && strconv.Itoa(*schemaID) != properties[icebergSchemaIDProperty] {
		properties[schemaIDProperty], properties[icebergSchemaIDProperty] = strconv.Itoa(unknownSchemaID), strconv.Itoa(*schemaID)
	}
	fields["location"], fields["properties"] = v.spell(t.store.Location(dir)), properties
	first, err := v.with(fields)
	if err != nil {
		return nil, err
	}
	folder := &metadataFolder{store: t.store, dir: path.Join(dir, metadataDir)}
	folder.last.Store(folder.unwritten(first, 1))
	return fork{&lakeTable{format: t.format, layout: t.layout, dir: dir, catalog: tableCatalog{folder, forkCatalog{folder}}}}, nil
}

// onlySnapshot returns the fields of metadata that has no history. s may be nil.
func onlySnapshot(s *table.Snapshot) map[string]any {
	none := []struct{}{}
	fields := map[string]any{
		"current-snapshot-id": nil, "refs": struct{}{}, "snapshots": none, "snapshot-log": none,
		"metadata-log": none, "statistics": none, "partition-statistics": none,
	}
	if s != nil {
		fields["current-snapshot-id"], fields["snapshots"] = s.SnapshotID, []*table.Snapshot{s}
		fields["refs"] = map[string]table.SnapshotRef{table.MainBranch: {SnapshotID: s.SnapshotID, SnapshotRefType: table.BranchRef}}
		fields["snapshot-log"] = []table.SnapshotLogEntry{{SnapshotID: s.SnapshotID, TimestampMs: s.TimestampMs}}
	}
	return fields
}

func (f *metadataFolder) unwritten(m *metadata, number int) *version {
	key := f.key(number, plainSuffix)
	return &version{m, number, m.spell(f.store.Location(key)), fingerprint{key: key}}
}

// forkCatalog keeps the newest version in memory, for one writer.
type forkCatalog struct{ *metadataFolder }

func (c forkCatalog) load(context.Context) (*version, error) { return c.last.Load(), nil }

func (c forkCatalog) swap(_ context.Context, _ lake.Guard, base *version, next *metadata) error {
	next, err := next.with(onlySnapshot(next.CurrentSnapshot()))
	if err == nil {
		c.last.Store(c.unwritten(next, base.number+1))
	}
	return err
}

// putView stores a version with a location that holds nothing else. Some engines clean a location of
// orphans whatever gc.enabled says, and would take the files of earlier views, and Tarn's own, for such.
func (f fork) putView(ctx context.Context, v *version) (_ lake.Metadata, key string, _ error) {
	dir := path.Join(f.dir, "view-"+strconv.Itoa(v.number))
	moved, err := v.with(map[string]any{"location": v.spell(f.store.Location(dir))})
	if err != nil {
		return lake.Metadata{}, "", err
	}
	view := (&metadataFolder{store: f.store, dir: path.Join(dir, metadataDir)}).unwritten(moved, v.number)
	published, err := view.served()
	if err == nil {
		err = f.store.Put(ctx, view.mark.key, published.JSON)
	}
	return published, view.mark.key, err
}

func (f fork) Publish(ctx context.Context) (lake.Metadata, []string, error) {
	v := f.catalog.last.Load()
	published, key, err := f.putView(ctx, v)
	s := v.CurrentSnapshot()
	if err != nil || s == nil {
		return published, []string{key}, err
	}
	list, err := f.readManifestList(ctx, s)
	finder := keyFinder{lakeTable: f.lakeTable, shared: map[string]string{}}
	keys := finder.add([]string{key}, s.ManifestList)
	for _, listed := range list {
		keys = finder.add(keys, listed.FilePath())
	}
	return published, keys, err
}
