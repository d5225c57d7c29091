package snapshot

import (
	"context"
	"encoding/binary"
	"errors"
	"runtime"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/storage/extsort"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// writeChangelog gives the commit, if its format has streaming readers, the files that
// take them from what they have been told to the commit's rows.
func (r *round) writeChangelog(ctx context.Context, head lake.Head) (err error) {
	table, streamed := r.Lake.(lake.Streamed)
	if !streamed || r.commit.Relocate {
		return nil
	}
	if !r.commit.Replace || r.bringsDefault() {
		r.commit.Changelog, err = r.changelogFiles(ctx, table, head)
	}
	// The snapshot has the rows that it retracts, and the bounds of the files that it removes.
	r.next.Emptied = len(r.commit.Changelog)+len(r.commit.Removed) > 0 || r.commit.Restore != nil
	return err
}

// bringsDefault reports whether the commit rewrites every file, for a default that streams have not had.
// To them, a backfill of adopted files alone is a compaction.
func (r *round) bringsDefault() bool {
	return r.job.is(backfilling) && r.settings.needsBackfill(r.from.oldestSchema)
}

func (r *round) changelogFiles(ctx context.Context, table lake.Streamed, head lake.Head) ([]lake.ChangelogFile, error) {
	if outside, err := r.rowsChangedOutside(ctx); err != nil {
		return nil, err
	} else if outside || r.bringsDefault() {
		c := r.newChanges(table)
		defer c.sorter.Close()
		if err := c.addAll(ctx, head); err != nil {
			return nil, err
		}
		return c.write(ctx)
	}
	return concatInParallel(ctx, len(r.cuts), min(runtime.GOMAXPROCS(0), mostSorters), func(ctx context.Context, bucket int) ([]lake.ChangelogFile, error) {
		return r.tailChangelog(ctx, table, bucket)
	})
}

// rowsChangedOutside reports whether streams may hold other rows than those of the snapshot that the round starts from.
func (r *round) rowsChangedOutside(ctx context.Context) (bool, error) {
	if r.commit.Restore != nil || !r.adopting {
		return r.commit.Restore != nil, nil
	}
	// What can be adopted only moves rows and deletes them.
	own, err := r.filesOf(ctx, r.from, r.commit.Columns)
	return liveRows(own) != liveRows(r.foreign), err
}

func liveRows(files []lake.DataFile) (rows int64) {
	for _, file := range files {
		rows += file.Rows - file.Deletes.Rows
	}
	return rows
}

// tailChangelog writes one tablet's changes. If those are only inserts, as in a first load, the new data files say it all.
func (r *round) tailChangelog(ctx context.Context, table lake.Streamed, bucket int) (files []lake.ChangelogFile, err error) {
	cut := r.cuts[bucket]
	added := slices.DeleteFunc(slices.Clone(r.commit.Added), func(f lake.DataFile) bool { return f.Bucket != bucket })
	if cut.Lake.Count() == 0 && liveRows(added) == cut.TailRows-cut.Log.Count() {
		files = make([]lake.ChangelogFile, len(added))
		for i := 0; i < len(added) && err == nil; i++ {
			files[i], err = lake.CloneAsChangelog(ctx, r.Store, table, r.commit.Columns, added[i])
		}
		return files, err
	}
	c := r.newChanges(table)
	defer c.sorter.Close()
	if err := c.addTail(ctx, bucket); err != nil {
		return nil, err
	}
	return c.write(ctx)
}

// changes sorts versions of rows by bucket, partition and key.
type changes struct {
	*round
	table      lake.Streamed
	sorter     *extsort.Sorter
	partitions *partitioner
	key, value []byte
	// filled are the columns whose default the commit writes into the files. Streams have read nulls there.
	filled schema.Schema
}

func (r *round) newChanges(table lake.Streamed) *changes {
	c := &changes{
		round: r, table: table, sorter: extsort.New(r.sorting(r.settings)), partitions: newPartitioner(r.settings.Codec.Layout, r.Layout.Partitions),
	}
	if r.bringsDefault() || r.rewritten != nil {
		c.filled.Fields = r.settings.unfilled(r.from.oldestSchema)
	}
	return c
}

// appendFileKey appends bytes that are equal for the rows that can share a file.
func (c *changes) appendFileKey(dst []byte, bucket int, row []byte) []byte {
	return c.partitions.appendKey(binary.BigEndian.AppendUint32(dst, uint32(bucket)), row)
}

func (c *changes) add(bucket int, v version) error {
	c.key, c.value = c.settings.Codec.AppendKey(c.appendFileKey(c.key[:0], bucket, v.row), v.row), v.appendTo(c.value[:0])
	return c.sorter.Add(c.key, c.value)
}

// addTail leaves out the rows that were both made and retracted since the last round.
func (c *changes) addTail(ctx context.Context, bucket int) error {
	cut, codec := c.cuts[bucket], c.settings.Codec
	return c.term.Tablet(bucket).Changes(ctx, cut.Start, cut.End, func(r tablet.Record) error {
		switch {
		case r.Op.Retracts() && r.RowID < ids.RowID(cut.Start):
			return c.add(bucket, version{role: replaced, row: codec.Upgrade(r.Row)})
		case !r.Op.Retracts() && !cut.Log.Contains(r.RowID):
			return c.add(bucket, version{role: committed, row: codec.Upgrade(r.Row)})
		}
		return nil
	})
}

// addAll adds what other engines have done, and then what the commit does.
func (c *changes) addAll(ctx context.Context, head lake.Head) error {
	if err := c.addOutside(ctx, head); err != nil {
		return err
	} else if err := c.addAnnounced(ctx); err != nil {
		return err
	} else if c.rewritten != nil || c.bringsDefault() {
		return c.addRewrite(ctx)
	}
	for bucket := range c.cuts {
		if err := c.addTail(ctx, bucket); err != nil {
			return err
		}
	}
	return nil
}

// ignoreUnreadable lets a recovery go on without the files that it is there to leave behind.
func ignoreUnreadable(err error) error { return errs.Ignore(err, errs.ErrCorrupt, errs.ErrStopped) }

func (c *changes) adder(as role) func(fileRows) error {
	return func(found fileRows) (err error) {
		for i := 0; i < len(found.rows) && err == nil; i++ {
			err = c.add(c.settings.BucketOf(found.rows[i]), version{role: as, row: found.rows[i]})
		}
		return err
	}
}

// addOwn adds what can be had of a file of Tarn's last snapshot. A nil skip means that its deletion vector is lost.
func (c *changes) addOwn(ctx context.Context, file lake.DataFile, skip *roaring.Bitmap, as role) (err error) {
	if how := (reading{codec: c.settings.Codec}); c.rewritten == nil {
		err = c.salvage(ctx, c.term, how, c.from, file, skip, c.adder(as))
	} else if skip != nil {
		// The table's own tablets may not open, and their RowIds may be lost.
		err = c.readFile(ctx, how, file, skip, c.adder(as))
	}
	return ignoreUnreadable(err)
}

// addOutside adds the rows by which the head differs from Tarn's last snapshot. A head that cannot be read counts as empty.
func (c *changes) addOutside(ctx context.Context, head lake.Head) error {
	d := &difference{Storage: c.Storage, tablets: c.term, from: c.from, settings: c.settings}
	err := d.survey(ctx, head.Current.ID)
	if err != nil && ignoreUnreadable(err) == nil {
		d.leaving, d.arriving = nil, nil
		err = ignoreUnreadable(d.survey(ctx, ids.NoSnapshot))
	}
	how := reading{codec: c.settings.Codec}
	for i := 0; i < len(d.leaving) && err == nil; i++ {
		err = c.addOwn(ctx, d.leaving[i].DataFile, d.leaving[i].skip, takenOutside)
	}
	for i := 0; i < len(d.arriving) && err == nil; i++ {
		err = ignoreUnreadable(c.readFile(ctx, how, d.arriving[i].DataFile, d.arriving[i].skip, c.adder(addedOutside)))
	}
	return err
}

// addAnnounced adds the records of other engines' changelogs since Tarn's last snapshot, which streams have had.
func (c *changes) addAnnounced(ctx context.Context) error {
	timeline, err := c.table.Timeline(ctx)
	if err != nil {
		return ignoreUnreadable(err)
	}
	how := reading{codec: c.settings.Codec, extra: []schema.Field{lake.KindField(c.table, c.commit.Columns)}}
	var earlier uint64
	for _, s := range timeline {
		if s.ID <= c.from.ID {
			continue
		}
		files, err := c.table.Changelog(ctx, s.ID)
		for i := 0; i < len(files) && err == nil; i++ {
			err = c.readFile(ctx, how, files[i], nil, func(found fileRows) (err error) {
				kinds := found.extra[0].(*array.Int32)
				for j := 0; j < len(found.rows) && err == nil; j++ {
					v := version{role: announced, order: earlier + uint64(found.positions[j]) + 1, row: found.rows[j]}
					if changelog.Op(kinds.Value(j)).Retracts() {
						v.role = withdrawn
					}
					err = c.add(c.settings.BucketOf(v.row), v)
				}
				return err
			})
			earlier += uint64(files[i].Rows)
		}
		if err := ignoreUnreadable(err); err != nil {
			return err
		}
	}
	return nil
}

// addRewrite adds every row that is written again, and every old one that a file or a tablet's changelog can still give.
func (c *changes) addRewrite(ctx context.Context) error {
	how := reading{codec: c.settings.Codec}
	old, err := c.filesOf(ctx, c.from, c.commit.Columns)
	if err := ignoreUnreadable(err); err != nil {
		return err
	}
	for _, file := range old {
		skip, err := c.Lake.ReadDeletes(ctx, file)
		if err = ignoreUnreadable(err); err == nil {
			err = c.addOwn(ctx, file, skip, replaced)
		}
		if err != nil {
			return err
		}
	}
	for bucket, t := range c.rewritten {
		start := c.from.Bases[bucket].Tiered
		err := t.Changes(ctx, start, t.Visible(), func(r tablet.Record) error {
			if !r.Op.Retracts() || r.RowID >= ids.RowID(start) {
				return nil
			}
			return c.add(bucket, version{role: replaced, row: how.codec.Upgrade(r.Row)})
		})
		if ignoreUnreadable(err) != nil && !errors.Is(err, errs.ErrInvalid) {
			return err
		}
	}
	for _, file := range c.commit.Added {
		if err := c.readFile(ctx, how, file, c.commit.Deletes[file.Path], c.adder(committed)); err != nil {
			return err
		}
	}
	return nil
}
