package iceberg

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"

	ice "github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/internal/cache"
)

// Estimates of decoded sizes, for the cache.
const (
	listedManifestBytes = 512
	entryBytes          = 384
	columnStatsBytes    = 128
)

// manifest holds the live entries of one manifest file. It is not changed once read.
type manifest struct {
	listed  ice.ManifestFile
	entries []*entry
	// byPath finds entries by the path of their data file.
	byPath map[string][]*entry
	total  tally
}

// contents are a snapshot's manifests of data files, and of deletion vectors and position deletes.
type contents struct{ data, vectors []*manifest }

// find returns the entries for a data file. A table in good order has at most one.
func find(manifests []*manifest, path string) []*entry {
	var found []*entry
	for _, m := range manifests {
		found = append(found, m.byPath[path]...)
	}
	return found
}

func (t *lakeTable) Files(ctx context.Context, id ids.SnapshotID, columns *schema.Schema) ([]lake.DataFile, error) {
	if id == ids.NoSnapshot {
		return nil, nil
	}
	c, err := newCodec(t.layout, columns)
	if err != nil {
		return nil, err
	}
	v, snapshot, err := t.findSnapshot(ctx, id)
	if err != nil {
		return nil, err
	}
	held, err := t.readContents(ctx, v, snapshot, c)
	if err != nil {
		return nil, err
	}
	files, err := t.listFiles(ctx, held)
	if !isBare(v.Location()) {
		for i := range files {
			files[i].Outdated = files[i].Outdated || isBare(files[i].Path)
		}
	}
	return files, err
}

// findSnapshot asks the catalog only if the last version seen lacks the snapshot, since a snapshot never changes.
func (t *lakeTable) findSnapshot(ctx context.Context, id ids.SnapshotID) (v *version, s *table.Snapshot, err error) {
	v = t.catalog.last.Load()
	if v == nil || t.checkOwn(v) != nil || id != ids.NoSnapshot && v.SnapshotByID(int64(id)) == nil {
		if v, err = t.load(ctx); err != nil {
			return nil, nil, err
		}
	}
	s, err = v.snapshot(id)
	return v, s, err
}

// snapshot returns nil for NoSnapshot.
func (v *version) snapshot(id ids.SnapshotID) (*table.Snapshot, error) {
	s := v.SnapshotByID(int64(id))
	if s == nil && id != ids.NoSnapshot {
		return nil, errs.Corruptf("%s has no snapshot %d. It may have been expired", v.location, id)
	}
	return s, nil
}

// listing has a snapshot's data files by path, while their deletes are being added.
type listing map[string]*lake.DataFile

// target returns the data file at path if deletes applies to it. As the spec says,
// deletes count for nothing if their file is gone, or was added after them.
func (l listing) target(deletes *entry, path string) *lake.DataFile {
	if file := l[path]; file != nil && file.Lineage.Sequence <= deletes.sequence {
		return file
	}
	return nil
}

func (c contents) positionDeletes() (found []*entry) {
	for _, m := range c.vectors {
		for _, e := range m.entries {
			if !e.isVector() {
				found = append(found, e)
			}
		}
	}
	return found
}

// listFiles joins data files with their deletes. It reads only the position delete files of other engines.
func (t *lakeTable) listFiles(ctx context.Context, c contents) ([]lake.DataFile, error) {
	files := make([]lake.DataFile, total(c.data).files)
	l := make(listing, len(files))
	for _, m := range c.data {
		for _, e := range m.entries {
			if l[e.file.Path] != nil {
				return nil, errs.Stoppedf("the data file %s is in the table twice", e.file.Path)
			}
			file := &files[len(l)]
			*file = e.file
			l[file.Path] = file
		}
	}
	for _, m := range c.vectors {
		for _, e := range m.entries {
			file := l.target(e, e.file.Path)
			if file == nil || !e.isVector() {
				continue
			}
			if other := file.Deletes.Path; other != "" {
				return nil, errs.Stoppedf("the data file %s has two deletion vectors, in %s and %s", e.file.Path, other, e.file.Deletes.Path)
			}
			file.Deletes = e.file.Deletes
		}
	}
	for _, e := range c.positionDeletes() {
		if err := t.addPositions(ctx, l, e); err != nil {
			return nil, err
		}
	}
	return files, nil
}

// readContents leaves out manifests with no live entry. A nil snapshot is the empty table.
func (t *lakeTable) readContents(ctx context.Context, v *version, snapshot *table.Snapshot, c *codec) (contents, error) {
	var held contents
	if snapshot == nil {
		return held, nil
	}
	list, err := t.readManifestList(ctx, snapshot)
	if err != nil {
		return held, err
	}
	for _, listed := range list {
		if !listed.HasAddedFiles() && !listed.HasExistingFiles() {
			continue
		}
		// A manifest from version 2 gets its row ids from the first list of version 3 that has it.
		signature := c.signature
		if first := listed.FirstRowID(); first != nil {
			signature += " from " + strconv.FormatInt(*first, 10)
		}
		m, err := cache.Through(t.cache, cache.Key{Location: listed.FilePath(), Signature: signature}, func() (*manifest, int, error) {
			return t.readManifest(ctx, v, listed, c)
		})
		if err != nil {
			return held, err
		}
		if listed.ManifestContent() == ice.ManifestContentData {
			held.data = append(held.data, m)
		} else {
			held.vectors = append(held.vectors, m)
		}
	}
	return held, nil
}

func (t *lakeTable) readManifestList(ctx context.Context, snapshot *table.Snapshot) ([]ice.ManifestFile, error) {
	return cache.Through(t.cache, cache.Key{Location: snapshot.ManifestList}, func() (list []ice.ManifestFile, size int, err error) {
		err = t.readAvro(ctx, snapshot.ManifestList, func(data []byte) (err error) {
			list, err = ice.ReadManifestList(bytes.NewReader(data))
			// Avro cannot tell a file that was cut off after its header from an empty one.
			if err == nil && len(list) == 0 && snapshot.Summary != nil && snapshot.Summary.Properties.GetInt(totalDataFiles, 0) > 0 {
				return errors.New("it lists no manifests, but its snapshot has data files")
			}
			return err
		})
		return list, (1 + len(list)) * listedManifestBytes, err
	})
}

func (t *lakeTable) readManifest(ctx context.Context, v *version, listed ice.ManifestFile, c *codec) (m *manifest, size int, err error) {
	m = &manifest{listed: listed, byPath: map[string][]*entry{}}
	ownSpec := isLayoutSpec(t.layout, v.PartitionSpecByID(int(listed.PartitionSpecID())))
	err = t.readEntries(ctx, listed, func(s ice.ManifestEntry) error {
		// Equality deletes are often unpartitioned, and are the better reason to give.
		if d := s.DataFile(); !ownSpec && d.ContentType() != ice.EntryContentEqDeletes {
			return errs.Stoppedf("%s was written under partition spec %d, which is not Tarn's", d.FilePath(), d.SpecID())
		}
		e, err := c.decode(s)
		if err != nil {
			return err
		}
		m.entries = append(m.entries, e)
		m.byPath[e.file.Path] = append(m.byPath[e.file.Path], e)
		size += e.memoryBytes()
		return nil
	})
	m.total = count(m.entries)
	return m, size + listedManifestBytes, err
}

// readEntries visits the live entries of a manifest.
func (t *lakeTable) readEntries(ctx context.Context, listed ice.ManifestFile, visit func(ice.ManifestEntry) error) error {
	if !listed.HasAddedFiles() && !listed.HasExistingFiles() {
		return nil
	}
	return t.readAvro(ctx, listed.FilePath(), func(data []byte) error {
		stored, err := ice.ReadManifest(listed, bytes.NewReader(data), true)
		if err != nil {
			return err
		}
		if want := int(listed.AddedDataFiles() + listed.ExistingDataFiles()); len(stored) != want {
			return fmt.Errorf("it has %d live entries, and should have %d", len(stored), want)
		}
		for _, s := range stored {
			if err := visit(s); err != nil {
				return err
			}
		}
		return nil
	})
}

func (e *entry) memoryBytes() int {
	size := entryBytes + len(e.file.Path) + len(e.file.Deletes.Path) + 8*len(e.file.RowGroupOffsets)
	textBytes := func(v schema.Value) int {
		text, _ := v.(string)
		return len(text)
	}
	for _, v := range e.file.Partition {
		size += textBytes(v)
	}
	for _, s := range e.file.Stats {
		size += columnStatsBytes + textBytes(s.Min) + textBytes(s.Max)
	}
	return size
}

// readAvro takes any error of decode's, other than errs.ErrStopped, as damage to the file.
func (t *lakeTable) readAvro(ctx context.Context, location string, decode func(data []byte) error) error {
	key, err := t.store.Key(location)
	if err != nil {
		return errs.Stoppedf("%w", err)
	}
	data, err := t.store.Get(ctx, key)
	if err != nil {
		return lake.MissingIsCorrupt(location, err)
	}
	if named := avroChecksum.FindStringSubmatch(key); named != nil && named[1] != checksumText(data) {
		return errs.Corruptf("%s is damaged: its checksum does not match", location)
	}
	if err = decoding(func() error { return decode(data) }); err != nil && !errors.Is(err, errs.ErrStopped) {
		return errs.Corruptf("%s is damaged: %w", location, err)
	}
	return err
}
