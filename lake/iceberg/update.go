package iceberg

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	ice "github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
)

// This file takes other engines' commits, as a REST catalog receives them.

func (t *lakeTable) Metadata(ctx context.Context) (lake.Metadata, error) {
	v, err := t.load(ctx)
	if err != nil {
		return lake.Metadata{}, err
	}
	return v.served()
}

func (v *version) served() (lake.Metadata, error) {
	data, err := v.encode()
	if v.laterFormat != 0 {
		data = setNumber(data, "format-version", int64(v.laterFormat))
	}
	return lake.Metadata{Location: v.location, JSON: data}, err
}

// commitRequest is the catalog's CommitTableRequest.
type commitRequest struct {
	Requirements table.Requirements `json:"requirements"`
	Updates      table.Updates      `json:"updates"`
}

func (t *lakeTable) Update(ctx context.Context, guard lake.Guard, body []byte) (lake.Metadata, error) {
	v, err := t.amend(ctx, guard, func(base *version) (*metadata, error) {
		// Applying an update can change it, so each attempt has its own.
		var request commitRequest
		if err := decoding(func() error { return json.Unmarshal(body, &request) }); err != nil {
			return nil, errs.Invalidf("the commit cannot be read: %w", err)
		}
		return t.follow(ctx, base, request)
	})
	if err != nil {
		return lake.Metadata{}, err
	}
	return v.served()
}

// amend commits what change makes of the newest version, unless that is nil, and starts again after a conflict.
// It returns the version that is then the newest.
func (t *lakeTable) amend(ctx context.Context, guard lake.Guard, change func(base *version) (*metadata, error)) (*version, error) {
	var conflict error
	for range maxAttempts {
		base, err := t.load(ctx)
		if err != nil {
			return nil, err
		}
		next, err := change(base)
		if err != nil || next == nil {
			return base, err
		}
		if conflict = t.catalog.swap(ctx, guard, base, next); !errors.Is(conflict, lake.ErrConflict) {
			return t.catalog.last.Load(), conflict
		}
	}
	return nil, fmt.Errorf("%w, %d times in a row", conflict, maxAttempts)
}

// follow returns the metadata that request makes of base, checked, or nil if it changes nothing.
func (t *lakeTable) follow(ctx context.Context, base *version, request commitRequest) (*metadata, error) {
	if err := t.checkWritable(base); err != nil {
		return nil, err
	}
	for _, requirement := range request.Requirements {
		if err := requirement.Validate(base.Metadata); err != nil {
			return nil, fmt.Errorf("%w: %w", lake.ErrConflict, err)
		}
	}
	next, err := applyUpdates(base, request.Updates)
	if err != nil || next == nil {
		return nil, err
	}
	if err := cmp.Or(checkIdentity(base.metadata, next), t.checkProperties(base.metadata, next), checkTags(base.metadata, next)); err != nil {
		return nil, err
	}
	return next, t.checkPaths(ctx, base.metadata, next)
}

func applyUpdates(base *version, updates table.Updates) (next *metadata, err error) {
	builder, err := table.MetadataBuilderFromBase(base.Metadata, base.location)
	if err != nil {
		return nil, err
	}
	err = decoding(func() error {
		for _, update := range updates {
			if err := checkNotOvertaken(base, update); err != nil {
				return err
			}
			if err := update.Apply(builder); err != nil {
				return fmt.Errorf("%s: %w", update.Action(), err)
			}
		}
		if !builder.HasChanges() {
			return nil
		}
		built, err := builder.Build()
		next = &metadata{Metadata: built, exactSchemas: base.exactSchemas}
		return err
	})
	if err == nil && next != nil {
		// Encode and decode it once, since stored metadata that cannot be read would make the table unusable.
		next, err = next.with(nil)
	}
	if err != nil && !errors.Is(err, lake.ErrConflict) {
		err = errs.Invalidf("the commit cannot be applied: %w", err)
	}
	return next, err
}

// checkNotOvertaken finds the races that no requirement shows, as with a commit to another branch.
func checkNotOvertaken(base *version, update table.Update) error {
	if update.Action() != table.UpdateAddSnapshot {
		return nil
	}
	var added struct{ Snapshot table.Snapshot }
	encoded, err := json.Marshal(update)
	if err == nil {
		err = json.Unmarshal(encoded, &added)
	}
	if s := added.Snapshot; err == nil && (s.SequenceNumber <= base.LastSequenceNumber() || s.FirstRowID != nil && *s.FirstRowID < base.NextRowID()) {
		return fmt.Errorf("%w: another snapshot has taken the sequence number or the row ids of snapshot %d", lake.ErrConflict, s.SnapshotID)
	}
	return err
}

// checkIdentity refuses the changes after which Tarn could not commit.
func checkIdentity(base, next *metadata) error {
	switch {
	case next.TableUUID() != base.TableUUID():
		return errs.Invalidf("a Tarn table keeps its UUID")
	case strings.TrimSuffix(next.Location(), "/") != strings.TrimSuffix(base.Location(), "/"):
		return errs.Invalidf("a Tarn table cannot move from %s", base.Location())
	case next.laterFormat != 0 || next.Version() != base.Version():
		return errs.Invalidf("a Tarn table's format version is raised with tarn alter set iceberg.format-version=%d", newestVersion)
	case next.CurrentSchema().ID != base.CurrentSchema().ID || len(next.Schemas()) > len(base.Schemas()):
		return errs.Invalidf("a Tarn table's columns are changed with tarn alter")
	case slices.ContainsFunc(next.Snapshots(), func(s table.Snapshot) bool {
		return s.SchemaID != nil && !slices.ContainsFunc(next.Schemas(), func(known *ice.Schema) bool { return known.ID == *s.SchemaID })
	}):
		return errs.Invalidf("a schema stays while a snapshot uses it")
	case maps.Collect(next.Refs())[table.MainBranch].SnapshotRefType == table.TagRef:
		return errs.Invalidf("main must be a branch")
	case next.DefaultPartitionSpec() != base.DefaultPartitionSpec() || len(next.PartitionSpecs()) > len(base.PartitionSpecs()):
		return errs.Invalidf("a Tarn table keeps its buckets and partitions")
	}
	return nil
}

// pathProperties tell engines where to write.
var pathProperties = map[string]bool{
	"write.data.path": true, "write.metadata.path": true, "write.object-storage.path": true, "write.folder-storage.path": true,
}

func (t *lakeTable) checkProperties(base, next *metadata) error {
	before, after := base.Properties(), next.Properties()
	for _, properties := range []ice.Properties{before, after} {
		for name := range properties {
			switch {
			case before[name] == after[name]:
			case strings.HasPrefix(name, "tarn."):
				return errs.Invalidf("the property %s is Tarn's own", name)
			case pathProperties[name] && after[name] != "" && !t.holds(strings.TrimSuffix(after[name], "/")):
				return t.outsideError(after[name])
			}
		}
	}
	return nil
}

// checkTags keeps Tarn's tags, and so the snapshots that readers use (R12).
func checkTags(base, next *metadata) error {
	before, after := maps.Collect(base.Refs()), maps.Collect(next.Refs())
	for _, refs := range []map[string]table.SnapshotRef{before, after} {
		for name := range refs {
			old, had := before[name]
			switch {
			case !isOwnTag(name) || old.Equals(after[name]):
			case had && next.SnapshotByID(old.SnapshotID) == nil:
				// The engine may have planned its expiry before the tag was set.
				return fmt.Errorf("%w: snapshot %d cannot expire, since the tag %s names it", lake.ErrConflict, old.SnapshotID, name)
			default:
				return errs.Invalidf("the tag %s is Tarn's own", name)
			}
		}
	}
	return nil
}

// holds reports whether a location lies within the table's folder.
func (t *lakeTable) holds(location string) bool {
	key, err := t.store.Key(location)
	return err == nil && strings.HasPrefix(key, t.dir+"/")
}

func (t *lakeTable) outsideError(location string) error {
	return errs.Invalidf("the commit names %.500q, which is outside the table's folder %s", location, t.Location())
}

// checkPaths keeps a commit from leading Tarn to read, and later to delete, files that are not the table's.
func (t *lakeTable) checkPaths(ctx context.Context, base, next *metadata) error {
	for s := range next.Statistics() {
		if !t.holds(s.StatisticsPath) {
			return t.outsideError(s.StatisticsPath)
		}
	}
	for s := range next.PartitionStatistics() {
		if !t.holds(s.StatisticsPath) {
			return t.outsideError(s.StatisticsPath)
		}
	}
	checked := map[string]bool{}
	if current := base.CurrentSnapshot(); current != nil {
		list, _ := t.readManifestList(ctx, current) // After a failure, every manifest is checked.
		for _, listed := range list {
			checked[listed.FilePath()] = true
		}
	}
	for _, s := range next.Snapshots() {
		if old := base.SnapshotByID(s.SnapshotID); old != nil && old.ManifestList == s.ManifestList {
			continue
		} else if old != nil {
			return errs.Invalidf("snapshot %d cannot be replaced by another with its id", s.SnapshotID)
		}
		if err := t.checkSnapshot(ctx, &s, checked); errors.Is(err, errs.ErrCorrupt) {
			return errs.Invalidf("snapshot %d cannot be read: %s", s.SnapshotID, err.Error())
		} else if err != nil {
			return err
		}
	}
	return nil
}

// checkSnapshot reads the manifests that are not yet in checked, and adds them.
func (t *lakeTable) checkSnapshot(ctx context.Context, s *table.Snapshot, checked map[string]bool) error {
	if !t.holds(s.ManifestList) {
		return t.outsideError(s.ManifestList)
	}
	list, err := t.readManifestList(ctx, s)
	if err != nil {
		return err
	}
	for _, listed := range list {
		if checked[listed.FilePath()] {
			continue
		} else if !t.holds(listed.FilePath()) {
			return t.outsideError(listed.FilePath())
		}
		var outside error
		err := t.readEntries(ctx, listed, func(e ice.ManifestEntry) error {
			if location := e.DataFile().FilePath(); outside == nil && !t.holds(location) {
				outside = t.outsideError(location)
			} else if outside == nil && e.Status() == ice.EntryStatusADDED {
				// A gc may have taken it for an orphan while the engine was still at work.
				object, err := store.OpenLocation(ctx, t.store, location)
				if outside = lake.MissingIsCorrupt(location, err); err == nil {
					outside = object.Close()
				}
			}
			return nil
		})
		if err = cmp.Or(err, outside); err != nil {
			return err
		}
		checked[listed.FilePath()] = true
	}
	return nil
}
