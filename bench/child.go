package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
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
	output func() (array.RecordReader, error)
	// baseline, if the task sets it, gives the checksum of what its Baseline read.
	baseline func() (checksum, error)
}

func serveTask(ctx context.Context, encoded string, out io.Writer) (err error) {
	c := &child{result: result{Values: map[string]float64{}}}
	if err := json.Unmarshal([]byte(encoded), &c.task); err != nil {
		return fmt.Errorf("%s: %w", taskVariable, err)
	}
	measure, ok := tarnTasks[c.Name]
	if !ok {
		return fmt.Errorf("no task is named %q", c.Name)
	}
	if c.db, err = tarn.Open(c.Table); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.db.Close()) }()
	if err := profiled(c.Profile, func() error { return measure(c, ctx) }); err != nil {
		return err
	}
	c.PeakBytes = peakBytes()
	if c.output != nil {
		if c.Checksum, err = checksumOf(c.output); err == nil && c.baseline != nil {
			err = c.matchBaseline()
		}
		if err == nil && c.Dump != "" {
			err = writeFile(c.Dump, c.dump)
		}
		if err != nil {
			return err
		}
	}
	return json.NewEncoder(out).Encode(c.result)
}

func (c *child) matchBaseline() error {
	theirs, err := c.baseline()
	if err != nil {
		return err
	}
	return c.Checksum.match(filepath.Base(c.Baseline), theirs)
}

func (c *child) dump(out *bufio.Writer) error {
	rows, err := c.output()
	if err != nil {
		return err
	}
	writer := ipc.NewWriter(out, ipc.WithSchema(rows.Schema()))
	return errors.Join(stream.Each(rows, writer.Write), writer.Close())
}

func profiled(path string, work func() error) error {
	if path == "" {
		return work()
	}
	return writeFile(path, func(out *bufio.Writer) error {
		if err := pprof.StartCPUProfile(out); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
		return work()
	})
}

// step is timed work. Its name labels its samples in a profile, for pprof's -tagfocus.
type step struct {
	name string
	work func(context.Context) error
}

func (s step) time(ctx context.Context) (seconds float64, err error) {
	pprof.Do(ctx, pprof.Labels("step", s.name), func(ctx context.Context) {
		start := time.Now()
		err = s.work(ctx)
		seconds = time.Since(start).Seconds()
	})
	return seconds, err
}

// repeat records each step's median time under its name, and the first step's as the task's.
// The steps take turns, so that noise hits them alike, and the first turn is a warm-up.
func (c *child) repeat(ctx context.Context, steps ...step) error {
	times := make([][]float64, len(steps))
	for range 1 + c.Runs {
		for i, s := range steps {
			seconds, err := s.time(ctx)
			if err != nil {
				return err
			}
			times[i] = append(times[i], seconds)
		}
	}
	for i, s := range steps {
		c.Values[s.name] = median(times[i][1:])
	}
	c.Seconds = c.Values[steps[0].name]
	return nil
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
