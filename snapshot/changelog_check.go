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
func (c *Coordinator) ExamineChangelogs(ctx context.Context) (damage ChangelogDamage, err error) {
	table, streamed := c.Lake.(lake.Streamed)
	if !streamed {
		return damage, nil
	}
	timeline, err := table.Timeline(ctx)
	if err != nil {
		return damage, err
	}
	columns := c.Settings().Codec.Schema
	fields := slices.Clone(columns.Fields)
	for _, column := range table.SystemColumns(columns) {
		fields = append(fields, column.Field)
	}
	// A retraction of a row that is older than a column has a null there.
	for i := range fields {
		fields[i].Required = false
	}
	for _, s := range timeline {
		if s.Properties[ManifestProperty] == "" {
			continue
		}
		files, cause := table.Changelog(ctx, s.ID)
		for i := 0; i < len(files) && cause == nil; i++ {
			cause = c.checkChangelog(ctx, files[i], fields)
		}
		if ok, err := sound(cause); err != nil {
			return damage, err
		} else if !ok {
			damage.Last, damage.Causes = s.ID, append(damage.Causes, fmt.Errorf("the changelog of snapshot %d: %w", s.ID, cause))
		}
	}
	return damage, nil
}

func (c *Coordinator) checkChangelog(ctx context.Context, file lake.DataFile, fields []schema.Field) error {
	reader, err := lake.OpenFile(ctx, c.Store, file)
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

// ExpireChangelogs expires the snapshots up to last. A stream that has yet to read
// them then fails, where one that found a snapshot without its changelog would miss changes.
func (c *Coordinator) ExpireChangelogs(ctx context.Context, last ids.SnapshotID) error {
	done, err := c.turn.take(ctx)
	if err != nil {
		return err
	}
	defer done()
	c.expiring.Lock()
	defer c.expiring.Unlock()
	err = retryConflicts(func() error {
		head, err := c.Lake.Head(ctx)
		if err != nil {
			return err
		}
		return c.Lake.Expire(ctx, lake.Expiry{Base: head, Pins: c.pins(head)})
	})
	if err != nil {
		return err
	}
	return c.Lake.(lake.Streamed).ExpireThrough(ctx, last)
}
