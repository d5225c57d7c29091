package paimon

import (
	"context"
	"strings"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/lake"
)

var _ lake.Streamed = (*table)(nil)

// writeChangelog lists a commit's changelog files in s. They lie at level 0, as Paimon's own do.
func (p *producer) writeChangelog(ctx context.Context, s *snapshot, files []lake.ChangelogFile) (err error) {
	if len(files) == 0 {
		return nil
	}
	entries := make([]*entry, len(files))
	for i, f := range files {
		if entries[i], err = p.newEntry(ctx, f.DataFile, p.schema, false); err != nil {
			return err
		}
		*entries[i].File.DeleteRows, s.ChangelogRows = f.Retractions, s.ChangelogRows+f.Rows
	}
	s.Changelog, s.ChangelogBytes, err = p.writeList(ctx, nil, entries)
	return err
}

// changelogOf returns what it could read even if it fails.
func (t *table) changelogOf(ctx context.Context, s *snapshot) ([]*manifest, error) {
	if s == nil || s.Changelog == "" {
		return nil, nil
	}
	return t.readManifests(ctx, s.Changelog, s.ChangelogBytes)
}

func (t *table) Changelog(ctx context.Context, id ids.SnapshotID) (files []lake.DataFile, err error) {
	s, err := t.readSnapshot(ctx, t.snapshotKey(int64(id)))
	if err != nil {
		return nil, err
	}
	manifests, err := t.changelogOf(ctx, s)
	if err != nil {
		return nil, err
	}
	for _, m := range manifests {
		for _, e := range m.entries {
			if !strings.HasSuffix(e.key, ".parquet") {
				return nil, errs.Stoppedf("another engine added %s, and Tarn reads only Parquet files within the lake", e.file.Path)
			}
			files = append(files, e.file)
		}
	}
	return files, nil
}

// appendChangelogKeys is appendKeys for a snapshot's changelog. Damage is no reason to hold
// off gc: no stream can read past it, and Paimon's expiry deletes a changelog before its snapshot.
func (t *table) appendChangelogKeys(ctx context.Context, keys []string, s *snapshot) ([]string, error) {
	manifests, err := t.changelogOf(ctx, s)
	if s.Changelog != "" {
		keys = append(keys, t.key(manifestDir, s.Changelog))
	}
	for _, m := range manifests {
		keys = append(keys, t.key(manifestDir, m.listed.Name))
		for _, e := range m.entries {
			keys = e.appendKeys(keys)
		}
	}
	if isCorrupt(err) {
		return keys, nil
	}
	return keys, err
}

func (t *table) ExpireThrough(ctx context.Context, id ids.SnapshotID) error {
	base, err := t.reload(ctx)
	if err != nil {
		return err
	}
	t.changing.Lock()
	defer t.changing.Unlock()
	t.seen.Store(nil)
	return t.drop(ctx, min(int64(id)+1, base.latest.id()), nil)
}
