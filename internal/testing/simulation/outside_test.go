package simulation

import (
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/internal/testing/simdisk"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/laketest"
)

// outsider is another engine. No fault touches it.
type outsider struct {
	store  *currentDisk
	format lake.Format
	table  lake.Table
	doings
}

type doings struct {
	// inserted is a row that it has added, and that no recovery has yet dealt with.
	inserted row
	// toAdopt says how that will be done.
	toAdopt bool
	// usedIDs counts its inserts, each of which has an id of its own.
	usedIDs int
}

func (o *outsider) connect(format string, disk *simdisk.Disk, e env.Env) {
	if o.store == nil {
		o.store = &currentDisk{}
		o.format = laketest.New(format, o.store, e)
	}
	o.store.Store = store.NewFolder(disk, lakeArea, e)
}

// currentDisk lets the outsider keep what it has read when a crash replaces the disk.
type currentDisk struct{ store.Store }

// transaction is a commit of the outsider's in the making.
type transaction struct {
	*history
	lake.Commit
	// files are the head's, shuffled. There is at least one.
	files []lakeFile
}

// outsideCommit makes the commit that edit describes, unless edit returns false.
func (h *history) outsideCommit(what string, edit func(*transaction) bool) {
	if h.outside.inserted.exists() || !h.subscribe() || !h.canLookAtLake() {
		return
	}
	head, schemas := must(h.lake().Head(ctx)), h.table.Definition().Schemas
	// A crash in a Paimon backfill can leave the lake with columns that are none of Tarn's schemas, and this engine knows no others.
	if head.Current.ID != ids.NoSnapshot && slices.ContainsFunc(must(h.lake().Files(ctx, head.Current.ID, h.table.Definition().Schema())),
		func(f lake.DataFile) bool { return f.SchemaID > head.SchemaID }) {
		return
	}
	known := slices.IndexFunc(schemas, func(s *schema.Schema) bool { return s.ID == head.SchemaID })
	t := &transaction{h, lake.Commit{Base: head, Columns: schemas[known], Deletes: map[string]*roaring.Bitmap{}}, nil}
	t.files = slices.DeleteFunc(h.readLake(head.Current.ID, t.Columns), func(f lakeFile) bool { return f.live() == nil })
	// Names are drawn by racing writers, so they are no order to shuffle from.
	slices.SortFunc(t.files, func(a, b lakeFile) int { return a.live()[0].key() - b.live()[0].key() })
	h.Shuffle(len(t.files), func(i, j int) { t.files[i], t.files[j] = t.files[j], t.files[i] })
	if len(t.files) == 0 || !edit(t) {
		return
	}
	committed := must(laketest.CommitOutside(ctx, h.format, h.outside.store, h.env, h.table.Definition().Layout(), t.Commit))
	h.logf("another engine commits %s as snapshot %d", what, committed.ID)
	h.counts["outside "+what]++
}

// add writes rows, in no order, into the partition of like.
func (t *transaction) add(like lakeFile, rows []row) {
	if len(rows) == 0 {
		return
	}
	t.Shuffle(len(rows), func(i, j int) { rows[i], rows[j] = rows[j], rows[i] })
	spec := lake.NewFile{Columns: t.Columns, Bucket: like.Bucket, Partition: like.Partition, RowGroupRows: 5}
	batches := slices.Values([]arrow.RecordBatch{encode(t.Columns.Fields, rows, false)})
	t.Added = append(t.Added, must(lake.WriteFile(ctx, t.outside.store, t.lake(), spec, batches)))
}

func (h *history) outsideRewrite() {
	h.outsideCommit("rewrites", func(t *transaction) bool {
		first := t.files[0]
		inputs := slices.DeleteFunc(t.files, func(f lakeFile) bool { return f.Bucket != first.Bucket || !slices.Equal(f.Partition, first.Partition) })
		inputs = inputs[:1+h.IntN(len(inputs))]
		rows := liveRows(inputs)
		cut := pick(h, 0, h.IntN(len(rows)))
		t.add(first, rows[:cut])
		t.add(first, rows[cut:])
		t.Removed = pathsOf(inputs)
		return true
	})
}

// outsideDelete deletes by a deletion vector, by a rewrite, or by dropping a file.
func (h *history) outsideDelete() {
	h.outsideCommit("deletes", func(t *transaction) bool {
		file := t.files[0]
		if h.buckets[file.Bucket].openDoubts() > 0 {
			return false // The subscriber might not know which rows are current.
		}
		tiered, whole := ids.RowID(offsetsOf(t.Base.Tarn)[file.Bucket]), h.oneIn(5)
		var doomed []int
		for position, r := range file.rows {
			if (whole || h.oneIn(3)) && file.masked.CheckedAdd(uint32(position)) && h.subscriber.newest.rowIDs[r.key()] < tiered {
				doomed = append(doomed, r.key())
			}
		}
		if !file.masked.IsEmpty() && h.oneIn(2) {
			t.Deletes[file.Path] = file.masked
		} else {
			t.Removed = []string{file.Path}
			t.add(file, file.live())
		}
		h.logf("another engine deletes the current rows of keys %v", doomed)
		var fileOf [keys]uint8
		for i, own := range h.readLake(t.Base.Tarn.ID, t.Columns) {
			for _, r := range own.live() {
				fileOf[r.key()] = uint8(i + 1)
			}
		}
		h.buckets[file.Bucket].update(func(w *world) {
			for _, key := range doomed {
				if w.rows[key].exists() {
					w.doomed[key] = fileOf[key]
				}
			}
		})
		return true
	})
}

func (h *history) outsideInsert() {
	h.outsideCommit("inserts", func(t *transaction) bool {
		if t.Base.Current.ID != t.Base.Tarn.ID {
			return false // A revert would undo more than the insert.
		}
		file := t.files[0]
		r := file.live()[0]
		for h.outside.usedIDs < ownIDs {
			r[idField] = value(ownIDs + h.outside.usedIDs)
			if h.outside.usedIDs++; h.bucketOf[r.key()] == file.Bucket {
				t.add(file, []row{r})
				h.outside.inserted, h.outside.toAdopt = r, h.oneIn(2)
				return true
			}
		}
		return false
	})
}
