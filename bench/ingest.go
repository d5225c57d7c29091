package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/cmd/tarn/output"
	"github.com/tarn-db/tarn/ingest"
)

// ingestGroup shows that ten times the input takes about ten times as long, in the same memory budget.
func (b *bench) ingestGroup(ctx context.Context) error {
	const mostTimes = 12
	runs := min(b.runs, coldRuns)
	var loads, deletes [2]result
	sizes := [2]int{b.rows / 10, b.rows}
	for i, rows := range sizes {
		orders, keys := b.path("orders.csv"), b.path("keys.csv")
		if err := errors.Join(writeOrdersCSV(ctx, orders, rows), writeKeysCSV(keys, rows)); err != nil {
			return err
		}
		var deleted []result
		var err error
		loads[i], err = medianRun(runs, func() (result, error) {
			loaded, err := b.replaceTable(ctx, task{Name: "tarn-load-csv", Files: []string{orders}})
			if err != nil {
				return loaded, err
			}
			removed, err := b.runTarn(ctx, task{Name: "tarn-delete-csv", Files: []string{keys}})
			deleted = append(deleted, removed)
			return loaded, errors.Join(err,
				expectRows("the load left", int64(loaded.Values["rows"]), rows), expectRows("the delete left", int64(removed.Values["rows"]), rows-rows/5))
		})
		if err != nil {
			return err
		}
		deletes[i], _ = medianRun(runs, func() (next result, _ error) {
			next, deleted = deleted[0], deleted[1:]
			return next, nil
		})
	}
	b.addTimes("Load from CSV, committed", loads[1], "Tarn, a tenth of the rows", loads[0], atMost(mostTimes))
	b.add(row{work: "Peak memory of the CSV load", unit: sizeUnit, tarn: loads[1].PeakBytes, target: under(memoryLimit)})
	b.addTimes("Delete by a CSV of keys, committed", deletes[1], "Tarn, a tenth of the keys and rows", deletes[0], atMost(mostTimes))
	b.add(row{work: "Peak memory of the delete", unit: sizeUnit, tarn: deletes[1].PeakBytes, target: under(memoryLimit)})
	b.note("The delete names, in random order, a fifth of the table's keys and as many that it does not have.")
	return nil
}

func writeOrdersCSV(ctx context.Context, path string, rows int) error {
	return writeFile(path, func(out *bufio.Writer) error {
		w, err := output.New(out, "csv", ordersSchema)
		if err != nil {
			return err
		}
		err = eachBatch(newOrderMaker(rows), ascending(rows), 0, func(batch arrow.RecordBatch) error { return errors.Join(ctx.Err(), w.Write(batch)) })
		return errors.Join(err, w.Close())
	})
}

func writeKeysCSV(path string, rows int) error {
	return writeFile(path, func(out *bufio.Writer) error {
		// Order keys use the start of each run of 32 numbers, so this many on is a gap.
		const toGap = 16
		_, err := fmt.Fprintln(out, keyColumn)
		for _, index := range rand.New(rand.NewPCG(1, 1)).Perm(rows)[:rows/5] {
			_, err = fmt.Fprintf(out, "%d\n%d\n", orderKey(index), orderKey(index)+toGap) // An error stays until the last.
		}
		return err
	})
}

// loadFiles does what "tarn upsert --key" or "tarn delete" does, and then counts the table's rows.
func loadFiles(options tarn.LoadOptions) func(*child, context.Context) error {
	return func(c *child, ctx context.Context) (err error) {
		c.Seconds, err = step{"load", func(ctx context.Context) error {
			files, err := ingest.OpenFiles(ctx, c.Files, ingest.FileOptions{})
			if err != nil {
				return err
			}
			var loaded tarn.LoadResult
			table, err := c.db.Table(ctx, tableName)
			if errors.Is(err, tarn.ErrNotFound) {
				loaded, err = files.Create(ctx, c.db, tableName, tarn.TableSpec{Key: []string{keyColumn}}, options)
			} else if err == nil {
				loaded, err = files.Load(ctx, table, options)
			}
			return errors.Join(err, loaded.TieringStopped, files.Close())
		}}.time(ctx)
		if err != nil {
			return err
		}
		rows, err := c.db.Count(ctx, tableName, tarn.Query{LakeOnly: true})
		c.Values["rows"] = float64(rows)
		return err
	}
}
