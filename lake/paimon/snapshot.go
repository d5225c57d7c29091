package paimon

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
	"github.com/tarn-db/tarn/lake"
)

// snapshotVersion is the newest version of a snapshot file that this package knows.
const snapshotVersion = 3

// locationProperty says where the table was, since Tarn's round manifests have absolute paths.
const locationProperty = "tarn.location"

// copyFormat is that of Tarn's copy of a snapshot file.
var copyFormat = checksummed.Format{Kind: "paimon-snapshot", Version: 1}

// snapshot is a snapshot file. A tag is a copy of one. Its files are those that
// the manifests of Base and then Delta add, and do not delete.
type snapshot struct {
	Version        int               `json:"version"`
	UUID           string            `json:"uuid,omitempty"`
	ID             int64             `json:"id"`
	SchemaID       int64             `json:"schemaId"`
	Base           string            `json:"baseManifestList"`
	BaseBytes      int64             `json:"baseManifestListSize"`
	Delta          string            `json:"deltaManifestList"`
	DeltaBytes     int64             `json:"deltaManifestListSize"`
	Changelog      string            `json:"changelogManifestList,omitempty"`
	ChangelogBytes int64             `json:"changelogManifestListSize,omitempty"`
	Index          string            `json:"indexManifest,omitempty"`
	User           string            `json:"commitUser"`
	Identifier     int64             `json:"commitIdentifier"`
	Kind           string            `json:"commitKind"`
	TimeMillis     int64             `json:"timeMillis"`
	Rows           int64             `json:"totalRecordCount"`
	DeltaRows      int64             `json:"deltaRecordCount"`
	ChangelogRows  int64             `json:"changelogRecordCount,omitempty"`
	Statistics     string            `json:"statistics,omitempty"`
	Properties     map[string]string `json:"properties,omitempty"`

	// file is all that was read from key.
	file []byte
	key  string
}

// user is the commit user of Tarn's snapshots.
func (t *table) user() string { return "tarn-" + t.layout.UUID }

func (t *table) snapshotKey(id int64) string {
	return t.key(snapshotDir, numberedName(snapshotPrefix, id))
}

func (t *table) copyKey(id int64) string {
	return path.Join(t.layout.OwnDir, numberedName(snapshotPrefix, id))
}

// id returns 0 for the empty table, which is nil.
func (s *snapshot) id() int64 {
	if s == nil {
		return 0
	}
	return s.ID
}

// readSnapshot reads a snapshot file, a tag or a copy. It returns nil if there is none.
func (t *table) readSnapshot(ctx context.Context, key string) (*snapshot, error) {
	file, err := t.store.Get(ctx, key)
	if err == nil && path.Dir(key) == t.layout.OwnDir {
		// The table has the original, from which a damaged copy is made again.
		if file, err = copyFormat.Decode(t.store.Location(key), file); errors.Is(err, errs.ErrCorrupt) {
			return nil, nil
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	s := &snapshot{file: file, key: key}
	if err := json.Unmarshal(file, s); err != nil {
		return nil, t.damaged(key, err)
	}
	if id, numbered := numberOf(snapshotPrefix, path.Base(key)); s.ID < 1 || numbered && id != s.ID {
		return nil, t.damaged(key, "its id is wrong")
	}
	for i, name := range []string{s.Base, s.Delta, s.Changelog, s.Index, s.Statistics} {
		if !isName(name) && (name != "" || i < 2) {
			return nil, t.damaged(key, fmt.Sprintf("%q is no file's name", name))
		}
	}
	return s, nil
}

// find returns a retained snapshot, or nil for the empty table. After a rollback an id
// can mean two snapshots: one that Tarn has a copy of, and one that took its place.
func (t *table) find(ctx context.Context, id ids.SnapshotID, preferOwn bool) (*snapshot, error) {
	if id == ids.NoSnapshot {
		return nil, nil
	}
	keys := []string{t.snapshotKey(int64(id)), t.copyKey(int64(id))}
	if preferOwn {
		keys[0], keys[1] = keys[1], keys[0]
	}
	for _, key := range keys {
		if s, err := t.readSnapshot(ctx, key); s != nil || err != nil {
			return s, err
		}
	}
	tags, err := t.tags(ctx)
	for _, tag := range tags {
		if tag.ID == int64(id) {
			return tag, nil
		}
	}
	if err != nil {
		return nil, err
	}
	return nil, errs.Corruptf("%s is missing, and no tag keeps snapshot %d", t.store.Location(t.snapshotKey(int64(id))), id)
}

func (t *table) describe(s *snapshot) lake.Snapshot {
	if s == nil {
		return lake.Snapshot{}
	}
	properties := map[string]string{"total-records": strconv.FormatInt(s.Rows, 10)}
	maps.Copy(properties, s.Properties)
	// Some of Paimon's commits inherit their parent's properties.
	maps.DeleteFunc(properties, func(name, _ string) bool { return s.User != t.user() && strings.HasPrefix(name, "tarn.") })
	return lake.Snapshot{
		ID: ids.SnapshotID(s.ID), Parent: ids.SnapshotID(s.ID - 1), Time: time.UnixMilli(s.TimeMillis),
		Operation: strings.ToLower(s.Kind), Properties: properties,
	}
}

// claim makes the next file of a numbered series, or fails with lake.ErrConflict.
func (t *table) claim(ctx context.Context, guard lake.Guard, key string, data []byte) error {
	if err := guard(ctx); err != nil {
		return err
	}
	err := t.store.PutIfAbsent(ctx, key, data)
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	// The object may be this call's own, if a request was repeated after its reply was lost.
	if found, err := t.store.Get(ctx, key); err != nil {
		return err
	} else if !bytes.Equal(found, data) {
		return fmt.Errorf("%w: another engine made %s", lake.ErrConflict, t.store.Location(key))
	}
	return t.store.Settle(ctx, path.Dir(key))
}

// publish commits s as the snapshot after previous, which may be nil.
func (t *table) publish(ctx context.Context, guard lake.Guard, s, previous *snapshot) (err error) {
	s.Version, s.UUID, s.Identifier, s.TimeMillis = snapshotVersion, t.env.UUID().String(), s.ID, t.env.Now().UnixMilli()
	if previous != nil {
		// Readers search snapshots by time.
		s.TimeMillis = max(s.TimeMillis, previous.TimeMillis)
	}
	if s.file, err = json.MarshalIndent(s, "", "  "); err != nil {
		return err
	}
	s.key = t.snapshotKey(s.ID)
	if err := t.claim(ctx, guard, s.key, s.file); err != nil {
		return err
	}
	return t.checkNotExpired(ctx, s)
}

// checkNotExpired takes back a snapshot whose id was free, after a long pause, only because
// it had expired. The hint of the earliest snapshot shows that, since drop writes it before it deletes any.
func (t *table) checkNotExpired(ctx context.Context, s *snapshot) error {
	hint, err := t.store.Get(ctx, t.key(snapshotDir, earliestHint))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	} else if earliest, _ := strconv.ParseInt(string(hint), 10, 64); earliest <= s.ID {
		return nil
	}
	// A rollback frees ids too, and may leave the hint above them.
	series, err := t.numbered(ctx, t.key(snapshotDir), snapshotPrefix)
	if err != nil || len(series) == 0 || series[len(series)-1] <= s.ID {
		return err
	} else if err := t.store.Delete(ctx, s.key); err != nil {
		return err
	}
	return errs.Newf(errs.ErrRetry, "the table has moved far past %s, which may or may not be a part of it", t.store.Location(s.key))
}

// The hints save readers a listing of the snapshots.
const (
	latestHint   = "LATEST"
	earliestHint = "EARLIEST"
)

func (t *table) putHint(ctx context.Context, name string, id int64) error {
	return t.store.Put(ctx, t.key(snapshotDir, name), strconv.AppendInt(nil, id, 10))
}
