package simulation

import (
	"slices"
	"strconv"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/snapshot"
)

// lakeFile is a data file as another engine reads it.
type lakeFile struct {
	lake.DataFile
	rows   []row
	masked *roaring.Bitmap
}

func (f lakeFile) live() (rows []row) {
	for position, r := range f.rows {
		if !f.masked.ContainsInt(position) {
			rows = append(rows, r)
		}
	}
	return rows
}

func liveRows(files []lakeFile) (rows []row) {
	for _, f := range files {
		rows = append(rows, f.live()...)
	}
	return rows
}

func pathsOf(files []lakeFile) (paths []string) {
	for _, f := range files {
		paths = append(paths, f.Path)
	}
	return paths
}

func (h *history) lake() lake.Table {
	if h.outside.table == nil {
		h.outside.table = h.outside.format.Open(h.table.Definition().Layout())
	}
	return h.outside.table
}

func (h *history) canLookAtLake() bool { return !h.crashed() && !h.full }

func (h *history) readLake(id ids.SnapshotID, columns *schema.Schema) (files []lakeFile) {
	if id == ids.NoSnapshot {
		return nil
	}
	for _, listed := range must(h.lake().Files(ctx, id, columns)) {
		file := lakeFile{DataFile: listed, masked: roaring.New()}
		if listed.Deletes.Rows > 0 {
			file.masked.Or(must(h.lake().ReadDeletes(ctx, listed)))
		}
		reader := must(lake.OpenFile(ctx, h.outside.store, listed))
		for group := range reader.RowGroups() {
			check(reader.Read(group, columns.Fields, nil, func(batch arrow.RecordBatch) error {
				defer batch.Release()
				file.rows = appendRows(file.rows, columns.Fields, batch)
				return nil
			}))
		}
		check(reader.Close())
		files = append(files, file)
	}
	return files
}

func offsetsOf(s lake.Snapshot) (offsets []ids.Offset) {
	for text := range strings.FieldsFuncSeq(s.Properties[snapshot.OffsetsProperty], func(r rune) bool { return r == ',' }) {
		offsets = append(offsets, ids.Offset(must(strconv.Atoi(text))))
	}
	return offsets
}

// checkSnapshot requires that a snapshot of Tarn's be the table at its offsets (R8).
func (h *history) checkSnapshot(s lake.Snapshot) {
	h.logf("read snapshot %d in the lake", s.ID)
	rows := liveRows(h.readLake(s.ID, h.table.Definition().Schema()))
	expectRows("the snapshot", h.fields(), rows, &h.subscriber.at(offsetsOf(s)).rows)
}

func (h *history) checkLake() {
	if h.subscribe() && h.canLookAtLake() {
		h.checkSnapshot(must(h.lake().Head(ctx)).Tarn)
	}
}

// checkOldSnapshot requires that a snapshot be whole for as long as the lake lists it.
func (h *history) checkOldSnapshot() {
	if !h.subscribe() || !h.canLookAtLake() {
		return
	}
	if own := slices.DeleteFunc(must(h.lake().Snapshots(ctx)), func(s lake.Snapshot) bool { return offsetsOf(s) == nil }); len(own) > 0 {
		h.checkSnapshot(pick(h, own...))
	}
}

func (h *history) checkAllTiered() {
	rows := liveRows(h.readLake(must(h.lake().Head(ctx)).Current.ID, h.table.Definition().Schema()))
	h.see("the lake after the last round", rows, all, all)
}
