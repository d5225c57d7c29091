package iceberg

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"

	ice "github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/tarn-db/tarn/internal/storage/checksummed"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
)

// producer writes the files of one snapshot.
type producer struct {
	*lakeTable
	// first is the metadata that the commit was begun on, and raisedTo the least format version after it.
	first      *metadata
	raisedTo   int
	codec      *codec
	schema     *ice.Schema
	spec       ice.PartitionSpec
	snapshotID int64
	// parent is nil if the snapshot starts from the empty table.
	parent *table.Snapshot
	// deletedApart gives deleted entries a manifest of their own, which the next commit drops.
	deletedApart bool
	// written holds the keys of the files so far.
	written   []string
	manifests []ice.ManifestFile
}

func (p *producer) formatVersion() int { return max(p.first.Version(), p.raisedTo) }

// writeFile makes a durable file whose name is pattern with a fresh UUID in it.
func (p *producer) writeFile(ctx context.Context, dir, pattern string, data []byte) (location string, _ error) {
	key := path.Join(p.dir, dir, fmt.Sprintf(pattern, lake.FileUUID(p.env)))
	p.written = append(p.written, key)
	return p.create(ctx, key, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

func (p *producer) create(ctx context.Context, key string, fill func(io.Writer) error) (location string, _ error) {
	return p.first.spell(p.store.Location(key)), store.Write(ctx, p.store, key, func(w io.Writer) error {
		if err := fill(w); err != nil {
			return fmt.Errorf("write %s: %w", p.store.Location(key), err)
		}
		return nil
	})
}

// discard removes the files of a snapshot that is certain never to be committed.
func (p *producer) discard(ctx context.Context) {
	for _, key := range p.written {
		_ = p.store.Delete(ctx, key) // At worst an orphan stays behind.
	}
}

// row is an entry as one manifest records it.
type row struct {
	*entry
	status ice.ManifestEntryStatus
}

// writeManifests applies a change to the manifests of one kind.
func (p *producer) writeManifests(ctx context.Context, content ice.ManifestContent, old []*manifest, ch change, rewriteAll bool) error {
	kept, carried := planManifests(old, ch, func(m *manifest) bool {
		return rewriteAll || int(m.listed.PartitionSpecID()) != p.spec.ID()
	})
	for _, m := range slices.Backward(kept) {
		p.manifests = append(p.manifests, m.listed)
	}
	live := slices.Concat(rowsOf(carried, ice.EntryStatusEXISTING), rowsOf(ch.added, ice.EntryStatusADDED))
	deleted := rowsOf(ch.removed, ice.EntryStatusDELETED)
	if p.deletedApart && len(deleted) > 0 {
		if err := p.writeManifest(ctx, content, deleted); err != nil {
			return err
		}
		deleted = nil
	}
	// Even shares leave no small manifest over. Deleted rows are not read again, so they take no share.
	shares := (len(live) + maxManifestEntries - 1) / maxManifestEntries
	if len(deleted) > 0 {
		shares = max(shares, 1)
	}
	for i := range shares {
		share := func(rows []row) []row { return rows[i*len(rows)/shares : (i+1)*len(rows)/shares] }
		if err := p.writeManifest(ctx, content, slices.Concat(share(live), share(deleted))); err != nil {
			return err
		}
	}
	return nil
}

func rowsOf(entries []*entry, status ice.ManifestEntryStatus) []row {
	rows := make([]row, len(entries))
	for i, e := range entries {
		rows[i] = row{e, status}
	}
	return rows
}

func (p *producer) writeManifest(ctx context.Context, content ice.ManifestContent, rows []row) error {
	var encoded bytes.Buffer
	// iceberg-go leaves referenced_data_file out of version 2, and has it in version 3.
	encodedAs := p.formatVersion()
	if content == ice.ManifestContentDeletes {
		encodedAs = vectorsVersion
	}
	w, err := ice.NewManifestWriter(encodedAs, &encoded, p.spec, p.schema, p.snapshotID, ice.WithManifestWriterContent(content))
	if err != nil {
		return err
	}
	for _, r := range rows {
		if err := p.writeRow(w, r); err != nil {
			return fmt.Errorf("the manifest entry for %s: %w", r.file.Path, err)
		}
	}
	if err := w.Close(); err != nil {
		return err
	}
	data := fixVersion(fixScale(encoded.Bytes()), encodedAs, p.formatVersion())
	location, err := p.writeAvro(ctx, "", data, "-m0")
	if err != nil {
		return err
	}
	listed, err := w.ToManifestFile(location, int64(len(data)))
	if err == nil {
		p.manifests = append(p.manifests, fixListed(listed, p.formatVersion()))
	}
	return err
}

// Avro's deflate blocks have no checksum, and one flipped bit in a manifest can
// bring deleted rows back. So the names of Tarn's Avro files hold one.
var avroChecksum = regexp.MustCompile(`-crc([0-9a-f]{8})(-m0)?\.avro$`)

func checksumText(data []byte) string { return fmt.Sprintf("%08x", checksummed.Checksum(data)) }

func (p *producer) writeAvro(ctx context.Context, prefix string, data []byte, suffix string) (location string, _ error) {
	return p.writeFile(ctx, metadataDir, prefix+"%s-crc"+checksumText(data)+suffix+".avro", data)
}

func (p *producer) writeRow(w *ice.ManifestWriter, r row) error {
	e := *r.entry
	if r.status == ice.EntryStatusDELETED {
		e.file.Stats = nil // Bounds would keep an erased value in the table.
	}
	file, err := p.codec.encode(p.spec, &e)
	if err != nil {
		return err
	}
	if r.status == ice.EntryStatusADDED {
		// It inherits its sequence number and row ids from the manifest list.
		return w.Add(ice.NewManifestEntry(r.status, &p.snapshotID, nil, nil, file))
	}
	stored := ice.NewManifestEntry(r.status, &r.snapshotID, &r.sequence, r.fileSequence, file)
	if r.status == ice.EntryStatusDELETED {
		return w.Delete(stored)
	}
	return w.Existing(stored)
}

// writeSnapshot writes the manifest list that follows base. Only the list depends
// on base's sequence number and next row id, so a retry reuses the manifests.
func (p *producer) writeSnapshot(ctx context.Context, base *version) (*table.Snapshot, error) {
	s := &table.Snapshot{
		SnapshotID:     p.snapshotID,
		SequenceNumber: base.LastSequenceNumber() + 1,
		// Readers refuse a history that runs backwards, as a clock may.
		TimestampMs: max(p.env.Now().UnixMilli(), base.LastUpdatedMillis()),
	}
	if p.parent != nil {
		s.ParentSnapshotID = &p.parent.SnapshotID
	}
	var encoded bytes.Buffer
	var w *ice.ManifestListWriter
	var err error
	if p.formatVersion() < vectorsVersion {
		w, err = ice.NewManifestListWriterV2(&encoded, s.SnapshotID, s.SequenceNumber, s.ParentSnapshotID)
	} else {
		s.FirstRowID = new(base.NextRowID())
		w, err = ice.NewManifestListWriterV3(&encoded, s.SnapshotID, s.SequenceNumber, *s.FirstRowID, s.ParentSnapshotID)
	}
	if err != nil {
		return nil, err
	}
	if err := errors.Join(w.AddManifests(p.manifests), w.Close()); err != nil {
		return nil, err
	}
	if s.FirstRowID != nil {
		s.AddedRows = new(*w.NextRowID() - *s.FirstRowID)
	}
	s.ManifestList, err = p.writeAvro(ctx, fmt.Sprintf("snap-%d-", p.snapshotID), encoded.Bytes(), "")
	return s, err
}
