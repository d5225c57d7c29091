package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"runtime/pprof"
	"time"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/base/stream"
	"github.com/tarn-db/tarn/internal/storage/disk"
)

// child is a process that runs one of tarnTasks.
type child struct {
	task
	result
	db *tarn.DB
	// output, if the task sets it, reads the result's rows once measuring is over.
	output func() array.RecordReader
	// baseline, if the task sets it, gives the checksum of what its Baseline read.
	baseline func() checksum
}

func serveTask(ctx context.Context, encoded string, out io.Writer) {
	c := &child{result: result{Values: map[string]float64{}}}
	if err := json.Unmarshal([]byte(encoded), &c.task); err != nil {
		check(fmt.Errorf("%s: %w", taskVariable, err))
	}
	measure, ok := tarnTasks[c.Name]
	if !ok {
		check(fmt.Errorf("no task is named %q", c.Name))
	}
	c.db = must(tarn.Open(c.Table))
	defer cleanUp(func() error { return c.db.Close() }) // A task may open it anew.
	profiled(c.Profile, func() { measure(c, ctx) })
	c.PeakBytes = peakBytes()
	if c.output != nil {
		c.Checksum = checksumOf(c.output())
		if c.baseline != nil {
			check(c.Checksum.match(filepath.Base(c.Baseline), c.baseline()))
		}
		if c.Dump != "" {
			check(writeFile(c.Dump, c.dump))
		}
	}
	check(json.NewEncoder(out).Encode(c.result))
}

func (c *child) dump(out *bufio.Writer) error {
	rows := c.output()
	writer := ipc.NewWriter(out, ipc.WithSchema(rows.Schema()))
	return errors.Join(stream.Each(rows, writer.Write), writer.Close())
}

func profiled(path string, work func()) {
	if path == "" {
		work()
		return
	}
	check(writeFile(path, func(out *bufio.Writer) error {
		check(pprof.StartCPUProfile(out))
		defer pprof.StopCPUProfile()
		return attempt(work)
	}))
}

// step is timed work. Its name labels its samples in a profile, for pprof's -tagfocus.
type step struct {
	name string
	work func(context.Context)
}

func (s step) time(ctx context.Context) (seconds float64) {
	pprof.Do(ctx, pprof.Labels("step", s.name), func(ctx context.Context) {
		start := time.Now()
		s.work(ctx)
		seconds = time.Since(start).Seconds()
	})
	return seconds
}

// repeat records each step's median time under its name, and the first step's as the task's.
func (c *child) repeat(ctx context.Context, steps ...step) {
	maps.Copy(c.Values, takeTurns(ctx, c.Runs, steps...))
	c.Seconds = c.Values[steps[0].name]
}

// takeTurns returns each step's median time by its name.
// The steps take turns, so that noise hits them alike, and the first turn is a warm-up.
func takeTurns(ctx context.Context, runs int, steps ...step) map[string]float64 {
	times := make([][]float64, len(steps))
	for range 1 + runs {
		for i, s := range steps {
			times[i] = append(times[i], s.time(ctx))
		}
	}
	medians := map[string]float64{}
	for i, s := range steps {
		medians[s.name] = median(times[i][1:])
	}
	return medians
}

// folderBytes adds up the files under the folders.
func folderBytes(dirs ...string) (total float64, err error) {
	for _, dir := range dirs {
		size, failed := disk.Size(vfs.Default, dir)
		total += float64(size)
		err = errors.Join(err, failed)
	}
	return total, err
}

func expectRows(what string, got int64, want int) error {
	if got != int64(want) {
		return fmt.Errorf("%s %d rows, not %d", what, got, want)
	}
	return nil
}
