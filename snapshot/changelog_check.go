package snapshot

import (
	"context"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake"
)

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
		if ok, err := sound(cause); err != nil {
			return damage, err
		} else if !ok {
			damage.Last, damage.Causes = snap.ID, append(damage.Causes, fmt.Errorf("the changelog of snapshot %d: %w", snap.ID, cause))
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
