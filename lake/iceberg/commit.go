package iceberg

import (
	"context"
	"errors"
	"fmt"
	"slices"

	ice "github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/lake"
)

// maxAttempts bounds how often a commit gives way to changes that do not concern it.
const maxAttempts = 8

// pendingCommit is a commit on its way into the table.
type pendingCommit struct {
	producer
	lake.Commit
	// installs is set if the commit replaces the table's schema and partition spec with Tarn's.
	installs bool
	summary  *table.Summary
}

// Commit on a base that another engine altered restores Tarn's schema and partitioning.
func (t *lakeTable) Commit(ctx context.Context, guard lake.Guard, commit lake.Commit) (lake.Snapshot, error) {
	load := t.load
	if commit.Relocate {
		load = t.loadRelocated
	}
	base, err := load(ctx)
	if err == nil && commit.Relocate {
		commit.Base, err = t.head(base)
	}
	if err != nil {
		return lake.Snapshot{}, err
	}
	c, err := t.begin(base, commit)
	if err != nil {
		return lake.Snapshot{}, err
	}
	if err := c.write(ctx, base); err != nil {
		c.discard(ctx)
		return lake.Snapshot{}, err
	}
	snapshot, err := c.publish(ctx, guard, base)
	if errors.Is(err, lake.ErrConflict) {
		c.discard(ctx)
	}
	return describe(snapshot), err
}

// checkBase fails with lake.ErrConflict unless v is, in all that matters, the head that was seen.
func (t *lakeTable) checkBase(v *version, seen lake.Head) error {
	head, err := t.head(v)
	switch {
	case err != nil:
		return err
	case head.Current.ID != seen.Current.ID:
		return fmt.Errorf("%w: its current snapshot is %d, not %d", lake.ErrConflict, head.Current.ID, seen.Current.ID)
	case head.Tarn.ID != seen.Tarn.ID:
		return fmt.Errorf("%w: the tag %s is on snapshot %d, not %d", lake.ErrConflict, tarnTag, head.Tarn.ID, seen.Tarn.ID)
	case head.SchemaID != seen.SchemaID || head.Altered != seen.Altered || head.FormatVersion != seen.FormatVersion:
		return fmt.Errorf("%w: it was altered", lake.ErrConflict)
	}
	return t.checkWritable(v)
}

func (t *lakeTable) checkWritable(v *version) error {
	if v.laterFormat != 0 || v.Version() < oldestVersion {
		return errs.Stoppedf("Tarn writes only Iceberg format versions %d and %d, and %s", oldestVersion, newestVersion, t.alterations(v))
	}
	return nil
}

func (t *lakeTable) begin(base *version, commit lake.Commit) (*pendingCommit, error) {
	if err := t.checkBase(base, commit.Base); err != nil {
		return nil, err
	}
	c := &pendingCommit{Commit: commit, installs: commit.Columns.ID != commit.Base.SchemaID || commit.Base.Altered != ""}
	c.lakeTable, c.first, c.spec, c.parent = t, base.metadata, base.PartitionSpec(), base.CurrentSnapshot()
	// The schema gains its defaults with the format version.
	c.raisedTo = commit.Options.FormatVersion
	c.installs = c.installs || c.formatVersion() > base.Version()
	// A removed file's entry spells out its partition, which may be a value that is being erased.
	c.deletedApart = len(commit.Removed) > 0 && len(t.layout.Partitions) > 0
	var err error
	if commit.Restore != nil {
		if c.parent, err = base.snapshot(*commit.Restore); err != nil {
			return nil, err
		}
	}
	if c.installs {
		if err = t.Check(t.layout, commit.Columns); err != nil {
			return nil, err
		}
	}
	if !isLayoutSpec(t.layout, &c.spec) {
		specs := base.PartitionSpecs()
		oldest := slices.IndexFunc(specs, func(spec ice.PartitionSpec) bool { return isLayoutSpec(t.layout, &spec) })
		if oldest < 0 {
			return nil, errs.Stoppedf("%s no longer holds Tarn's partition spec", base.location)
		}
		c.spec = specs[oldest]
	}
	if c.codec, err = newCodec(t.layout, commit.Columns); err != nil {
		return nil, err
	}
	c.schema = schemaAt(c.formatVersion(), t.layout, commit.Columns)
	for c.snapshotID == int64(ids.NoSnapshot) || base.SnapshotByID(c.snapshotID) != nil {
		c.snapshotID = int64(t.env.Uint64() >> 1)
	}
	return c, nil
}

// write checks the commit, and then writes its deletion vectors and manifests.
func (c *pendingCommit) write(ctx context.Context, base *version) error {
	// Some readers fail on bounds and partition values that are narrower than their column.
	widened := c.installs
	if previous := base.tarnSchema(); c.installs && previous != nil {
		var err error
		if widened, err = widens(previous, c.schema); err != nil {
			return err
		}
	}
	// A restored snapshot may be older than the last widening.
	widened = widened || c.Restore != nil
	// Manifests name their schema by the id that it will have.
	builder, err := c.newBuilder(base)
	if err != nil {
		return err
	}
	c.schema.ID = builder.CurrentSchema().ID
	held, err := c.readContents(ctx, base, c.parent, c.codec)
	if err != nil {
		return err
	}
	obsolete, err := c.restatePositions(ctx, held)
	if err != nil {
		return err
	}
	data, vectors, err := planChanges(held, c.Commit, c.codec)
	if err != nil {
		return err
	}
	vectors.drop(obsolete)
	// Files claim only an order that the table has already, since a catalog may number a new one otherwise.
	order := base.orderID(keyOrder(c.layout, c.Columns))
	for _, e := range data.added {
		if e.file.Sorted {
			e.sortOrderID = order
		}
	}
	if c.formatVersion() < vectorsVersion {
		err = c.writePositions(ctx, vectors.added)
	} else {
		err = c.writeVectors(ctx, vectors.added, c.Deletes)
	}
	if err != nil {
		return err
	}
	c.summary = summarize(held, data, vectors, c.Properties)
	if c.Replace {
		c.summary.Operation = table.OpReplace
	}
	if err := c.writeManifests(ctx, ice.ManifestContentData, held.data, data, widened); err != nil {
		return err
	}
	return c.writeManifests(ctx, ice.ManifestContentDeletes, held.vectors, vectors, widened)
}

func (c *pendingCommit) publish(ctx context.Context, guard lake.Guard, base *version) (*table.Snapshot, error) {
	var conflict error
	for range maxAttempts {
		snapshot, err := c.writeSnapshot(ctx, base)
		if err != nil {
			return nil, err
		}
		next, err := c.nextMetadata(base, snapshot)
		if err != nil {
			return nil, err
		}
		if conflict = c.catalog.swap(ctx, guard, base, next); conflict == nil {
			return snapshot, nil
		} else if !errors.Is(conflict, lake.ErrConflict) {
			return nil, conflict
		}
		if base, err = c.load(ctx); err != nil {
			return nil, err
		}
		// The conflict may be with this very commit, if a request was repeated after its reply was lost.
		if landed := base.SnapshotByID(c.snapshotID); landed != nil {
			return landed, nil
		}
		if err := c.checkBase(base, c.Base); err != nil {
			return nil, err
		}
		if c.parent != nil && base.SnapshotByID(c.parent.SnapshotID) == nil {
			return nil, fmt.Errorf("%w: snapshot %d was expired", lake.ErrConflict, c.parent.SnapshotID)
		}
	}
	return nil, fmt.Errorf("%w, %d times in a row", conflict, maxAttempts)
}

// newBuilder starts the metadata that follows base, with the commit's options, schema and spec.
func (c *pendingCommit) newBuilder(base *version) (*table.MetadataBuilder, error) {
	builder, err := table.MetadataBuilderFromBase(base.Metadata, base.location)
	if err != nil {
		return nil, err
	}
	err = errors.Join(builder.SetFormatVersion(c.formatVersion()), declareCompression(builder, base.Properties(), c.Options.Compression))
	if base.neverSorted() && !c.installs {
		err = errors.Join(err, declareOrder(builder, keyOrder(c.layout, c.Columns)))
	}
	if err != nil || !c.installs {
		return builder, err
	}
	if err := installSchema(builder, schemaAt(c.formatVersion(), c.layout, c.Columns), c.Columns.ID); err != nil {
		return nil, err
	}
	if err := builder.SetDefaultSpecID(c.spec.ID()); err != nil {
		return nil, err
	}
	// Readers cannot load a table that another engine sorted by a column that is now dropped.
	if order := base.SortOrder(); order.CheckCompatibility(builder.CurrentSchema()) != nil {
		err = declareOrder(builder, keyOrder(c.layout, c.Columns))
	}
	return builder, err
}

func (c *pendingCommit) nextMetadata(base *version, snapshot *table.Snapshot) (*metadata, error) {
	builder, err := c.newBuilder(base)
	if err != nil {
		return nil, err
	}
	snapshot.Summary, snapshot.SchemaID = c.summary, new(builder.CurrentSchema().ID)
	if err := builder.AddSnapshot(snapshot); err != nil {
		return nil, err
	}
	if err := builder.NewRetainingSnapshotRefUpdate(table.MainBranch, c.snapshotID, table.BranchRef).Apply(builder); err != nil {
		return nil, err
	}
	if err := c.setTags(builder, base); err != nil {
		return nil, err
	}
	// Build trims the metadata log to write.metadata.previous-versions-max.
	built, err := builder.Build()
	return &metadata{Metadata: built, exactSchemas: base.exactSchemas}, err
}

func (c *pendingCommit) setTags(builder *table.MetadataBuilder, base *version) error {
	tags := map[string]int64{tarnTag: c.snapshotID}
	for _, pin := range c.Pins {
		if id := int64(pin); base.SnapshotByID(id) != nil {
			tags[pinTag(id)] = id
		}
	}
	var err error
	for name := range base.Refs() {
		if _, wanted := tags[name]; !wanted && isPinTag(name) {
			err = errors.Join(err, builder.RemoveSnapshotRef(name))
		}
	}
	for name, id := range tags {
		err = errors.Join(err, builder.SetSnapshotRef(name, id, table.TagRef, table.WithMaxRefAgeMs(tagAgeMs)))
	}
	return err
}
