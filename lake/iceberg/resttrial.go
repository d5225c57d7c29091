package iceberg

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"strconv"

	ice "github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/store"
)

// No catalog says whether it keeps tags, or snapshots other than the current one. So a new table gets
// an empty snapshot beside main, tagged, and loses it again. That also shows that Tarn can write its folder.

const (
	trialTag    = "tarn-trial"
	trialPrefix = "snap-tarn-trial-"
)

func (f cataloged) trialKey() string {
	return path.Join(f.Dir(f.layout), metadataDir, trialPrefix+f.layout.UUID+".avro")
}

// tryTags returns whether the table must do without tags, or refuses a catalog in which R9 and R12 cannot hold.
// It leaves the table with Tarn's properties, which a catalog need not take when it creates a table.
func (f cataloged) tryTags(ctx context.Context, first *metadata, v *version) (noTags bool, err error) {
	if f.rest.NoTags && store.IsTableBucket(v.Location()) {
		return false, errs.Invalidf("only a tag keeps S3 Tables from expiring the snapshots that Tarn reads. Create the table without tags=false")
	}
	snapshot, err := f.writeTrialSnapshot(ctx, v)
	if err != nil {
		return false, fmt.Errorf("the catalog %s put the table at %s: %w", f.rest.URL, v.Location(), err)
	}
	send := func(change restChange, updates ...any) error {
		change.Updates = updates
		result, err := f.rest.commit(ctx, f.layout, change)
		if err == nil {
			v, err = result.version()
		}
		return err
	}
	var untagged error
	add := table.NewAddSnapshotUpdate(snapshot)
	if noTags = f.rest.NoTags; !noTags {
		untagged = send(requireAsIn(v.metadata, false), add, table.NewSetSnapshotRefUpdate(trialTag, snapshot.SnapshotID, table.TagRef, tagAgeMs, 0, 0))
		if noTags = isRefused(untagged); untagged != nil && !noTags {
			return false, untagged
		}
	}
	if noTags {
		err = send(requireAsIn(v.metadata, true), add)
	}
	if err == nil && (v.SnapshotByID(snapshot.SnapshotID) == nil || v.CurrentSnapshot() != nil) {
		return false, f.unfit(errors.New("it keeps no snapshot other than the current one"), untagged)
	}
	var updates []any
	if err == nil && v.SnapshotByName(trialTag) != nil {
		updates = append(updates, table.NewRemoveSnapshotRefUpdate(trialTag))
	} else {
		noTags = true
	}
	properties := f.ownProperties(first, v, noTags)
	if err == nil {
		err = send(requireAsIn(v.metadata, noTags), append(updates, table.NewRemoveSnapshotsUpdate([]int64{snapshot.SnapshotID}, false), table.NewSetPropertiesUpdate(properties))...)
	}
	if isRefused(err) && !errors.Is(err, errs.ErrDenied) {
		return false, f.unfit(err, untagged)
	} else if err != nil {
		return false, err
	} else if len(v.Snapshots()) > 0 {
		return false, f.unfit(errors.New("it lets no snapshot expire"), untagged)
	}
	for name, value := range properties {
		if v.Properties()[name] != value {
			return false, f.unfit(fmt.Errorf("it does not keep the table property %s", name), untagged)
		}
	}
	return noTags, f.store.Delete(ctx, f.trialKey())
}

func (f cataloged) unfit(cause, untagged error) error {
	reason := cause.Error()
	if untagged != nil && untagged.Error() != reason {
		reason += ". It refuses tags too: " + untagged.Error()
	}
	return errs.Invalidf("the catalog %s cannot keep a Tarn table, which must hold on to older snapshots for its readers and expire them itself: %s", f.rest.URL, reason)
}

func (f cataloged) ownProperties(first *metadata, v *version, noTags bool) ice.Properties {
	properties := ice.Properties{schemaIDProperty: first.Properties()[schemaIDProperty], icebergSchemaIDProperty: strconv.Itoa(v.CurrentSchema().ID)}
	if f.layout.Hosting.Location != "" {
		properties[ownerProperty] = f.store.Location(f.layout.OwnDir)
	}
	if noTags {
		maps.Copy(properties, tagProperties(nil))
	}
	return properties
}

func (f cataloged) writeTrialSnapshot(ctx context.Context, v *version) (*table.Snapshot, error) {
	s := &table.Snapshot{
		SnapshotID: int64(f.env.Uint64()>>1 | 1), SequenceNumber: v.LastSequenceNumber() + 1,
		TimestampMs:  max(f.env.Now().UnixMilli(), v.LastUpdatedMillis()),
		ManifestList: v.spell(f.store.Location(f.trialKey())), SchemaID: new(v.CurrentSchema().ID),
		Summary: &table.Summary{Operation: table.OpAppend, Properties: ice.Properties{}},
	}
	if v.Version() >= vectorsVersion {
		s.FirstRowID, s.AddedRows = new(v.NextRowID()), new(int64(0))
	}
	var list bytes.Buffer
	if err := ice.WriteManifestList(v.Version(), &list, s.SnapshotID, nil, &s.SequenceNumber, orZero(s.FirstRowID), nil); err != nil {
		return nil, err
	}
	return s, f.store.Put(ctx, f.trialKey(), list.Bytes())
}
