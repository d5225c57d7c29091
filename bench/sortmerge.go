package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"os"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"golang.org/x/sync/errgroup"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake/parquetio"
)

const (
	sortMergeName = "A sort-merge by key"
	sortMergeNote = "The sort-merge takes turns with the union read, and uses Tarn's Parquet reader and buffer pool. It has its best case: " +
		"the lake is one sorted run, the changes are already one more in Parquet, and none is a delete. It splits the keys into ranges for all cores, " +
		"always decodes the key, compares it as an integer, and copies whole stretches of rows into Arrow batches, a column at a time."

	// Small row groups in the changes, and few ranges, leave little to decode twice where two ranges meet.
	runGroupRows  = 16 << 10
	rangesPerCore = 2
)

// writeSortedRun writes changes of one version, which share no key, as a merge-on-read table would keep them.
func (b *bench) writeSortedRun(changes []rowFile) string {
	var indexes []int
	for _, f := range changes {
		indexes = append(indexes, f.indexes()...)
	}
	slices.Sort(indexes)
	path := b.path("sorted-run.parquet")
	check(writeSorted(path, newOrderMaker(b.rows), indexes, changes[0].version, runGroupRows))
	return path
}

func writeSorted(path string, maker rowMaker, indexes []int, version, groupRows int) error {
	return writeFile(path, func(out *bufio.Writer) error {
		writer, err := parquetio.NewWriter(out, ordersFields(), parquetio.WriterOptions{RowGroupRows: groupRows})
		if err == nil {
			err = eachBatch(maker, indexes, version, writer.Write)
		}
		if err == nil {
			_, err = writer.Close()
		}
		return err
	})
}

// sortMergeStep merges LakeFiles with the run in Baseline.
func (c *child) sortMergeStep() step {
	c.baseline = func() checksum { return must(sortMergeChecksum(c.LakeFiles, c.Baseline, c.Columns)) }
	return step{"merge", func(context.Context) {
		var rows atomic.Int64
		check(sortMerge(c.LakeFiles, c.Baseline, c.Columns, func(batch arrow.RecordBatch) error {
			rows.Add(batch.NumRows())
			return nil
		}))
		check(expectRows("the sort-merge returned", rows.Load(), c.Rows))
	}}
}

func sortMergeChecksum(lake []string, changes string, columns []string) (checksum, error) {
	var rows atomic.Int64
	var total atomic.Uint64
	err := sortMerge(lake, changes, columns, func(batch arrow.RecordBatch) error {
		var sum checksum
		err := sum.add(batch)
		rows.Add(sum.Rows)
		total.Add(sum.Sum)
		return err
	})
	return checksum{rows.Load(), total.Load()}, err
}

// sortMerge reads a table as an engine without deletion vectors must: of two rows with one key, that of
// the changes wins. It calls visit from several goroutines, with batches that last until visit returns.
func sortMerge(lake []string, changes string, columns []string, visit func(arrow.RecordBatch) error) (err error) {
	var runs [2]sortedRun
	for i, files := range [2][]string{lake, {changes}} {
		defer func() { err = errors.Join(err, runs[i].close()) }()
		if err := runs[i].open(files); err != nil {
			return err
		}
	}
	m := newMerger(columns, visit)
	var workers errgroup.Group
	workers.SetLimit(runtime.GOMAXPROCS(0))
	groups := runs[0].groups
	ranges, first := min(rangesPerCore*runtime.GOMAXPROCS(0), len(groups)), int64(math.MinInt64)
	for i := range ranges {
		keys := keyRange{first, math.MaxInt64}
		if i < ranges-1 {
			first = groups[(i+1)*len(groups)/ranges].first
			keys.last = first - 1
		}
		workers.Go(func() error { return m.merge(&runs, keys) })
	}
	return workers.Wait()
}

// keyRange includes both ends.
type keyRange struct{ first, last int64 }

type sortedGroup struct {
	keyRange
	file  *parquetio.File
	index int
}

// sortedRun is row groups in key order that do not overlap.
type sortedRun struct {
	files  []*os.File
	groups []sortedGroup
}

func (r *sortedRun) open(files []string) error {
	key := ordersFields()[0]
	for _, path := range files {
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		r.files = append(r.files, f)
		info, err := f.Stat()
		if err != nil {
			return err
		}
		file, err := parquetio.Open(f, info.Size())
		if err != nil {
			return err
		}
		for i := range file.RowGroups() {
			stats := file.Stats(i, key)
			r.groups = append(r.groups, sortedGroup{keyRange{stats.Min.(int64), stats.Max.(int64)}, file, i})
		}
	}
	slices.SortFunc(r.groups, func(a, b sortedGroup) int { return cmp.Compare(a.first, b.first) })
	for i := 1; i < len(r.groups); i++ {
		if r.groups[i].first <= r.groups[i-1].last {
			return fmt.Errorf("the row groups of %v overlap, so they are not one sorted run", files)
		}
	}
	return nil
}

func (r *sortedRun) close() (err error) {
	for _, f := range r.files {
		err = errors.Join(err, f.Close())
	}
	return err
}

var errEnough = errors.New("no more batches are wanted")

// batches decodes the row groups that may have keys in the range. A batch lasts until the next.
func (r *sortedRun) batches(fields []schema.Field, keys keyRange) iter.Seq2[arrow.RecordBatch, error] {
	return func(yield func(arrow.RecordBatch, error) bool) {
		for _, group := range r.groups {
			if group.last < keys.first || group.first > keys.last {
				continue
			}
			err := group.file.Read(group.index, fields, nil, func(batch arrow.RecordBatch) error {
				defer batch.Release()
				if !yield(batch, nil) {
					return errEnough
				}
				return nil
			})
			if err != nil {
				if !errors.Is(err, errEnough) {
					yield(nil, err)
				}
				return
			}
		}
	}
}

// cursor is a place in a run. The rows of batch from at to len(keys) are in the range and not yet merged.
type cursor struct {
	next  func() (arrow.RecordBatch, error, bool)
	batch arrow.RecordBatch
	keys  []int64
	at    int
}

func (c *cursor) empty() bool { return c.at == len(c.keys) }

// fill leaves the cursor empty only at the end of the range.
func (c *cursor) fill(keyColumn int, keys keyRange) error {
	for c.empty() {
		batch, err, more := c.next()
		c.batch = batch
		if err != nil || !more {
			return err
		}
		c.keys = batch.Column(keyColumn).(*array.Int64).Int64Values()
		end, found := slices.BinarySearch(c.keys, keys.last)
		if found {
			end++
		}
		c.keys = c.keys[:end]
		c.at, _ = slices.BinarySearch(c.keys, keys.first)
	}
	return nil
}

type merger struct {
	// read has the result's columns, and after them the key if they lack it.
	read   []schema.Field
	key    int
	result *arrow.Schema
	visit  func(arrow.RecordBatch) error
}

func newMerger(columns []string, visit func(arrow.RecordBatch) error) *merger {
	all := ordersFields()
	m := &merger{read: all, visit: visit}
	if columns != nil {
		m.read = nil
		for _, name := range columns {
			m.read = append(m.read, all[ordersSchema.FieldIndices(name)[0]])
		}
	}
	m.result = schema.ArrowSchema(m.read)
	if m.key = slices.Index(schema.Names(m.read), keyColumn); m.key < 0 {
		m.key, m.read = len(m.read), append(m.read, all[0])
	}
	return m
}

func (m *merger) merge(runs *[2]sortedRun, keys keyRange) error {
	nextOlder, stopOlder := iter.Pull2(runs[0].batches(m.read, keys))
	defer stopOlder()
	nextNewer, stopNewer := iter.Pull2(runs[1].batches(m.read, keys))
	defer stopNewer()
	older, newer := &cursor{next: nextOlder}, &cursor{next: nextNewer}
	var stretches []stretch
	for {
		if err := errors.Join(older.fill(m.key, keys), newer.fill(m.key, keys)); err != nil || older.empty() && newer.empty() {
			return err
		}
		stretches = appendStretches(stretches[:0], older, newer)
		batch, err := interleave(m.result, [2]arrow.RecordBatch{older.batch, newer.batch}, stretches)
		if err != nil {
			return err
		}
		err = m.visit(batch)
		batch.Release()
		if err != nil {
			return err
		}
	}
}

// appendStretches moves the cursors until one needs its next batch, and lists the rows that win.
func appendStretches(stretches []stretch, older, newer *cursor) []stretch {
	if older.empty() || newer.empty() {
		rest := stretch{0, older.at, len(older.keys)}
		if older.empty() {
			rest = stretch{1, newer.at, len(newer.keys)}
		}
		older.at, newer.at = len(older.keys), len(newer.keys)
		return append(stretches, rest)
	}
	olds, news, i, j := older.keys, newer.keys, older.at, newer.at
	for i < len(olds) && j < len(news) {
		from := i
		for next := news[j]; i < len(olds) && olds[i] < next; {
			i++
		}
		if i > from {
			stretches = append(stretches, stretch{0, from, i})
		}
		for from = j; i < len(olds) && j < len(news) && news[j] <= olds[i]; j++ {
			if news[j] == olds[i] {
				i++
			}
		}
		if j > from {
			stretches = append(stretches, stretch{1, from, j})
		}
	}
	older.at, newer.at = i, j
	return stretches
}
