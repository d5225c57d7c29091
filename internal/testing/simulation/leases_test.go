package simulation

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/unionread"
)

// lease is a read that was planned, and is carried out some operations later (R7).
type lease struct {
	plan     *unionread.Plan
	snapshot ids.SnapshotID
	fields   []schema.Field
	want     *version
}

func (h *history) takeLease() {
	const most = 3
	if len(h.leases) == most || !h.subscribe() {
		return
	}
	l := lease{snapshot: h.table.Readable(), fields: h.fields(), want: h.subscriber.now()}
	h.logf("lease snapshot %d", l.snapshot)
	h.attempt("read", func() (err error) {
		if l.plan, err = h.table.Plan(ctx, api.Query{RowID: true}); err == nil {
			h.leases = append(h.leases, l)
		}
		return err
	})
}

func (h *history) releaseLeases() {
	for _, l := range h.leases {
		l.plan.Release()
	}
	h.leases = nil
}

func (h *history) useLease() {
	if len(h.leases) == 0 {
		return
	}
	i := h.IntN(len(h.leases))
	l := h.leases[i]
	h.logf("read leased snapshot %d", l.snapshot)
	if h.checkOldMasks(l.snapshot); l.snapshot != h.table.Readable() {
		h.counts["leases that outlived a switch"]++
	}
	h.leases = slices.Delete(h.leases, i, i+1)
	var rows []row
	var rowIDs []ids.RowID
	keep := func(batch arrow.RecordBatch) {
		rows = appendRows(rows, l.fields, batch)
		for i := range int(batch.NumRows()) {
			rowIDs = append(rowIDs, ids.RowID(valueAt(batch.Column(len(l.fields)), i)))
		}
	}
	inSplits := h.oneIn(2)
	if !h.attempt("read", func() error {
		if !inSplits {
			return visit(l.plan.Scan(ctx, func() {}), nil)(keep)
		}
		defer l.plan.Release()
		for _, split := range must(l.plan.Splits(2)) {
			if err := visit(h.table.ReadSplit(ctx, split))(keep); err != nil {
				return err
			}
		}
		return nil
	}) {
		return
	}
	expectRows("the leased read", l.fields, rows, &l.want.rows)
	for i, r := range rows {
		if want := l.want.rowIDs[r.key()]; rowIDs[i] != want {
			failf("the leased read gives %v the RowId %d, not %d", r, rowIDs[i], want)
		}
	}
}

// checkOldMasks requires that the masks of a leased snapshot make it the table as it is now.
func (h *history) checkOldMasks(id ids.SnapshotID) {
	if !h.subscribe() || !h.canLookAtLake() {
		return
	}
	files := h.readLake(id, h.table.Definition().Schema())
	var rows []row
	for bucket := range h.buckets {
		own := slices.DeleteFunc(slices.Clone(files), func(f lakeFile) bool { return f.Bucket != bucket })
		var masks unionread.Masks
		if !h.attempt("read", func() (err error) {
			masks, err = h.table.GetLakeDvSnapshot(ctx, id, bucket, pathsOf(own), tablet.Now)
			return err
		}) {
			return
		}
		for _, file := range own {
			if dead := masks.Lake[file.Path]; dead != nil {
				file.masked.Or(dead)
			}
			rows = append(rows, file.live()...)
		}
		for _, r := range h.subscriber.newest.list() {
			if h.bucketOf[r.key()] == bucket && h.subscriber.newest.rowIDs[r.key()] >= ids.RowID(masks.Start) {
				rows = append(rows, r)
			}
		}
	}
	expectRows("the leased snapshot under today's masks", h.fields(), rows, &h.subscriber.newest.rows)
}
