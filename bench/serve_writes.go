package main

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sync/errgroup"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/base/stream"
)

const (
	manyClients = 64
	slowSync    = 5 * time.Millisecond
	// writingPerRun is how long clients write, for each of -runs.
	writingPerRun = 500 * time.Millisecond
)

// serveWrites measures how well concurrent writes share a slow sync.
func (c *child) serveWrites(ctx context.Context) {
	var syncs atomic.Int64
	slowDown := func(config *engine.Config) {
		config.FS = slowFS{config.FS, filepath.Join(config.Dir, "changelog"), &syncs}
	}
	c.serve(ctx, slowDown, func(s *served, table *tarn.Table) {
		clients := make([]*tarn.Table, manyClients)
		for i := range clients {
			clients[i] = s.open(ctx, s.address)
		}
		w := &inserter{span: time.Duration(c.Runs) * writingPerRun}
		c.Values["one"] = w.rate(ctx, clients[:1])
		rowsBefore, syncsBefore := w.rows.Load(), syncs.Load()
		if syncsBefore < rowsBefore {
			check(fmt.Errorf("one client's %d writes waited for only %d slow syncs", rowsBefore, syncsBefore))
		}
		c.Values["many"] = w.rate(ctx, clients)
		c.Values["writes_per_sync"] = float64(w.rows.Load()-rowsBefore) / float64(syncs.Load()-syncsBefore)
		w.checkAll(ctx, table)
	})
}

// inserter writes the rows from index 0 on, each once. A failed write fails the run, so all are acknowledged.
type inserter struct {
	span time.Duration
	rows atomic.Int64
}

// rate returns the writes a second of clients that each send one row at a time.
func (w *inserter) rate(ctx context.Context, clients []*tarn.Table) float64 {
	makers := make([]*orderMaker, len(clients))
	for i := range makers {
		makers[i] = newOrderMaker(maxServedRows)
	}
	before, end := w.rows.Load(), time.Now().Add(w.span)
	seconds := step{"write", func(ctx context.Context) {
		writers, ctx := errgroup.WithContext(ctx)
		for i, table := range clients {
			writers.Go(func() (err error) {
				for err == nil && time.Now().Before(end) {
					row := makers[i].batch([]int{int(w.rows.Add(1) - 1)}, 0)
					err = upsertAndRelease(ctx, table, row)
				}
				return err
			})
		}
		check(writers.Wait())
	}}.time(ctx)
	return float64(w.rows.Load()-before) / seconds
}

func (w *inserter) checkAll(ctx context.Context, table *tarn.Table) {
	var keys []int64
	check(stream.Each(must(table.Scan(ctx, tarn.Query{Columns: []string{keyColumn}})), func(batch arrow.RecordBatch) error {
		keys = append(keys, batch.Column(0).(*array.Int64).Int64Values()...)
		return nil
	}))
	slices.Sort(keys)
	for index, key := range keys {
		if key != orderKey(index) {
			check(fmt.Errorf("the table has key %d in place of the acknowledged %d", key, orderKey(index)))
		}
	}
	check(expectRows("the table has", int64(len(keys)), int(w.rows.Load())))
}

// slowFS makes a sync of the changelog's segments, which lie under dir, take at least slowSync.
type slowFS struct {
	vfs.FS
	dir   string
	syncs *atomic.Int64
}

func (s slowFS) OpenReadWrite(name string, category vfs.DiskWriteCategory, options ...vfs.OpenOption) (vfs.File, error) {
	file, err := s.FS.OpenReadWrite(name, category, options...)
	if err != nil || !strings.HasPrefix(name, s.dir) {
		return file, err
	}
	return slowFile{file, s.syncs}, nil
}

type slowFile struct {
	vfs.File
	syncs *atomic.Int64
}

func (f slowFile) SyncData() error {
	f.syncs.Add(1)
	end := time.Now().Add(slowSync)
	err := f.File.SyncData()
	time.Sleep(time.Until(end))
	return err
}
