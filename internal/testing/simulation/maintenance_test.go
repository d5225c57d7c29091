package simulation

import (
	"errors"
	"strings"
	"time"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/snapshot"
)

func (h *history) round() {
	h.logf("round")
	var result api.TierResult
	if !h.attempt("round", func() (err error) {
		result, err = h.table.Tier(ctx)
		return err
	}) {
		return
	}
	if result.Committed {
		h.checkLake()
	}
}

// unlessOutrun passes a compaction that gave way to another engine's. It never loses to ingest.
func (h *history) unlessOutrun(err error) error {
	if errors.Is(err, snapshot.ErrAbandoned) && h.counts["outside rewrites"]+h.counts["outside deletes"] > 0 {
		return nil
	}
	return err
}

func (h *history) compact() {
	if !h.oneIn(3) {
		h.compactFiles(h.oneIn(2))
		return
	}
	// One that nobody asked for has no round before it.
	h.logf("compact at once")
	if h.attempt("compact", func() error {
		columns := h.table.Definition().Schema().ID
		_, err := h.table.RunCompaction(ctx, h.table.Leadership.Term(), snapshot.Full)
		if h.table.Definition().Schema().ID != columns { // It gives way to the backfill of a new default.
			err = errs.Ignore(err, snapshot.ErrAbandoned)
		}
		return h.unlessOutrun(err)
	}) {
		h.checkLake()
	}
}

func (h *history) compactFiles(full bool) {
	h.logf("compact, full %v", full)
	var result api.CompactResult
	if h.attempt("compact", func() (err error) {
		result, err = h.table.Compact(ctx, api.CompactOptions{Full: full})
		return h.unlessOutrun(err)
	}) && result.InputFiles > 0 {
		h.counts["compactions"]++
		h.checkLake()
	}
}

func (h *history) collect() {
	h.collectWith(pick(h, api.GCOptions{}, api.GCOptions{OlderThan: new(time.Duration(0))}))
}

func (h *history) collectAll() { h.collectWith(api.GCOptions{OlderThan: new(time.Duration(0))}) }

func (h *history) collectWith(options api.GCOptions) {
	if !h.subscribe() {
		return
	}
	h.logf("gc, of any age %v", options.OlderThan != nil)
	if h.attempt("gc", func() error {
		_, err := h.table.GC(ctx, options)
		return err
	}) {
		h.counts["collections"]++
		if h.checkIndex(); h.oneIn(2) {
			h.useLease()
		}
	}
}

// checkIndex requires that the index have entries only for the rows of live files (R11).
func (h *history) checkIndex() (status api.Status, files []api.File) {
	if !h.canLookAtLake() || !h.attempt("read", func() (err error) {
		if status, err = h.table.Status(ctx); err == nil {
			files, err = h.table.Files(ctx)
		}
		return err
	}) {
		return status, nil
	}
	var rows, masked int64
	for _, file := range files {
		rows, masked = rows+file.Rows, masked+file.Deleted
	}
	// An unfinished round may have had its files indexed.
	finished := must(h.lake().Head(ctx)).Tarn.ID == ids.SnapshotID(status.SnapshotID)
	if finished && status.RowPosEntries > rows || status.RowPosEntries < rows-masked {
		failf("the index has %d entries, and the live files have %d rows, %d of them masked", status.RowPosEntries, rows, masked)
	}
	return status, files
}

// checkNothingLeaked requires that a gc with nothing pinned have left only the readable snapshot's files.
func (h *history) checkNothingLeaked() {
	status, files := h.checkIndex()
	stored, deletes := 0, 0
	check(h.outside.store.Walk(ctx, h.outside.format.Dir(h.table.Definition().Layout()), func(key string, _ store.Entry) error {
		if strings.HasSuffix(key, "-deletes.parquet") {
			deletes++
		} else if strings.HasSuffix(key, ".parquet") && h.lake().KindOf(key) == "data" {
			stored++
		}
		return nil
	}))
	if stored != len(files) || status.RowPosSSTs != len(files) || deletes > len(files) {
		failf("gc has left %d data files, %d position delete files and %d SSTs for a snapshot of %d files", stored, deletes, status.RowPosSSTs, len(files))
	}
}

func (h *history) checkpoint() {
	h.logf("checkpoint")
	if h.attempt("checkpoint", func() error {
		_, err := h.table.Checkpoint(ctx)
		return err
	}) {
		h.counts["checkpoints"]++
	}
}

func (h *history) maintain() {
	if h.subscribe() {
		h.logf("maintain")
		h.attempt("maintain", func() error { return h.unlessOutrun(h.table.Maintain(ctx)) })
	}
}
