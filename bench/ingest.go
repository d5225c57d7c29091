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
func (b *bench) ingestGroup(ctx context.Context) {
	const mostTimes = 12
	var loads, deletes [2]result
	for i, rows := range []int{b.rows / 10, b.rows} {
		orders, keys := b.path("orders.csv"), b.path("keys.csv")
		check(errors.Join(writeOrdersCSV(ctx, orders, rows), writeKeysCSV(keys, rows)))
		var deleteRuns []result
		loads[i] = b.medianRun(func() result {
			loaded := b.replaceTable(ctx, task{Name: "tarn-load-csv", Files: []string{orders}})
			check(expectRows("the load left", int64(loaded.Values["rows"]), rows))
			removed := b.runTarn(ctx, task{Name: "tarn-delete-csv", Files: []string{keys}})
			check(expectRows("the delete left", int64(removed.Values["rows"]), rows-rows/5))
			deleteRuns = append(deleteRuns, removed)
			return loaded
		})
		deletes[i] = medianResult(deleteRuns)
	}
	b.addTimes("Load from CSV, committed", loads[1], "Tarn, a tenth of the rows", loads[0], atMost(mostTimes))
	b.add(row{work: "Peak memory of the CSV load", unit: sizeUnit, tarn: loads[1].PeakBytes, target: under(memoryLimit)})
	b.addTimes("Delete by a CSV of keys, committed", deletes[1], "Tarn, a tenth of the keys and rows", deletes[0], atMost(mostTimes))
	b.add(row{work: "Peak memory of the delete", unit: sizeUnit, tarn: deletes[1].PeakBytes, target: under(memoryLimit)})
	b.note("The delete names, in random order, a fifth of the table's keys and as many that it does not have.")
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
func loadFiles(options tarn.LoadOptions) func(*child, context.Context) {
	return func(c *child, ctx context.Context) {
		c.Seconds = step{"load", func(ctx context.Context) {
			files := must(ingest.OpenFiles(ctx, c.Files, ingest.FileOptions{}))
			var loaded tarn.LoadResult
			table, err := c.db.Table(ctx, tableName)
			if errors.Is(err, tarn.ErrNotFound) {
				loaded, err = files.Create(ctx, c.db, tableName, tarn.TableSpec{Key: []string{keyColumn}}, options)
			} else if err == nil {
				loaded, err = files.Load(ctx, table, options)
			}
			check(errors.Join(err, loaded.TieringStopped, files.Close()))
		}}.time(ctx)
		c.Values["rows"] = float64(must(c.db.Count(ctx, tableName, tarn.Query{LakeOnly: true})))
	}
}
