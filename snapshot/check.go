package snapshot

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/internal/storage/extsort"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/tablet"
)

// Damage is what cannot be read of one bucket's share of a snapshot.
type Damage struct {
	Files, SSTs []DamagedFile
	Tombstones  error
}

// DamagedFile is a data file whose rows, deletion vector or SST cannot be read.
type DamagedFile struct {
	lake.DataFile
	ID    ids.FileID
	Cause error
}

// checkFile reads a data file's live rows, and its deletion vector.
func (s *Storage) checkFile(ctx context.Context, file lake.DataFile, codec *row.Codec) error {
	skip, err := s.Lake.ReadDeletes(ctx, file)
	if err != nil {
		return err
	}
	// Other engines read the format's own columns.
	extra := slices.Clone(s.Lake.LineageFields())
	for _, column := range s.Lake.SystemColumns(codec.Schema) {
		column.Required = false
		extra = append(extra, column.Field)
	}
	return s.readFile(ctx, reading{codec: codec, extra: extra}, file, skip, func(fileRows) error { return nil })
}

// Examine reads all that a snapshot has of a bucket. It is ErrCorrupt if the snapshot's files cannot even be listed.
func (s *Storage) Examine(ctx context.Context, snapshot *Readable, bucket int) (damage Damage, err error) {
	settings := s.Settings()
	files, err := s.filesOf(ctx, snapshot, settings.Codec.Schema)
	if err != nil {
		return damage, err
	}
	for _, file := range files {
		if file.Bucket != bucket {
			continue
		}
		note := func(list *[]DamagedFile, cause error) error {
			if cause != nil {
				*list = append(*list, DamagedFile{file, snapshot.files[file.Path].ID, cause})
			}
			return errs.Ignore(cause, errs.ErrCorrupt)
		}
		err := note(&damage.Files, s.checkFile(ctx, file, settings.Codec))
		if err == nil && snapshot.Lost == nil {
			_, cause := s.rowIDsOf(ctx, snapshot, file.Path)
			err = note(&damage.SSTs, cause)
		}
		if err != nil {
			return damage, err
		}
	}
	damage.Tombstones = s.readTombstones(ctx, snapshot.manifest.Tablets[bucket].Tombstones, settings, func(tablet.TombstoneRecord) error { return nil })
	return damage, errs.Ignore(damage.Tombstones, errs.ErrCorrupt)
}

// mostNamed is how many differing keys a comparison names.
const mostNamed = 20

// CompareKV names the keys for which a tablet's KV is not the snapshot with the changelog after it.
func (s *Storage) CompareKV(ctx context.Context, snapshot *Readable, bucket int, t *tablet.Tablet) (differences []string, err error) {
	cursor, end, codec := t.VisibleRows()
	defer cursor.Close()
	sorter := extsort.New(s.sorting(s.Settings()))
	defer sorter.Close()
	var key, value []byte
	adder := func(inKV byte) func([][]byte, []ids.RowID) error {
		return func(rows [][]byte, rowIDs []ids.RowID) (err error) {
			for i := 0; i < len(rows) && err == nil; i++ {
				r := codec.Upgrade(rows[i])
				key, value = codec.AppendKey(key[:0], r), append(binary.LittleEndian.AppendUint64(append(value[:0], inKV), uint64(rowIDs[i])), r...)
				err = sorter.Add(key, value)
			}
			return err
		}
	}
	if err := errors.Join(s.readView(ctx, snapshot, bucket, t, end, codec, adder(0)), cursor.Select(nil, adder(1))); err != nil {
		return nil, err
	}
	sorted, count := sorter.Sorted(), 0
	for more := sorted.Next(); more; {
		var sides [2][][]byte
		for key = append(key[:0], sorted.Key...); more && bytes.Equal(key, sorted.Key); more = sorted.Next() {
			sides[sorted.Value[0]] = append(sides[sorted.Value[0]], bytes.Clone(sorted.Value[1:]))
		}
		if difference := differenceOf(codec, sides[0], sides[1]); difference != "" {
			count++
			if count <= mostNamed {
				differences = append(differences, difference)
			}
		}
	}
	if count > mostNamed {
		differences = append(differences, fmt.Sprintf("%d more keys differ", count-mostNamed))
	}
	return differences, sorted.Err()
}

// readView visits the rows of a bucket at end, with masks that owe nothing to the index.
func (s *Storage) readView(ctx context.Context, snapshot *Readable, bucket int, t *tablet.Tablet, end ids.Offset, codec *row.Codec, visit func([][]byte, []ids.RowID) error) error {
	base := snapshot.Bases[bucket]
	masks, err := t.MasksFromSSTs(ctx, base.Tiered, end, base.Files)
	if err != nil {
		return err
	}
	if err := s.readBucket(ctx, snapshot, bucket, codec, masks.Lake, visit); err != nil {
		return err
	}
	return t.LiveRows(ctx, base.Tiered, end, masks.Log, visit)
}

// differenceOf compares what a scan and the KV have for one key. Each is a RowId and a row.
func differenceOf(codec *row.Codec, scanned, stored [][]byte) string {
	rowID := binary.LittleEndian.Uint64
	switch {
	case len(scanned) > 1:
		return fmt.Sprintf("key %s has %d rows in the lake and the changelog", keyText(codec, scanned[0][8:]), len(scanned))
	case len(scanned) == 0:
		return fmt.Sprintf("key %s is in the KV, as RowId %d, and not in the lake or the changelog", keyText(codec, stored[0][8:]), rowID(stored[0]))
	case len(stored) != 1:
		return fmt.Sprintf("key %s is in the lake or the changelog, as RowId %d, and not in the KV", keyText(codec, scanned[0][8:]), rowID(scanned[0]))
	case rowID(scanned[0]) != rowID(stored[0]):
		return fmt.Sprintf("key %s has RowId %d in the KV, and %d in the lake or the changelog", keyText(codec, stored[0][8:]), rowID(stored[0]), rowID(scanned[0]))
	case bytes.Equal(scanned[0], stored[0]) || equalButForNaNs(codec, scanned[0][8:], stored[0][8:]):
		return ""
	}
	return fmt.Sprintf("key %s has other values in the KV than in the lake", keyText(codec, stored[0][8:]))
}

func equalButForNaNs(codec *row.Codec, a, b []byte) bool {
	batch := codec.NewDecoder(codec.Schema.Fields).Decode([][]byte{a, b})
	defer batch.Release()
	encoded, err := reading{codec: codec, compared: true}.encode(batch)
	return err == nil && bytes.Equal(encoded.Rows[0], encoded.Rows[1])
}

func keyText(codec *row.Codec, r []byte) string {
	var values []string
	for _, column := range codec.KeyColumns() {
		values = append(values, text.Quote(string(text.Append(nil, codec.Schema.Fields[column].Type, codec.Value(r, column)))))
	}
	return "(" + strings.Join(values, ", ") + ")"
}

// ChangelogDamage is what cannot be read of the changelog files of Tarn's snapshots.
type ChangelogDamage struct {
	// Last is the newest snapshot with such damage.
	Last   ids.SnapshotID
	Causes []error
}

// ExamineChangelogs reads all of Tarn's changelog files that a streaming reader may yet need.
func (s *Storage) ExamineChangelogs(ctx context.Context) (damage ChangelogDamage, err error) {
	table, streamed := s.Lake.(lake.Streamed)
	if !streamed {
		return damage, nil
	}
	timeline, err := table.Timeline(ctx)
	if err != nil {
		return damage, err
	}
	columns := s.Settings().Codec.Schema
	fields := slices.Clone(columns.Fields)
	for _, column := range table.SystemColumns(columns) {
		fields = append(fields, column.Field)
	}
	// A retraction of a row that is older than a column has a null there.
	for i := range fields {
		fields[i].Required = false
	}
	for _, snap := range timeline {
		if snap.Properties[ManifestProperty] == "" {
			continue
		}
		files, cause := table.Changelog(ctx, snap.ID)
		for i := 0; i < len(files) && cause == nil; i++ {
			cause = s.checkChangelog(ctx, files[i], fields)
		}
		if errors.Is(cause, errs.ErrCorrupt) {
			damage.Last, damage.Causes = snap.ID, append(damage.Causes, fmt.Errorf("the changelog of snapshot %d: %w", snap.ID, cause))
		} else if cause != nil {
			return damage, cause
		}
	}
	return damage, nil
}

func (s *Storage) checkChangelog(ctx context.Context, file lake.DataFile, fields []schema.Field) error {
	reader, err := lake.OpenFile(ctx, s.Store, file)
	if err != nil {
		return err
	}
	defer func() { _ = reader.Close() }()
	for group := range reader.RowGroups() {
		err := reader.Read(group, fields, nil, func(batch arrow.RecordBatch) error {
			batch.Release()
			return ctx.Err()
		})
		if err != nil {
			return fmt.Errorf("%s: %w", file.Path, err)
		}
	}
	return nil
}
